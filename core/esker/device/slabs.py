"""The allocators through which expert slots, KV pages and prompt scratch share memory."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import MemoryBudgetError

_GROWTH_BYTES = 32 << 20


@dataclass(frozen=True)
class Lease:
    address: int
    slabs: range


def _used_up() -> MemoryBudgetError:
    return MemoryBudgetError(
        "The memory planned for the context is used up."
        " Raise --context, or run fewer sequences at once."
    )


class SlabAllocator:
    """Leases equal slabs from one allocation, highest first.

    Whatever is neither leased nor borrowed belongs to the expert cache, which `on_change` tells.
    """

    def __init__(self, address: int, slabs: int, slab_bytes: int) -> None:
        self.address = address
        self.slab_bytes = slab_bytes
        self.leased: NDArray[np.bool_] = np.zeros(slabs, bool)
        self.borrowed = range(0)
        """A prompt's scratch. It holds nothing between steps, so leases may take from it."""
        self.on_change: Callable[[], None] = lambda: None

    def lease(self, nbytes: int) -> Lease:
        count = max(1, -(-nbytes // self.slab_bytes))
        start = self.leased.tobytes().rfind(bytes(count))
        if start < 0:
            raise _used_up()
        self.leased[start : start + count] = True
        self.on_change()
        return self._lease_of(start, count)

    def lease_each(self, count: int) -> list[Lease]:
        """That many single slabs, or none of them."""
        slabs = np.flatnonzero(~self.leased)[::-1][:count]
        if len(slabs) < count:
            raise _used_up()
        self.leased[slabs] = True
        self.on_change()
        return [self._lease_of(slab, 1) for slab in slabs.tolist()]

    def release(self, *leases: Lease) -> None:
        for lease in leases:
            self.leased[lease.slabs.start : lease.slabs.stop] = False
        self.on_change()

    def borrow(self, slabs: range) -> bool:
        """In place of what was borrowed before. False if any of them is leased."""
        if self.leased[slabs.start : slabs.stop].any():
            return False
        if slabs != self.borrowed:
            self.borrowed = slabs
            self.on_change()
        return True

    def are_free(self, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which of these byte ranges of the allocation touch no slab that is leased or borrowed."""
        taken = self.leased.copy()
        taken[self.borrowed.start : self.borrowed.stop] = True
        before = np.concatenate([[0], np.cumsum(taken)])
        return np.equal(before[starts // self.slab_bytes], before[-(-ends // self.slab_bytes)])  # type: ignore[no-any-return]

    def _lease_of(self, start: int, count: int) -> Lease:
        return Lease(self.address + start * self.slab_bytes, range(start, start + count))


class GrowingSlabs:
    """Slabs in host memory, which is allocated only as they are first needed."""

    def __init__(self, allocate: Callable[[int], int], slabs: int, slab_bytes: int) -> None:
        self._allocate, self._slab_bytes = allocate, slab_bytes
        self._unallocated = range(slabs)
        self._free: list[Lease] = []

    def lease_each(self, count: int) -> list[Lease]:
        missing = count - len(self._free)
        if missing > len(self._unallocated):
            raise _used_up()
        if missing > 0:
            self._grow(self._unallocated[: max(missing, _GROWTH_BYTES // self._slab_bytes)])
        return [self._free.pop() for _ in range(count)]

    def release(self, *leases: Lease) -> None:
        self._free += leases

    def _grow(self, slabs: range) -> None:
        address = self._allocate(len(slabs) * self._slab_bytes)
        self._unallocated = self._unallocated[len(slabs) :]
        self._free += [
            Lease(address + at * self._slab_bytes, range(slab, slab + 1))
            for at, slab in enumerate(slabs)
        ]
