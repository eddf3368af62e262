"""Runs uv, after fetching it with whatever this Python has."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import SetupError, say

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"
UV_SERIES = "0.13"
PIP_ZIPAPP = "https://bootstrap.pypa.io/pip/pip.pyz"
INSTALL_SECONDS = 3600
COMPILERS = ("c++", "g++", "clang++")


class InstallError(SetupError):
    """An installer ran to its end and failed."""


def run_installer(command: list[str], variables: dict[str, str] | None = None) -> None:
    try:
        status = subprocess.run(
            command,
            cwd=ROOT,
            env=os.environ | (variables or {}),
            stdin=subprocess.DEVNULL,  # a piped prompt is meant for esker
            stdout=2,
            close_fds=False,  # it holds the lock too, in case it outlives us
            timeout=INSTALL_SECONDS,
        ).returncode
    except subprocess.TimeoutExpired:
        raise SetupError("installing took over an hour; check the network and retry") from None
    if status < 0 or status > 128:
        raise SetupError("the installer was interrupted; run this again")
    if status:
        raise InstallError("installing failed; mend what is reported above, and run this again")


def find_pip(scratch: Path) -> list[str]:
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if find_spec("ensurepip"):
        try:
            run_installer([sys.executable, "-m", "venv", str(scratch / "venv")])
            return [str(scratch / "venv/bin/python"), "-m", "pip"]
        except InstallError:
            say("this Python cannot make its own pip; fetching one")
    # Debian's Python comes with neither.
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(PIP_ZIPAPP, timeout=60) as response:
            (scratch / "pip.pyz").write_bytes(response.read())
    except (OSError, HTTPException) as error:
        raise SetupError(
            f"this Python has no pip, and fetching one failed ({error}). "
            "Install it; on Debian and Ubuntu, `sudo apt install python3-venv`."
        ) from error
    return [sys.executable, str(scratch / "pip.pyz")]


def find_uv() -> Path:
    """A copy of our own, so that its options mean the same on every machine."""
    uv = CACHE / f"uv-{UV_SERIES}"
    if not uv.exists():
        say("fetching uv, the installer")
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            scratch = Path(folder)
            install = ["install", "--quiet", "--only-binary=:all:", "--target", f"{scratch}/uv"]
            run_installer(
                [*find_pip(scratch), *install, f"uv=={UV_SERIES}.*"],
                {"PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0", "PIP_ROOT_USER_ACTION": "ignore"},
            )
            (scratch / "uv/bin/uv").replace(uv)
    return uv


def run_uv(arguments: list[str], variables: dict[str, str] | None = None) -> None:
    index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL")
    inherited = {"UV_DEFAULT_INDEX": index} if index else {}
    run_installer([str(find_uv()), *arguments], inherited | (variables or {}))


def project_settings() -> dict[str, Any]:
    try:
        return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"pyproject.toml is damaged: {error}") from error


def require_compiler() -> None:
    named = os.environ.get("CXX", "").strip()
    if named and not (shutil.which(named) or shutil.which(named.split()[0])):
        raise SetupError(f"CXX names {named}, which is not there. Correct it or unset it.")
    if not named and not any(map(shutil.which, COMPILERS)):
        raise SetupError(
            "a C++ compiler is needed, and none was found. Install one "
            "(on Debian and Ubuntu, `sudo apt install g++`), or name yours in CXX."
        )


def sync(folder: Path, groups: list[str], *, exact: bool, rebuild: bool) -> None:
    """Makes `folder` an environment with esker and these dependency groups.

    If `exact`, everything else leaves it.
    """
    python = folder / "bin/python"
    command = ["sync", "--no-default-groups", "--no-build-isolation-package=esker"]
    command += ["--python", str(python) if python.exists() else sys.executable]
    command += [f"--group={group}" for group in ["build", *groups]]
    command += [] if exact else ["--inexact"]
    command += ["--reinstall-package=esker"] if rebuild else []
    variables = {"UV_PROJECT_ENVIRONMENT": str(folder), "VIRTUAL_ENV": str(folder)}
    # A build folder shared by two environments would start over at each change of tools.
    variables["SKBUILD_BUILD_DIR"] = f"{folder.name}/build"
    run_uv(command, variables)


def add(folder: Path, requirement: list[str]) -> None:
    """Installs a package that the workspace does not know."""
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        # A package that wants another esker must fail, and not find a stranger's in an index.
        pin = Path(scratch, "constraints.txt")
        pin.write_text(f"esker=={project_settings()['project']['version']}\n")
        command = ["pip", "install", "--python", str(folder / "bin/python"), "--no-sources"]
        run_uv([*command, f"--constraints={pin.relative_to(ROOT)}", *requirement])
