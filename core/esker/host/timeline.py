"""One stage's events for `--trace`. Memory holds only those of the step under way."""

from collections.abc import Mapping
from enum import IntEnum

from .trace_file import TraceFile


class Track(IntEnum):
    STEPS = 1
    LAPS = 2
    HAND_OFFS = 3
    CPU_EXPERTS = 4
    PULLS = 5


TRACK_NAMES = ("steps", "laps", "hand-offs", "CPU experts", "pulls (estimated)")


class Timeline:
    def __init__(self, file: TraceFile, stage: int) -> None:
        self._file, self._pid = file, stage + 1
        self._events: list[str] = []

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
        origin = self._file.origin
        first, last = int((start - origin) * 1e6), int((end - origin) * 1e6)
        args = ",".join([f'"{key}":{value}' for key, value in details.items()]) if details else ""
        self._events.append(
            f',\n{{"ph":"X","pid":{self._pid},"tid":{track:d},"name":"{name}",'
            f'"ts":{first},"dur":{last - first},"args":{{{args}}}}}'
        )

    def flush(self) -> None:
        events, self._events = self._events, []
        self._file.write("".join(events))
