"""What a stage remembers of each sequence, and the form in which that is saved."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..tensor import aligned

Parts = dict[str, NDArray[np.uint8]]
"""State by layer: [pages, bytes] of the KV pages, and [bytes] of what is recurrent."""


@dataclass
class Record:
    """A block of memory in which each layer has a part."""

    parts: dict[str, slice] = field(default_factory=dict)
    nbytes: int = 0

    def add(self, name: str, nbytes: int) -> int:
        offset = self.nbytes
        self.parts[name] = slice(offset, offset + nbytes)
        self.nbytes += aligned(nbytes)
        return offset


@dataclass
class StateLayout:
    page: Record = field(default_factory=Record)
    recurrent: Record = field(default_factory=Record)


@dataclass(frozen=True)
class SavedSequence:
    """Parts are named by layer, so a sequence saved under one placement loads under another."""

    length: int
    parts: Parts
