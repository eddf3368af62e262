"""The file of `--trace`, in the JSON array form of Chrome's Trace Event Format.

That form may lack its closing bracket, so what a killed process wrote can still be read.
"""

import json
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from time import perf_counter

from ..errors import EskerError

log = logging.getLogger(__name__)

LARGEST_FILE = 256 << 20
_OPENING = b'[{"ph":"M","pid":1,"name":"process_name","args":{"name":"esker"}}'


class Track(IntEnum):
    STEPS = 1
    LAPS = 2
    HAND_OFFS = 3
    CPU_EXPERTS = 4
    PULLS = 5


_TRACK_NAMES = ("steps", "laps", "hand-offs", "CPU experts", "pulls (estimated)")


class Timeline:
    """Memory holds one step's events. A full file, or an earlier run's, moves to NAME.1."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._events: list[str] = []
        self._origin = perf_counter()
        try:
            self._begin_file()
        except OSError as error:
            raise EskerError(f"{path}: {error.strerror}. Give --trace a writable place.") from error

    def add(
        self,
        track: Track,
        name: str,
        start: float,
        end: float,
        details: Mapping[str, int] | None = None,
    ) -> None:
        """Times are `perf_counter`'s. Names are the code's own words, which need no escaping."""
        # Whole microseconds, or rounding would make neighbours overlap.
        first, last = int((start - self._origin) * 1e6), int((end - self._origin) * 1e6)
        args = ",".join([f'"{key}":{value}' for key, value in details.items()]) if details else ""
        self._events.append(
            f',\n{{"ph":"X","pid":1,"tid":{track:d},"name":"{name}",'
            f'"ts":{first},"dur":{last - first},"args":{{{args}}}}}'
        )

    def flush(self) -> None:
        """A full disk ends the trace, and not the engine."""
        text, self._events = "".join(self._events), []
        if self._file.closed:
            return
        try:
            if self._file.tell() > LARGEST_FILE:
                self.close()
                self._begin_file()
            self._file.write(text.encode())
            self._file.flush()
        except (OSError, EskerError) as error:
            log.warning("The trace ends here: %s", error)
            with suppress(OSError):
                self._file.close()

    def close(self) -> None:
        if not self._file.closed:
            with suppress(OSError), self._file:
                self._file.write(b"\n]\n")

    def _begin_file(self) -> None:
        check_trace_path(self._path)
        with suppress(FileNotFoundError):
            self._path.replace(_older(self._path))
        self._file = self._path.open("wb")
        self._file.write(_OPENING)
        for track, name in zip(Track, _TRACK_NAMES, strict=True):
            args = {"name": name}
            event = {"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": args}
            self._file.write(f",\n{json.dumps(event)}".encode())
        self._file.flush()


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
