"""Ranks the experts once, by their use in the first tokens, and keeps that profile for good."""

import numpy as np
from numpy.typing import NDArray

PROFILE_TOKENS = 1024


class FixedProfile:
    """The scores are counts, so their sum tells how far a saved profile had come."""

    def __init__(self, experts: int) -> None:
        self.scores = np.zeros(experts, np.float32)

    def observe(self, routes: NDArray[np.int32]) -> None:
        counted = int(self.scores.sum(dtype=np.float64)) // routes.shape[1]
        if counted < PROFILE_TOKENS:
            wanted = routes[: PROFILE_TOKENS - counted]
            self.scores += np.bincount(wanted.ravel(), minlength=len(self.scores))
