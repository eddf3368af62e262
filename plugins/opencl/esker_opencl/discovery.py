"""Finds the OpenCL devices that can run the kit."""

import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from esker.errors import UnavailableError

_NEEDED = ("cl_khr_subgroup_shuffle", "cl_intel_required_subgroup_size")


def _offer_packaged_driver() -> None:
    """Intel's wheel registers its driver under a wrong path, so the loader is told directly."""
    driver = Path(sys.prefix, "lib", "libintelocl.so")
    if driver.exists() and not any(Path("/etc/OpenCL/vendors").glob("*.icd")):
        os.environ.setdefault("OCL_ICD_VENDORS", str(driver))


@cache
def usable_devices() -> list[Any]:
    """Cards first."""
    _offer_packaged_driver()
    try:
        import pyopencl as cl
    except ImportError as error:
        raise UnavailableError(f"OpenCL needs pyopencl ({error}). Install it.") from error
    try:
        found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error:
        found = []
    if not found:
        raise UnavailableError(
            "No OpenCL driver was found. Install your card's, or esker-opencl[cpu] for the CPU."
        )
    usable = [
        device
        for device in found
        if all(name in device.extensions for name in _NEEDED) and device.svm_capabilities
    ]
    if not usable:
        raise UnavailableError(
            f"{found[0].name} lacks shared virtual memory, {' or '.join(_NEEDED)}."
            " Update its driver, or use another backend."
        )
    return sorted(usable, key=lambda device: not device.type & cl.device_type.GPU)
