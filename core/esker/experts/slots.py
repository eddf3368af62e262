"""How a cache's slots lie in device memory. They come in pools, one for each size of record."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..tensor import WINDOW_ROWS, ExpertBank

Pools = Mapping[int, int]
"""Bytes of a record -> how many."""


def all_experts(banks: Sequence[ExpertBank]) -> Pools:
    return Counter(bank.record_bytes for bank in banks for _ in range(bank.count))


def one_layer(banks: Sequence[ExpertBank]) -> Pools:
    """The most that a window can use at once."""
    pools: Counter[int] = Counter()
    for bank in banks:
        pools |= Counter({bank.record_bytes: min(bank.count, WINDOW_ROWS * bank.top_k)})
    return pools


def two_layers(banks: Sequence[ExpertBank]) -> Pools:
    """The most that a prompt needs at once: one layer's experts, and the next one's."""
    every = all_experts(banks)
    return {b.record_bytes: min(every[b.record_bytes], 2 * b.count) for b in banks}


def pool_bytes(pools: Pools) -> int:
    return sum(size * count for size, count in pools.items())


@dataclass(frozen=True)
class SlotLayout:
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]

    @property
    def nbytes(self) -> int:
        return int(self.sizes.sum())


def lay_out_slots(wanted: Pools, lowest: Pools, nbytes: int) -> SlotLayout:
    """As many of the wanted slots as fit, with the `lowest` ones first.

    The pools are interleaved in proportion, so any range that is leased away costs each alike.
    """
    sizes = np.repeat(np.array(list(wanted), np.int64), list(wanted.values()))
    depths = [np.empty(0)]
    for size, count in wanted.items():
        index = np.arange(count)
        depths.append(np.where(index < lowest.get(size, 0), -1, index / count))
    sizes = sizes[np.argsort(np.concatenate(depths), kind="stable")]
    ends = np.cumsum(sizes)
    return SlotLayout((ends - sizes)[ends <= nbytes], sizes[ends <= nbytes])
