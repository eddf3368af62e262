"""Where the time goes. docs/measuring.md defines the parts."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, thread_time
from typing import Literal, Self, TypeVar

from .timeline import Timeline, Track

T = TypeVar("T")
Part = Literal["card", "cpu", "copies", "waiting", "python"]


@dataclass  # every step makes several, and a frozen one takes nearly twice as long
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
        if (rest := seconds - self.total) < 0:  # stages worked at once
            return Times(*(part * seconds / self.total for part in vars(self).values()))
        return Times(self.card, self.cpu, self.copies, self.waiting, self.python + rest)

    def __add__(self, other: "Times") -> "Times":
        return self._plus(other, 1.0)

    def __sub__(self, other: "Times") -> "Times":
        return self._plus(other, -1.0)

    def _plus(self, other: "Times", sign: float) -> "Times":
        """Field by field, since every step does this and a loop over them is slower."""
        return Times(
            self.card + sign * other.card,
            self.cpu + sign * other.cpu,
            self.copies + sign * other.copies,
            self.waiting + sign * other.waiting,
            self.python + sign * other.python,
        )


class Stopwatch:
    """Each lap gives the time since the one before to a part, so the parts add up."""

    def __init__(self) -> None:
        self.timeline: Timeline | None = None
        self.times = Times()
        """Of the blocks that have ended."""
        self._seconds = vars(self.times).copy()
        self._started = self._lapped = perf_counter()
        self._block: tuple[str, Part, dict[str, int]] = ("", "python", {})

    def timing(self, name: str, rest: Part = "python", **details: int) -> Self:
        """For a `with` block of laps, which must not nest. What follows the last is `rest`."""
        self._block = name, rest, details
        return self

    def __enter__(self) -> None:
        self._started = self._lapped = perf_counter()

    def __exit__(self, *_: object) -> None:
        name, rest, details = self._block
        self.lap(rest)
        if self.timeline:
            self.timeline.add(Track.STEPS, name, self._started, self._lapped, details)
            self.timeline.flush()
        self.times = Times(*self._seconds.values())

    def lap(self, part: Part) -> None:
        now = perf_counter()
        self._seconds[part] += now - self._lapped
        if self.timeline:
            self.timeline.add(Track.LAPS, part, self._lapped, now)
        self._lapped = now

    def move(self, seconds: float, source: Part, target: Part) -> None:
        """Corrects this block's laps, by no more than they gave to `source`."""
        seconds = max(0.0, min(seconds, self._seconds[source] - getattr(self.times, source)))
        self._seconds[source] -= seconds
        self._seconds[target] += seconds

    def reading_disk(self, work: Callable[[], T]) -> T:
        """For Python that may stall on a file: it waits whenever its thread does not run."""
        started, ran_before = perf_counter(), thread_time()
        result = work()
        ran = thread_time() - ran_before
        self.lap("python")
        self.move(self._lapped - started - ran, "python", "waiting")
        return result
