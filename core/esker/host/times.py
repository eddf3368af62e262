"""Where the time goes. docs/measuring.md defines the parts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from operator import add, sub
from time import perf_counter, thread_time
from typing import Literal

from .timeline import Timeline, Track

Part = Literal["card", "cpu", "copies", "waiting", "python"]


@dataclass(frozen=True)
class Times:
    """Seconds of wall time. Each moment counts once, for what the step was held up by."""

    card: float = 0.0
    cpu: float = 0.0
    copies: float = 0.0
    waiting: float = 0.0
    python: float = 0.0

    @property
    def total(self) -> float:
        return self.card + self.cpu + self.copies + self.waiting + self.python

    def within(self, seconds: float) -> "Times":
        """As the split of a longer stretch, whose rest was spent in the caller's Python."""
        return replace(self, python=self.python + max(0.0, seconds - self.total))

    def __add__(self, other: "Times") -> "Times":
        return Times(*map(add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: "Times") -> "Times":
        return Times(*map(sub, vars(self).values(), vars(other).values()))


class Stopwatch:
    """Each lap gives the time since the one before to a part, so the parts add up."""

    def __init__(self) -> None:
        self.timeline: Timeline | None = None
        self._seconds = dict(vars(Times()))
        self._before_block = self._seconds.copy()
        self._lapped = perf_counter()

    @property
    def times(self) -> Times:
        return Times(*self._seconds.values())

    @contextmanager
    def timing(self, name: str, rest: Part = "python", **details: int) -> Iterator[None]:
        """Laps belong inside such a block. What follows the last one is `rest`."""
        started = self._lapped = perf_counter()
        self._before_block = self._seconds.copy()
        try:
            yield
        finally:
            self.lap(rest)
            if self.timeline:
                self.timeline.add(Track.STEPS, name, started, self._lapped, details)
                self.timeline.flush()

    def lap(self, part: Part) -> None:
        now = perf_counter()
        self._seconds[part] += now - self._lapped
        if self.timeline:
            self.timeline.add(Track.LAPS, part, self._lapped, now)
        self._lapped = now

    def move(self, seconds: float, source: Part, target: Part) -> None:
        """For what another thread saw. It takes no more than this block's laps gave `source`."""
        seconds = min(seconds, self._seconds[source] - self._before_block[source])
        self._seconds[source] -= seconds
        self._seconds[target] += seconds

    @contextmanager
    def reading_disk(self) -> Iterator[None]:
        """Python that may stall on a file: it waits whenever its thread does not run."""
        started, ran_before = perf_counter(), thread_time()
        yield
        ran = thread_time() - ran_before
        self.lap("python")
        self.move(max(0.0, self._lapped - started - ran), "python", "waiting")
