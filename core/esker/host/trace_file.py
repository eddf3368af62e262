"""The file of `--trace`, in the JSON array form of Chrome's Trace Event Format.

That form may lack its closing bracket, so what a killed process wrote can still be read.
"""

import json
import logging
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter

from ..errors import EskerError

log = logging.getLogger(__name__)

LARGEST_FILE = 256 << 20
_OPENING = b'[{"ph":"M","pid":0,"name":"process_name","args":{"name":"esker"}}'


class TraceFile:
    """Each stage is shown as a process with the same tracks, both numbered from 1.

    A full file, or an earlier run's, moves to NAME.1. Threads may share it.
    """

    def __init__(self, path: Path, stages: Sequence[str], tracks: Sequence[str]) -> None:
        self.origin = perf_counter()
        self._path, self._lock = path, threading.Lock()
        self._names = ""
        for pid, stage in enumerate(stages, 1):
            self._names += _naming("process_name", stage, pid=pid)
            for tid, track in enumerate(tracks, 1):
                self._names += _naming("thread_name", track, pid=pid, tid=tid)
        try:
            self._begin()
        except OSError as error:
            raise EskerError(f"{path}: {error.strerror}. Give --trace a writable place.") from error

    def write(self, events: str) -> None:
        """Each begins with a comma. A full disk ends the trace, and not the engine."""
        with self._lock:
            if self._file.closed:
                return
            try:
                if self._file.tell() > LARGEST_FILE:
                    self._end()
                    self._begin()
                self._file.write(events.encode())
                self._file.flush()
            except (OSError, EskerError) as error:
                log.warning("The trace ends here: %s", error)
                with suppress(OSError):
                    self._file.close()

    def close(self) -> None:
        with self._lock:
            self._end()

    def _begin(self) -> None:
        check_trace_path(self._path)
        with suppress(FileNotFoundError):
            self._path.replace(_older(self._path))
        self._file = self._path.open("wb")
        self._file.write(_OPENING + self._names.encode())
        self._file.flush()

    def _end(self) -> None:
        if not self._file.closed:
            with suppress(OSError), self._file:
                self._file.write(b"\n]\n")


def _naming(kind: str, name: str, **ids: int) -> str:
    return ",\n" + json.dumps({"ph": "M", **ids, "name": kind, "args": {"name": name}})


def check_trace_path(path: Path) -> None:
    """A trace replaces nothing but another."""
    try:
        for place in (path, _older(path)):
            if os.path.lexists(place) and not _is_trace(place):
                raise EskerError(f"{place} exists, and is no trace. Give --trace another name.")
    except OSError as error:
        raise EskerError(f"{path}: {error.strerror}. Give --trace another name.") from error
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise EskerError(f"{path.parent} is no writable folder. Give --trace another place.")


def _older(path: Path) -> Path:
    return Path(f"{path}.1")


def _is_trace(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_OPENING)) in (_OPENING, b"")
