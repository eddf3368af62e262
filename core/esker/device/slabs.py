"""The allocator through which expert slots, KV pages and prompt scratch share a device's memory."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import MemoryBudgetError


@dataclass(frozen=True)
class Lease:
    address: int
    slabs: range


class SlabAllocator:
    """Leases runs of equal slabs from one allocation, highest first.

    Whatever is not leased belongs to the expert cache, which `on_change` tells.
    """

    def __init__(self, address: int, slabs: int, slab_bytes: int) -> None:
        self.address = address
        self.slab_bytes = slab_bytes
        self.leased: NDArray[np.bool_] = np.zeros(slabs, bool)
        self.on_change: Callable[[], None] = lambda: None

    def lease(self, nbytes: int, below: int | None = None) -> Lease:
        """`below` keeps the lease under that slab, out of the way of leases still to come."""
        count = max(1, -(-nbytes // self.slab_bytes))
        start = self.leased[:below].tobytes().rfind(bytes(count))
        if start < 0:
            raise MemoryBudgetError(
                "The memory planned for the context is used up."
                " Raise --context, or run fewer sequences at once."
            )
        lease = Lease(self.address + start * self.slab_bytes, range(start, start + count))
        self._mark(lease, True)
        return lease

    def release(self, lease: Lease) -> None:
        self._mark(lease, False)

    def are_free(self, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which of these byte ranges of the allocation touch no lease."""
        before = np.concatenate([[0], np.cumsum(self.leased)])
        return np.equal(before[starts // self.slab_bytes], before[-(-ends // self.slab_bytes)])  # type: ignore[no-any-return]

    def _mark(self, lease: Lease, leased: bool) -> None:
        self.leased[lease.slabs.start : lease.slabs.stop] = leased
        self.on_change()
