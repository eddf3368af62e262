"""All that passes to and from a stage: plain data, so that a stage may be in another process."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..tensor.lookup import LOOKBACK
from ..tensor.ops import ADJUSTMENT


@dataclass(frozen=True)
class Draw:
    """How one row's token is picked. The default takes the likeliest."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    key: tuple[int, int] = (0, 0)
    adjustments: NDArray[Any] = field(default_factory=lambda: np.empty(0, ADJUSTMENT))
    mask: NDArray[np.uint32] | None = None
    """A bit for each token of the vocabulary, set if it is allowed."""


@dataclass(frozen=True)
class Grid:
    """An image's rows in a sequence, line after line."""

    start: int
    height: int
    width: int
    origin: int
    """The rope's position at its top left."""

    @property
    def end(self) -> int:
        return self.start + self.height * self.width

    @property
    def lag(self) -> int:
        """How far the rope's positions are behind the sequence's, in the text that follows."""
        return self.end - self.origin - max(self.height, self.width)


@dataclass  # like Batch and Result it is never changed, but freezing would slow every step
class Span:
    """Consecutive rows of one sequence."""

    sequence: int
    start: int
    tokens: list[int]
    draws: tuple[Draw, ...] = ()
    """One for each of the last rows that want a token."""
    tentative: int = 0
    """How many of the last rows count only once they are committed."""
    before: tuple[int, ...] = ()
    """The tokens just before `start`, for lookups: LOOKBACK of them, or all that there are."""
    upcoming: Sequence[int] = ()
    """Tokens that will probably follow, whose lookups may begin early."""
    grids: tuple[Grid, ...] = ()
    """Of all the sequence's images."""
    embedded: tuple[tuple[int, NDArray[np.float32]], ...] = ()
    """Runs of images' rows, each with its first position. They replace the tokens' own."""

    @classmethod
    def of(
        cls,
        sequence: int,
        text: list[int],
        start: int,
        end: int,
        draws: tuple[Draw, ...] = (),
        tentative: int = 0,
    ) -> "Span":
        """Positions `start` to `end` of a sequence's whole text."""
        before, upcoming = text[max(0, start - LOOKBACK) : start], text[end : 2 * end - start]
        return cls(sequence, start, text[start:end], draws, tentative, tuple(before), upcoming)

    def part(self, start: int, end: int) -> "Span":
        """Those positions of a span that has no tentative rows."""
        text, first = [*self.before, *self.tokens, *self.upcoming], self.start - len(self.before)
        undrawn = self.end - len(self.draws)
        draws = self.draws[max(0, start - undrawn) : max(0, end - undrawn)]
        embedded = tuple(
            (max(at, start), rows[max(0, start - at) : end - at])
            for at, rows in self.embedded
            if at < end and start < at + len(rows)
        )
        part = Span.of(self.sequence, text, start - first, end - first, draws)
        return replace(part, start=start, grids=self.grids, embedded=embedded)

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


@dataclass
class Batch:
    """A window of spans of different sequences, or a prompt chunk of one span."""

    spans: tuple[Span, ...]
    keep_logits: bool = False
    hidden: NDArray[np.float32] | None = None
    """What the stage before gave."""
    keep_hidden: int = 0
    """Of a model that `gives_hidden`: all of a window's rows, or at most this many of a chunk's."""
    rows: int = field(init=False)

    def __post_init__(self) -> None:
        self.rows = sum([len(span.tokens) for span in self.spans])


@dataclass
class Result:
    """The last stage gives a token for each draw, or -1 where the logits were not numbers."""

    tokens: list[int] = field(default_factory=list)
    logits: NDArray[np.float32] | None = None
    hidden: NDArray[np.float32] | None = None
    """For the next stage. From the last, the batch's last rows that were to be kept."""
    routes: Sequence[NDArray[np.int32]] = ()
    """[rows, choices] for each layer of experts, from a model that `gives_routes`."""

    @staticmethod
    def join(results: Sequence["Result"]) -> "Result":
        logits = [result.logits for result in results if result.logits is not None]
        tokens = [token for result in results for token in result.tokens]
        return Result(tokens, np.concatenate(logits) if logits else None)
