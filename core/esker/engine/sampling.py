"""A request's sampling settings, and the Draw that they come to at each position."""

import hashlib
import math
import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..errors import EskerError
from ..tensor.ops import ADJUSTMENT, MAX_ADJUSTMENTS
from .messages import Draw

_GREEDY_BELOW = 1e-5


def check_number(name: str, value: Any, low: float, high: float, *, whole: bool) -> None:
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):
        span = f" from {low}" * math.isfinite(low) + f" to {high}" * math.isfinite(high)
        raise EskerError(f"{name} is {value!r}. Give a {'whole ' * whole}number{span}.")


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Penalties come first, then the temperature, then top-k, top-p and min-p."""

    temperature: float = 0.7
    """0 takes the likeliest token."""
    top_k: int = 40
    """0 keeps every token."""
    top_p: float = 0.95
    min_p: float = 0.0
    repeat_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    penalty_window: int = 64
    """How many of the latest tokens the penalties look at, the prompt's included."""
    seed: int | None = None

    def __post_init__(self) -> None:
        limits = {
            "temperature": (0, 100),
            "top_k": (0, 2**31 - 1),
            "top_p": (0, 1),
            "min_p": (0, 1),
            "repeat_penalty": (0.01, 100),
            "presence_penalty": (-100, 100),
            "frequency_penalty": (-100, 100),
            "penalty_window": (0, MAX_ADJUSTMENTS),
            "seed": (-math.inf, math.inf),
        }
        for name, (low, high) in limits.items():
            value = getattr(self, name)
            if name == "seed" and value is None:
                continue
            check_number(name, value, low, high, whole=name in ("top_k", "penalty_window", "seed"))

    def draw(self, seed: int, history: Sequence[int]) -> Draw:
        """The draw for the token after `history`. Its randomness is that of seed and position."""
        digest = hashlib.blake2b(f"{seed}:{len(history)}".encode(), digest_size=8).digest()
        penalises = self.repeat_penalty != 1 or self.presence_penalty or self.frequency_penalty
        seen = Counter(history[-self.penalty_window :] if penalises and self.penalty_window else ())
        adjustments = [
            (token, self.repeat_penalty, -self.presence_penalty - count * self.frequency_penalty)
            for token, count in seen.items()
        ]
        return Draw(
            0.0 if self.temperature < _GREEDY_BELOW else self.temperature,
            self.top_k,
            self.top_p,
            self.min_p,
            struct.unpack("<2I", digest),
            np.array(adjustments, ADJUSTMENT),
        )
