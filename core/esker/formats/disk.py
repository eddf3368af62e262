"""What must hold before a large file is written: there is room, and nobody else is writing it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import EskerError
from .progress import Progress

_WAIT_SECONDS = 3600


def require_free_disk(path: Path, nbytes: int) -> None:
    existing = next(each for each in path.absolute().parents if each.exists())
    free = shutil.disk_usage(existing).free
    if free < nbytes:
        raise EskerError(
            f"{path} needs {nbytes / 1e9:.2f} GB, but its disk has {free / 1e9:.2f} GB free."
            " Make room, or choose a smaller quantisation."
        )


@contextmanager
def alone_in(home: Path, progress: Progress) -> Iterator[None]:
    """Keeps other processes from doing the same work, and clears up after one that was killed."""
    from filelock import FileLock, Timeout

    home.mkdir(parents=True, exist_ok=True)
    lock = FileLock(home / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress("Waiting for another esker that is preparing this model", 0, 0)
        try:
            lock.acquire(timeout=_WAIT_SECONDS)
        except Timeout:
            raise EskerError(
                f"Another process is still preparing {home}. Let it finish or stop it, and retry."
            ) from None
    try:
        for abandoned in home.glob(".partial-*"):
            shutil.rmtree(abandoned)
        yield
    finally:
        lock.release()
