"""A virtual environment that knows whether it still matches the checkout."""

import fcntl
import json
import os
import shutil
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import SetupError, installer, say
from .installer import CACHE, INSTALL_SECONDS, ROOT, InstallError


def source_state() -> dict[str, list[int]]:
    """Size and time of each file whose change needs an install. Python code is used in place."""
    try:
        uv = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["uv"]
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"pyproject.toml is damaged: {error}") from error
    patterns = [key["file"] for key in uv["cache-keys"]]
    patterns += [f"{member}/pyproject.toml" for member in uv["workspace"]["members"]]
    files = [path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()]
    return {str(path): [path.stat().st_size, path.stat().st_ctime_ns] for path in files}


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
        return usable and self._read_stamp().get("sources") == self._sources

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
        self._unfinished.touch()
        try:
            installer.sync(self.folder, groups, exact=exact)
        except InstallError:
            self._unfinished.unlink()
            raise
        stamp = {"root": str(ROOT), "sources": self._sources, "notes": notes}
        self._stamp.write_text(json.dumps(stamp))
        self._unfinished.unlink()
        if " " in str(ROOT) and (self.folder / "lib/libintelocl.so").exists():
            say("Intel's OpenCL driver fails in a path with a space; move this folder to use it")
