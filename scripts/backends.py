"""Which backend packages a command line and a machine call for."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import pairwise, takewhile
from pathlib import Path

from . import say

OLDEST_CUDA12_DRIVER = 525
OLDEST_CUDA13_DRIVER = 580
OLDEST_CUDA13_CARD = (7, 5)  # Turing
OPENCL_VENDORS = Path("/etc/OpenCL/vendors")
AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
RENDER_NODES = Path("/sys/class/drm")
INTEL = "0x8086"


def named_backends(arguments: list[str], variables: Mapping[str, str]) -> set[str]:
    """Those that the user asked for; "auto" if the choice is left to esker."""
    chosen = _values_of(("--backend", "--device"), arguments)
    beside = _values_of(("--helper", "--vision-device"), arguments)
    values = (chosen or [variables.get("ESKER_BACKEND") or "auto"]) + beside
    return {re.split("[:=]", value)[0] for value in values}


def _values_of(options: tuple[str, ...], arguments: list[str]) -> list[str]:
    values = []
    for before, argument in pairwise(["", *takewhile(lambda word: word != "--", arguments)]):
        option, _, value = argument.partition("=")
        if before in options:
            values.append(argument)
        elif option in options and value:
            values.append(value)
    return values


def nvidia_smi() -> str | None:
    return shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path="/usr/lib/wsl/lib")


def machine_state() -> list[str]:
    """Changes with the cards or their drivers. Asking nvidia-smi would take too long each time."""
    state = [str(path) for path in OPENCL_VENDORS.glob("*.icd")] + amd_cards() + intel_gpus()
    for path in Path("/proc/driver/nvidia").glob("gpus/*/information"):
        state += [line for line in path.read_text().splitlines() if line.startswith("Model")]
    state += [path.read_text() for path in Path("/proc/driver/nvidia").glob("version")]
    if tool := nvidia_smi():
        state.append(f"{tool} {Path(tool).stat().st_mtime_ns}")
    return sorted(state)


def cuda_group() -> str | None:
    """The CUDA that covers every card and the driver, or None if there is no card to use."""
    tool = nvidia_smi()
    if tool is None:
        return None
    query = [tool, "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(
            query, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        answer = ""
    cards = re.findall(r"^(\d+)\.(\d+), *(\d+)", answer, re.MULTILINE)
    if not cards:
        say("nvidia-smi reports no usable card; run it to see why")
        return None
    driver = int(cards[0][2])
    if driver < OLDEST_CUDA12_DRIVER:
        say(f"NVIDIA driver {driver} is too old for CUDA; install {OLDEST_CUDA12_DRIVER} or newer")
        return None
    oldest = min((int(major), int(minor)) for major, minor, _ in cards)
    return "cuda13" if oldest >= OLDEST_CUDA13_CARD and driver >= OLDEST_CUDA13_DRIVER else "cuda12"


def amd_cards() -> list[str]:
    """A line for each that the amdgpu driver offers for computing. Processors have version 0."""
    cards = []
    for path in AMD_NODES.glob("*/properties"):
        with suppress(OSError):  # a container may not read the cards that it was not given
            cards += re.findall(r"^gfx_target_version [1-9]\d*", path.read_text(), re.MULTILINE)
    return cards


def intel_gpus() -> list[str]:
    """The PCI address of each that the kernel has a driver for."""
    addresses = []
    for device in RENDER_NODES.glob("renderD*/device"):
        with suppress(OSError):  # a GPU that is not on the PCI bus has no vendor
            if (device / "vendor").read_text().strip() == INTEL:
                addresses.append(device.resolve().name)
    return addresses


def has_intel_card() -> bool:
    """A processor's own GPU is on bus 0. It shares the RAM, and is not worth a download unasked."""
    return any(not address.startswith("0000:00:") for address in intel_gpus())


def has_opencl_driver() -> bool:
    if os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OCL_ICD_FILENAMES"):
        return True
    # CUDA's toolkit leaves an entry even where there is no driver. A broken one can crash its host.
    load = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])"]
    for entry in OPENCL_VENDORS.glob("*.icd"):
        try:
            subprocess.run(
                [*load, entry.read_text().strip()], capture_output=True, timeout=30, check=True
            )
        except (OSError, ValueError, subprocess.SubprocessError):
            continue
        return True
    return False


def worth_searching() -> dict[str, Callable[[], str | None]]:
    """Leaves out what is known to be absent, since a pending search costs one more install."""
    present = {"hip": bool(amd_cards()), "sycl": has_intel_card()}
    return {"cuda": cuda_group} | {
        name: GROUP_WHEN_NAMED[name] for name in present if present[name]
    }


# For each backend that is a package of its own, its dependency group in pyproject.toml.
GROUP_WHEN_NAMED: dict[str, Callable[[], str]] = {
    "cuda": lambda: cuda_group() or "cuda12",
    "hip": lambda: "hip",
    "opencl": lambda: "opencl" if has_opencl_driver() else "opencl-cpu",
    "sycl": lambda: "sycl" if intel_gpus() else "sycl-cpu",
}
GROUP_WHEN_FOUND = worth_searching()
