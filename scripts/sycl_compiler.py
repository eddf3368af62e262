"""Gets Intel's compiler, which builds the SYCL backend's kernels."""

import platform
import runpy
import select
import shutil
import sys
from pathlib import Path
from typing import Any

from . import SetupError, say
from .installer import ROOT, InstallError, run_uv

CONDA_CLIENT = "py-rattler==0.28.*"
DISK_BYTES = 4 * 10**9
ANSWER_SECONDS = 300
QUESTION = (
    "SYCL's kernels are built by Intel's compiler, which has Intel's own licence. Fetch it from"
    " conda-forge into .cache (0.6 GB to download, 3.3 GB on disk)? [y/N]"
)


def _icpx() -> dict[str, Any]:
    """The backend's own knowledge of where to look."""
    return runpy.run_path(str(ROOT / "backends/sycl/esker_sycl/icpx.py"))


def _is_here() -> bool:
    return _icpx()["find_icpx"]() is not None


def _user_agrees() -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False  # what is piped in is meant for esker
    say(QUESTION)
    answered, _, _ = select.select([sys.stdin], [], [], ANSWER_SECONDS)
    return bool(answered) and sys.stdin.readline().strip().lower() in ("y", "yes")


def ensure() -> None:
    """Fetches it unless it is here. Call these under `install_lock`."""
    if _is_here():
        return
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SetupError("SYCL needs Linux on x86-64. Use another backend.")
    icpx = _icpx()
    partial: Path = icpx["FETCHED"].with_name("icpx.partial")
    shutil.rmtree(partial, ignore_errors=True)
    if shutil.disk_usage(ROOT).free < DISK_BYTES:
        raise SetupError(f"Intel's compiler needs 4 GB free in {ROOT}. Make room and retry.")
    say("fetching Intel's compiler from conda-forge, which takes some minutes")
    fetch = [str(ROOT / "scripts/conda_install.py"), icpx["CONDA_PACKAGE"], str(partial)]
    try:
        run_uv(
            ["run", "--no-project", f"--python={sys.executable}", f"--with={CONDA_CLIENT}", *fetch]
        )
        shutil.rmtree(icpx["FETCHED"], ignore_errors=True)
        (partial / "prefix").rename(icpx["FETCHED"])  # icpx finds its parts wherever it lies
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    if not _is_here():
        raise InstallError(f"{icpx['FETCHED']}/bin/icpx does not run; run it to see why")


def offer() -> bool:
    """Whether it is here afterwards. The caller can do without."""
    try:
        require()
    except SetupError as error:
        say(str(error))
        return False
    return True


def require() -> None:
    if not _is_here() and not _user_agrees():
        raise SetupError(_icpx()["HOW_TO_GET"])
    ensure()
