"""Where Intel's compiler is. ./start reads this file before any install, so it stands alone."""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

SERIES = "2025.3"
"""What it builds needs the runtime of the same series, which pyproject.toml pins."""

CONDA_PACKAGE = f"dpcpp_impl_linux-64={SERIES}.2"
FETCHED = Path(__file__).resolve().parent.parent.parent.parent / f".cache/icpx-{SERIES}"
HOW_TO_GET = (
    f"Building SYCL's kernels needs Intel's compiler, icpx {SERIES}, and it was not found."
    " Run `./start --fetch-compiler` in esker's checkout, or"
    f" `conda create -p FOLDER -c conda-forge {CONDA_PACKAGE}` and add FOLDER/bin to PATH."
)

_ONEAPI = Path(f"/opt/intel/oneapi/compiler/{SERIES}")


def _series_of(program: str) -> str | None:
    try:
        answer = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(r"Compiler (\d+\.\d+)", answer.stdout)
    return match[1] if match else None


@cache
def find_icpx() -> Path | None:
    for name in (f"{FETCHED}/bin/icpx", "icpx", f"{_ONEAPI}/bin/icpx"):
        if (program := shutil.which(name)) and _series_of(program) == SERIES:
            return Path(program).resolve()
    return None
