"""Keeps the experts used last."""

import numpy as np
from numpy.typing import NDArray

_HORIZON = 100
"""In tokens. A score is the uses in that many, if an expert came back at intervals of its age."""


class LeastRecentlyUsed:
    """The ages are kept only as scores, so a saved profile restores them."""

    def __init__(self, experts: int) -> None:
        self.scores = np.zeros(experts, np.float32)

    def observe(self, routes: NDArray[np.int32]) -> None:
        rows, choices = routes.shape
        self.scores *= _HORIZON / (_HORIZON + rows * self.scores)  # `rows` tokens older
        ages = np.arange(rows, 0, -1, dtype=np.float32)
        np.maximum.at(self.scores, routes.ravel(), np.repeat(_HORIZON / ages, choices))
