"""esker's backend for AMD cards."""

from esker.device import API_VERSION, Backend, Device, DeviceOptions
from esker.errors import UnavailableError
from esker.hooks import hookimpl


@hookimpl
def esker_backends() -> list[Backend]:
    return [Backend("hip", API_VERSION, _count, _open, 9)]


def _count() -> int:
    from .runtime import count_cards

    return count_cards()


def _open(index: int, options: DeviceOptions) -> Device:
    if options.settings:
        raise UnavailableError(f"hip has no settings. Leave out {', '.join(options.settings)}.")
    _count()
    from .device import HipDevice

    return HipDevice(index)
