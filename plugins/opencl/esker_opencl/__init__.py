"""esker's backend for OpenCL devices."""

from esker.device import API_VERSION, Backend, Device, DeviceOptions
from esker.hooks import hookimpl


@hookimpl
def esker_backends() -> list[Backend]:
    # `auto` takes it only for a card that no vendor's own backend opens.
    return [Backend("opencl", API_VERSION, _count, _open, priority=1)]


def _count() -> int:
    from .discovery import usable_devices

    return len(usable_devices())


def _open(index: int, options: DeviceOptions) -> Device:
    from .discovery import usable_devices

    found = usable_devices()[index]
    from .device import OpenClDevice

    return OpenClDevice(found, index, options)
