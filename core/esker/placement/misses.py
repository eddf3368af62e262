"""How many experts a cache of a given size will lack, and which road a short prompt should take."""

import math
from collections.abc import Sequence

from ..experts.costs import MissCosts
from ..tensor import WINDOW_ROWS, ExpertBank

LEAST_SKEW = 2
"""Also that of the seldom used experts that are left to the disk."""

_FULL_WINDOW_LAYER_SECONDS = 5e-4
"""What a layer takes beside its misses."""


def skew(bank: ExpertBank) -> float:
    """The sparser the routing, the more a cache gains. Fitted to measured hit rates."""
    return max(LEAST_SKEW, bank.count / bank.top_k / 10)


def miss_rate(bank: ExpertBank, cached: float) -> float:
    """With that share of the experts in the cache."""
    return math.pow(1 - min(cached, 1), skew(bank))


def absent_in_use(bank: ExpertBank, cached: float, rows: int) -> float:
    """The distinct experts that so many rows miss."""
    absent = bank.count * (1 - cached)
    if absent <= 0:
        return 0
    each_row = min(1, bank.top_k * miss_rate(bank, cached) / absent)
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
            rows_each = WINDOW_ROWS * bank.top_k * miss_rate(bank, cached) / missed
            cpu = cost.cpu + (rows_each - 1) * cost.cpu_extra_row
            window += missed * cost.pull * cpu / (cost.pull + cpu)
    return int(chunk / window) * WINDOW_ROWS
