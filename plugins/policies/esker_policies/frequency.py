"""Keeps the experts used most, counting recent use more, since the hot set follows the topic."""

import numpy as np
from numpy.typing import NDArray

HALF_LIFE = 64
"""In tokens. docs/cache.md has the figures that chose it."""


class DecayedFrequency:
    def __init__(self, experts: int, half_life: int = HALF_LIFE) -> None:
        self.scores = np.zeros(experts, np.float32)
        self._decay, self._remembered = 0.5 ** (1 / half_life), 10 * half_life

    def observe(self, routes: NDArray[np.int32]) -> None:
        self.scores *= self._decay ** len(routes)
        recent = routes[-self._remembered :]
        weights = np.repeat(self._decay ** np.arange(len(recent))[::-1], recent.shape[1])
        self.scores += np.bincount(recent.ravel(), weights, len(self.scores))
