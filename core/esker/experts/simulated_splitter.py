"""What core/native/splitter.cpp does in a step of one row with given costs, without a card.

A test holds the two to the same counts.
"""

import numpy as np
from numpy.typing import NDArray

from ..host.jit import compiled
from .cache import EMPTY, ExpertCache
from .costs import MissCosts

_CARD_TO_LINK = 30
_SLOTS_PER_SEARCHED = 4


class SimulatedSplitter:
    def __init__(self, cache: ExpertCache, costs: MissCosts) -> None:
        banks = cache.store.banks
        self._cache, self._now = cache, 0
        self._pools = np.array([cache.pool_sizes.index(bank.record_bytes) for bank in banks])
        top_k = banks[0].top_k
        self._pulls = np.array([_best_pull_count(n, top_k, costs) for n in range(top_k + 1)])
        self._last_used = np.full(len(cache.table), np.iinfo(np.int64).min)

    def step(self, routes: NDArray[np.int32]) -> tuple[int, int]:
        """How many of [layer, choice] hit, and how many were pulled into the cache."""
        cache = self._cache
        began, self._now = self._now, self._now + len(routes)
        return _step(
            routes,
            began,
            self._pools,
            self._pulls,
            self._last_used,
            cache.table,
            cache.owners,
            cache.victims,
            cache.victim_ends,
        )


def _best_pull_count(misses: int, top_k: int, costs: MissCosts) -> int:
    """Both roads run at once, so the best split is the one whose slower road ends first."""
    best, best_seconds, on_cpu = 0, np.inf, 0.0
    for pulls in range(misses, 0, -1):
        seconds = max((pulls + top_k / _CARD_TO_LINK) * costs.pull, on_cpu)
        if seconds < best_seconds:
            best, best_seconds = pulls, seconds
        on_cpu += costs.cpu
    return 0 if on_cpu < best_seconds else best


@compiled()
def _step(
    routes: NDArray[np.int32],
    now: int,
    pools: NDArray[np.int64],
    pulls_by_misses: NDArray[np.int64],
    last_used: NDArray[np.int64],
    table: NDArray[np.uint64],
    owners: NDArray[np.int32],
    victims: NDArray[np.int32],
    victim_ends: NDArray[np.int32],
) -> tuple[int, int]:
    layers, top_k = routes.shape
    step_cursors = np.zeros(len(victim_ends), np.int64)
    missed = np.zeros(top_k, np.int64)
    hits = pulled = 0
    for layer in range(layers):
        now += 1
        misses = 0
        for expert in routes[layer]:
            last_used[expert] = now
            if not table[expert, 0]:
                missed[misses] = expert
                misses += 1
        hits += top_k - misses

        pool = pools[layer]
        ranked = victims[victim_ends[pool - 1] if pool else 0 : victim_ends[pool]]
        lowest, layer_cursor = ranked[: len(ranked) // _SLOTS_PER_SEARCHED], 0
        for expert in missed[: pulls_by_misses[misses]]:
            slot, step_cursors[pool] = _next_unused(
                lowest, step_cursors[pool], owners, last_used, now - 2 * layers
            )
            if slot < 0:
                slot, layer_cursor = _next_unused(ranked, layer_cursor, owners, last_used, now)
            if slot < 0:
                break
            if owners[slot] != EMPTY:
                table[owners[slot], 0] = 0
            table[expert, 0] = 1
            owners[slot] = expert
            pulled += 1
    return hits, pulled


@compiled()
def _next_unused(
    slots: NDArray[np.int32],
    cursor: int,
    owners: NDArray[np.int32],
    last_used: NDArray[np.int64],
    since: int,
) -> tuple[int, int]:
    """The slot, or -1, and the cursor after it."""
    for at in range(cursor, len(slots)):
        owner = owners[slots[at]]
        if owner == EMPTY or last_used[owner] < since:
            return slots[at], at + 1
    return -1, len(slots)
