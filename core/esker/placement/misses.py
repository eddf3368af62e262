"""How many experts a cache of a given size will lack, and which road a short prompt should take."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..experts.costs import MissCosts
from ..tensor import WINDOW_ROWS, ExpertBank

_Shares = TypeVar("_Shares", float, NDArray[np.float64])

LEAST_SKEW = 2
"""Also that of the seldom used experts that are left to the disk."""
_SCATTERED = 0.2
"""The share of routings that go to any expert alike."""

_FULL_WINDOW_LAYER_SECONDS = 5e-4
"""What a layer takes beside its misses."""


def skew(bank: ExpertBank) -> float:
    """The sparser the routing, the more a cache gains. Fitted to measured hit rates."""
    return max(LEAST_SKEW, bank.count / bank.top_k / 7)


def miss_rate(skew: float, absent: _Shares, beyond: _Shares | None = None) -> _Shares:
    """Where a card lacks that share of the experts. With `beyond`, of those that RAM lacks too."""
    beyond = absent if beyond is None else beyond
    favoured: _Shares = absent ** (skew - LEAST_SKEW) * beyond**LEAST_SKEW
    return (1 - _SCATTERED) * favoured + _SCATTERED * beyond


def absent_in_use(bank: ExpertBank, cached: float, rows: int) -> float:
    """The distinct experts that so many rows miss."""
    absent = bank.count * (1 - cached)
    if absent <= 0:
        return 0
    each_row = min(1, bank.top_k * miss_rate(skew(bank), 1 - cached) / absent)
    return absent * (1 - (1 - each_row) ** rows)


def rows_faster_in_windows(
    banks: Sequence[ExpertBank], costs: Sequence[MissCosts], cached: float
) -> int:
    """A chunk brings every absent expert over. Windows fetch only theirs, by both roads at once."""
    chunk = window = 0.0
    for bank, cost in zip(banks, costs, strict=True):
        if not 0 < cost.pull < math.inf:
            return 0
        chunk += bank.count * (1 - cached) * cost.pull
        window += _FULL_WINDOW_LAYER_SECONDS
        if missed := absent_in_use(bank, cached, WINDOW_ROWS):
            rows_each = WINDOW_ROWS * bank.top_k * miss_rate(skew(bank), 1 - cached) / missed
            cpu = cost.cpu + (rows_each - 1) * cost.cpu_extra_row
            window += missed * cost.pull * cpu / (cost.pull + cpu)
    return int(chunk / window) * WINDOW_ROWS
