"""Finds the OpenCL devices that can run the kit."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from esker.errors import UnavailableError

_NEEDED = ("cl_khr_subgroup_shuffle", "cl_intel_required_subgroup_size")


def takes_ptx(device: Any) -> bool:
    return "cl_nv_device_attribute_query" in device.extensions


@contextmanager
def _packaged_driver_offered() -> Iterator[None]:
    """Intel's wheel registers its driver under a wrong path, so the loader gets a list of ours."""
    driver = Path(sys.prefix, "lib", "libintelocl.so")
    if not driver.exists() or "OCL_ICD_VENDORS" in os.environ:
        yield
        return
    with tempfile.TemporaryDirectory() as vendors:
        for entry in Path("/etc/OpenCL/vendors").glob("*.icd"):
            Path(vendors, entry.name).symlink_to(entry)
        Path(vendors, "esker-packaged.icd").write_text(f"{driver}\n", encoding="utf-8")
        os.environ["OCL_ICD_VENDORS"] = vendors
        try:
            yield
        finally:
            del os.environ["OCL_ICD_VENDORS"]


@cache
def usable_devices() -> list[Any]:
    """Cards first."""
    try:
        import pyopencl as cl
    except ImportError as error:
        raise UnavailableError(f"OpenCL needs pyopencl ({error}). Install it.") from error
    try:
        with _packaged_driver_offered():
            platforms = cl.get_platforms()
        found = [device for platform in platforms for device in platform.get_devices()]
    except cl.Error:
        found = []
    if not found:
        raise UnavailableError(
            "No OpenCL driver was found. Install your card's, or esker-opencl[cpu] for the CPU."
        )
    usable = [
        device
        for device in found
        if device.svm_capabilities
        and (takes_ptx(device) or all(name in device.extensions for name in _NEEDED))
    ]
    if not usable:
        raise UnavailableError(
            f"{found[0].name} lacks shared virtual memory, {' or '.join(_NEEDED)}."
            " Update its driver, or use another backend."
        )
    return sorted(usable, key=lambda device: not device.type & cl.device_type.GPU)
