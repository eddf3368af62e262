"""Chooses the forms in kernels/dialect.h that a device can take."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from esker.errors import UnavailableError

from .identity import query

OWN_KERNELS = Path(__file__).with_name("kernels")

_LANES = (16, 32, 64)
_FIXED_SUB_GROUPS = {"cl_khr_subgroup_shuffle", "cl_intel_required_subgroup_size"}
_SUB_GROUP_SIZES_INTEL = 0x4108
_FIRST_WITH_DP4A = (6, 1)


@dataclass(frozen=True)
class Dialect:
    lanes: int
    shuffles: str
    """ptx, sub_groups or local."""
    dot: str
    """ptx, khr or plain."""
    standard: str = "CL3.0"

    @property
    def flags(self) -> list[str]:
        forms = f"-DSHUFFLES_{self.shuffles.upper()}", f"-DDOT_{self.dot.upper()}"
        return [f"-cl-std={self.standard}", f"-DWARP={self.lanes}", *forms]


def dialect_for(device: Any, settings: Mapping[str, str]) -> Dialect:
    for name, value in settings.items():
        if f"{name}={value}" not in ("shuffles=local", *(f"lanes={each}" for each in _LANES)):
            raise UnavailableError(
                f"opencl has no setting {name}={value}."
                " Choose from lanes=16, lanes=32, lanes=64 and shuffles=local."
            )
    native = _native_shuffles(device)
    # Cards of Intel's give a thread twice the registers at 16 lanes.
    lanes = int(settings.get("lanes", min(native, default=32)))
    shuffles = settings.get("shuffles", native.get(lanes, "local"))
    standard = "CL2.0" if device.version.startswith("OpenCL 2") else "CL3.0"
    return Dialect(lanes, shuffles, _dot(device), standard)


def _takes_ptx(device: Any) -> bool:
    return "cl_nv_device_attribute_query" in device.extensions


def _native_shuffles(device: Any) -> dict[int, str]:
    """By the lanes of the warps that the driver can promise."""
    if _takes_ptx(device):
        return {32: "ptx"}
    if not _FIXED_SUB_GROUPS.issubset(device.extensions.split()):
        return {}
    sizes = memoryview(query(device, _SUB_GROUP_SIZES_INTEL, 256) or b"").cast("P")
    return {lanes: "sub_groups" for lanes in _LANES if lanes in sizes}


def _dot(device: Any) -> str:
    if _takes_ptx(device):
        capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
        return "ptx" if capability >= _FIRST_WITH_DP4A else "plain"
    # Intel's compilers do better with the plain form: on a card it becomes dp4a, which the
    # extension's does not always, and on a processor it runs twice as fast.
    if "Intel" in device.platform.vendor:
        return "plain"
    return "khr" if "cl_khr_integer_dot_product" in device.extensions else "plain"
