"""Finds and runs icpx. Only a checkout or a wheel's build does; an installed wheel needs none."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from esker.errors import DeviceError, UnavailableError

SERIES = "2025.3"
"""What it builds needs the runtime of the same series, which pyproject.toml pins."""

_FETCHED = Path(__file__).resolve().parents[3] / f".cache/icpx-{SERIES}/bin/icpx"
_ONEAPI = Path(f"/opt/intel/oneapi/compiler/{SERIES}/bin/icpx")
_SECONDS = 600


def _version(program: str) -> str:
    try:
        answer = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return "broken"
    match = re.search(r"Compiler (\d+\.\d+)", answer.stdout)
    return match[1] if match else "of no known version"


@cache
def find_compiler() -> str:
    others = []
    for program in filter(None, map(shutil.which, (_FETCHED, "icpx", _ONEAPI))):
        if (version := _version(os.fspath(program))) == SERIES:
            return os.fspath(program)
        others.append(f"{program} is {version}")
    raise UnavailableError(
        f"Building SYCL's kernels needs Intel's compiler, icpx {SERIES}, and"
        f" {' and '.join(others) or 'none was found'}. Run `./start --fetch-compiler` in esker's"
        f" checkout, or install conda-forge's dpcpp_linux-64={SERIES} and put its bin on PATH."
    )


def compile_file(source: Path, flags: list[str], output: Path) -> None:
    compiler = Path(find_compiler()).resolve()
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
