"""The interface of a cache policy, and its profile on disk."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..host.storage import read_versioned, write_versioned

log = logging.getLogger(__name__)

PROFILE_VERSION = 1


class CachePolicy(Protocol):
    """Runs between steps, one step late. Experts are numbered through all layers of a stage."""

    scores: NDArray[np.float32]
    """About how often each expert will be used, from 0 up.

    The lowest are evicted first, and the highest absent ones are copied in. They are saved when
    the engine closes, and written back here at the next start.
    """

    def observe(self, routes: NDArray[np.int32]) -> None:
        """[rows, choices of all layers]: the experts that a step used, oldest row first."""


@dataclass(frozen=True)
class CachePolicySpec:
    name: str
    create: Callable[[int], CachePolicy]
    """Takes the number of experts."""


def load_profile(policy: CachePolicy, path: Path) -> None:
    profile = read_versioned(path, PROFILE_VERSION) or {}
    try:
        scores = np.array(profile["scores"], np.float32)
    except (KeyError, TypeError, ValueError):
        return
    if scores.shape == policy.scores.shape and np.isfinite(scores).all():
        policy.scores[:] = np.maximum(scores, 0)


def save_profile(policy: CachePolicy, path: Path) -> None:
    scores = policy.scores.astype(float).round(4).tolist()
    try:
        write_versioned(path, PROFILE_VERSION, {"scores": scores})
    except OSError as error:
        log.warning("The expert profile was not saved (%s). The next start will be colder.", error)
