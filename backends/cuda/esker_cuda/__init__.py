"""esker's backend for NVIDIA cards."""

from esker.device import API_VERSION, Backend, Device, DeviceOptions
from esker.errors import UnavailableError
from esker.hooks import hookimpl


@hookimpl
def esker_backends() -> list[Backend]:
    return [Backend("cuda", API_VERSION, _count, _open, priority=10)]


def _count() -> int:
    from .management import check_driver

    check_driver()  # before CuPy, which takes a second to import
    try:
        from cupy_backends.cuda.api import runtime
    except ImportError as error:
        raise UnavailableError(
            f"CUDA needs CuPy ({error}). Use ./start --backend cuda, or install esker-cuda[cuda13]."
        ) from error
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        raise UnavailableError(
            f"CUDA does not start ({error}). Update NVIDIA's driver, or install esker-cuda[cuda12]."
        ) from error


def _open(index: int, options: DeviceOptions) -> Device:
    if options.settings:
        raise UnavailableError("cuda has no settings. Leave out --option.")
    _count()
    from .device import CudaDevice

    return CudaDevice(index)
