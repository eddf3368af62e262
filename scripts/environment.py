"""A virtual environment that knows whether it still matches the checkout."""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import SetupError, installer, say
from .installer import CACHE, INSTALL_SECONDS, ROOT, InstallError


def source_state() -> dict[str, list[int]]:
    """Size and time of each file whose change needs an install. Python code is used in place."""
    uv = installer.project_settings()["tool"]["uv"]
    patterns = [key["file"] for key in uv["cache-keys"]]
    patterns += [f"{member}/pyproject.toml" for member in uv["workspace"]["members"]]
    files = [path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()]
    return {str(path): [path.stat().st_size, path.stat().st_ctime_ns] for path in files}


def python_modules() -> list[str]:
    packages = installer.project_settings()["tool"]["scikit-build"]["wheel"]["packages"]
    return [str(path) for package in packages for path in (ROOT / package).rglob("*.py")]


@contextmanager
def install_lock() -> Iterator[None]:
    """One install at a time in a checkout. The system releases it when its holders die."""
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "install.lock").open("w") as lock:
        os.set_inheritable(lock.fileno(), True)
        for attempt in range(5 * INSTALL_SECONDS):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if not attempt:
                    say("waiting for another install in this folder")
                time.sleep(0.2)
        else:
            raise SetupError("another install has run for an hour; stop it and retry")
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # or a compiler's daemon could keep it


class Environment:
    def __init__(self, name: str) -> None:
        self.folder = ROOT / name
        self._stamp = self.folder / "installed.json"
        self._unfinished = CACHE / f"installing{name}"
        self._sources = source_state()

    def program(self, name: str) -> str:
        return str(self.folder / "bin" / name)

    def _read_stamp(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._stamp.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def notes(self) -> dict[str, Any]:
        """What the last good install recorded."""
        return dict(self._read_stamp().get("notes", {}))

    def is_current(self) -> bool:
        usable = Path(self.program("python")).exists() and not self._unfinished.exists()
        return usable and self._read_stamp().get("sources") == self._sources and not self._lost()

    def _lost(self) -> bool:
        """An editable install remembers each module's file, and fails if one became a package."""
        return not all(map(os.path.exists, self._read_stamp().get("modules", [])))

    def install(self, groups: list[str], notes: dict[str, Any], *, exact: bool) -> None:
        """Call it under `install_lock`."""
        installer.require_compiler()
        stamp = self._read_stamp()
        # A half-written package can look installed, and a moved environment keeps its old paths.
        moved = stamp.get("root", str(ROOT)) != str(ROOT)
        if moved or self._unfinished.exists():
            shutil.rmtree(self.folder, ignore_errors=True)
        elif stamp:
            self._stamp.write_text(json.dumps(stamp | {"sources": None}))
        rebuild, modules = self._lost(), python_modules()
        with self._changing():
            installer.sync(self.folder, groups, exact=exact, rebuild=rebuild)
            stamp = {"root": str(ROOT), "sources": self._sources, "modules": modules}
            self._stamp.write_text(json.dumps(stamp | {"notes": notes}))
        if " " in str(ROOT) and (self.folder / "lib/libintelocl.so").exists():
            say("Intel's OpenCL driver fails in a path with a space; move this folder to use it")

    def add(self, requirement: list[str]) -> None:
        """After `install`, under the same lock."""
        with self._changing():
            installer.add(self.folder, requirement)

    def add_notes(self, notes: dict[str, Any]) -> None:
        self._stamp.write_text(json.dumps(self._read_stamp() | {"notes": self.notes() | notes}))

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Leaves a mark unless the installer ran to its end, well or badly."""
        self._unfinished.touch()
        try:
            yield
        except InstallError:
            self._unfinished.unlink()
            raise
        self._unfinished.unlink()
