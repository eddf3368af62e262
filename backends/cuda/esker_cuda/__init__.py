"""esker's backend for NVIDIA cards."""

from esker.device import API_VERSION, Backend, Device, DeviceOptions
from esker.errors import UnavailableError
from esker.hooks import hookimpl
from esker.host import place_cache

_OVERRIDES = "matvec", "matmul", "attention_prompt", "attention_window", "delta_rule"
_ALL_PORTABLE = dict.fromkeys(_OVERRIDES, "portable")


@hookimpl
def esker_backends() -> list[Backend]:
    return [Backend("cuda", API_VERSION, _count, _open, 10, lambda: [{}, _ALL_PORTABLE])]


def _count() -> int:
    from .management import check_driver

    check_driver()  # before CuPy, which takes a second to import
    place_cache("CUDA_CACHE_PATH", "cuda")  # NVRTC's too, from 12.9 on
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
    if not options.settings.items() <= _ALL_PORTABLE.items():
        known = ", ".join(map("=".join, _ALL_PORTABLE.items()))
        raise UnavailableError(f"cuda does not have that setting. Choose from {known}.")
    _count()
    from .device import CudaDevice

    return CudaDevice(index, options.settings)
