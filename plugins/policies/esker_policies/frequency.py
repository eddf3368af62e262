"""Keeps the experts used most, counting recent use more, since the hot set follows the topic."""

import numpy as np
from numpy.typing import NDArray

HALF_LIFE = 64
"""In tokens. docs/cache.md has the figures that chose it."""


class DecayedFrequency:
    def __init__(self, experts: int, half_life: int = HALF_LIFE) -> None:
        self.scores = np.zeros(experts, np.float32)
        self._decay = 0.5 ** (1 / half_life)
        self._weights = (self._decay ** np.arange(10 * half_life)[::-1]).astype(np.float32)

    def observe(self, routes: NDArray[np.int32]) -> None:
        self.scores *= self._decay ** len(routes)
        recent = routes[-len(self._weights) :]
        weights = self._weights[-len(recent) :].repeat(recent.shape[1])
        np.add.at(self.scores, recent.ravel(), weights)
