"""Inputs that the host works out from the tokens, before a step."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .weight import Weight

LOOKBACK = 7
"""The most tokens before a row's own that its lookup may depend on."""

NO_TOKEN = -1


class Lookup(Protocol):
    """A run is LOOKBACK tokens, NO_TOKEN before position 0, and then a token for each row."""

    @property
    def table(self) -> Weight:
        """It never goes to a device whole."""

    def read(self, runs: Sequence[Sequence[int]]) -> NDArray[np.int32]:
        """The input's rows, run after run."""

    def read_ahead(self, run: Sequence[int]) -> None:
        """Returns at once. A later `read` is likely to want these."""

    def keep_in_memory(self) -> None: ...

    def close(self) -> None:
        """Gives up its threads and memory, until it is used again."""
