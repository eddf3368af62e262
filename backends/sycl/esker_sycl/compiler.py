"""Runs icpx. Only a checkout or a wheel's build does; an installed wheel needs none."""

import subprocess
from pathlib import Path

from esker.errors import DeviceError, UnavailableError

from .icpx import HOW_TO_GET, find_icpx

_SECONDS = 600


def compile_file(source: Path, flags: list[str], output: Path) -> None:
    compiler = find_icpx()
    if compiler is None:
        raise UnavailableError(HOW_TO_GET)
    prefix = compiler.parents[1]
    # Only -fsycl would add the runtime's folders, and it would compile host code twice.
    folders = ["-isystem", f"{prefix}/include", f"-L{prefix}/lib", "-Qunused-arguments"]
    command = [str(compiler), *folders, *flags, "-x", "c++", str(source), "-o", str(output)]
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise DeviceError(f"icpx took over {_SECONDS} s for {source.name}. Report it.") from None
    if result.returncode:
        errors = [line for line in result.stderr.splitlines() if "error" in line]
        cause = " ".join(errors[:5] or result.stderr.split()) or f"status {result.returncode}"
        raise DeviceError(f"{source.name} does not build for SYCL: {cause}. Report it.")
