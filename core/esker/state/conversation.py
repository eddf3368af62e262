"""A sequence's state together with its tokens, and how much of it a new prompt can use."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .layout import Parts, SavedSequence
from .sequences import pages_for

Tokens = NDArray[np.int32]


def shared_length(first: Tokens, second: Tokens) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length


@dataclass(frozen=True)
class Wanted:
    """A prompt in search of state."""

    tokens: Tokens
    """All but its last few, which are always read afresh."""
    exact_cuts: tuple[int, ...] | None = None
    """If given, only state that was read in these very chunks will do."""


@dataclass(frozen=True)
class Outline:
    """All that is known of a conversation without its state at hand."""

    tokens: Tokens
    lasting: int
    """How many of them the next turn is sure to repeat. The rest are a reply, or open it."""
    checkpoints: tuple[int, ...] | None
    """The earlier positions that it can go back to. None means any: nothing in it is recurrent."""
    exact_cuts: tuple[int, ...] = ()
    """Where the chunks of its prompt ended, if it was read for repeatable output."""

    def usable(self, wanted: Wanted) -> int:
        """The position from which the prompt would have to be read."""
        limit = shared_length(self.tokens, wanted.tokens)
        positions = {limit} if self.checkpoints is None else {*self.checkpoints, len(self.tokens)}
        if wanted.exact_cuts is not None:
            alike = shared_length(np.array(self.exact_cuts), np.array(wanted.exact_cuts))
            cuts = set(self.exact_cuts[:alike])
            positions = cuts if self.checkpoints is None else cuts & positions
        return max((position for position in positions if position <= limit), default=0)

    def goes_on_in(self, tokens: Tokens) -> bool:
        """Whether those are its next turn, so that it need not be kept beside them."""
        return shared_length(self.tokens, tokens) >= min(self.lasting, len(self.tokens))


@dataclass(frozen=True, eq=False)
class Conversation:
    outline: Outline
    state: SavedSequence
    checkpoints: Mapping[int, Parts]
    """The recurrent state at each of the outline's positions."""

    @property
    def nbytes(self) -> int:
        every = (self.state.parts, *self.checkpoints.values())
        return sum(part.nbytes for parts in every for part in parts.values())

    def state_at(self, position: int) -> SavedSequence:
        pages = pages_for(position)
        parts = {
            n: part[:pages] if part.ndim == 2 else part for n, part in self.state.parts.items()
        }
        return SavedSequence(position, {**parts, **self.checkpoints.get(position, {})})
