"""The CPU backend: C++ kernels, with one library per instruction set."""

from collections.abc import Mapping

from esker.device import API_VERSION, Backend, Device, DeviceOptions
from esker.hooks import hookimpl


@hookimpl
def esker_backends() -> list[Backend]:
    return [Backend("cpu", API_VERSION, lambda: 1, _open, variants=_variants)]


def _open(index: int, options: DeviceOptions) -> Device:
    from .device import CpuDevice  # first import of cffi

    return CpuDevice(index, options)


def _variants() -> list[Mapping[str, str]]:
    from .library import available_instruction_sets

    return [{"isa": name} for name in available_instruction_sets()]
