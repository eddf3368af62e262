"""Keeps the experts used most, counting recent use more, since the hot set follows the topic."""

import numpy as np
from numpy.typing import NDArray

HALF_LIFE = 64
"""In tokens."""
_DECAY = 0.5 ** (1 / HALF_LIFE)
_REMEMBERED = 10 * HALF_LIFE


class DecayedFrequency:
    def __init__(self, experts: int) -> None:
        self.scores = np.zeros(experts, np.float32)

    def observe(self, routes: NDArray[np.int32]) -> None:
        self.scores *= _DECAY ** len(routes)
        recent = routes[-_REMEMBERED:]
        weights = np.repeat(_DECAY ** np.arange(len(recent))[::-1], recent.shape[1])
        self.scores += np.bincount(recent.ravel(), weights, len(self.scores))
