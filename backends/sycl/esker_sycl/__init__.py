"""esker's backend for SYCL devices: Intel's cards, and processors."""

from esker.device import API_VERSION, Backend, Device, DeviceOptions
from esker.hooks import hookimpl


@hookimpl
def esker_backends() -> list[Backend]:
    return [Backend("sycl", API_VERSION, _count, _open, priority=8)]


def _count() -> int:
    from .discovery import usable_devices

    return len(usable_devices())


def _open(index: int, options: DeviceOptions) -> Device:
    from .discovery import usable_devices

    found = usable_devices()[index]
    from .device import SyclDevice

    return SyclDevice(found, index, options)
