"""Replays a routing trace through the engine's own cache and a policy, a token in each step."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..device import Device, Queue, ReferenceDevice
from ..device.session import Session
from ..device.slabs import SlabAllocator
from ..tensor import ExpertBank, Weight
from .cache import ExpertCache
from .costs import MissCosts
from .policy import CachePolicy
from .simulated_splitter import SimulatedSplitter
from .slots import SlotLayout, lay_out_slots
from .store import ExpertStore
from .trace import RoutingTrace


@dataclass(frozen=True)
class Replay:
    """Each routing is one of the first three."""

    hit: int
    copied: int
    cpu: int
    background_copies: int


def slots_for(trace: RoutingTrace, share: float) -> NDArray[np.int64]:
    """The size of each slot in a cache of that share of the experts' bytes."""
    sizes = trace.expert_bytes.tolist()
    pools = {size: int(trace.experts[trace.expert_bytes == size].sum()) for size in sizes}
    return lay_out_slots(pools, {}, int(share * int(trace.experts @ trace.expert_bytes))).sizes


def replay(
    trace: RoutingTrace,
    policy: Callable[[int], CachePolicy],
    slot_sizes: NDArray[np.int64],
    costs: MissCosts,
    copies_per_step: int,
) -> Replay:
    """From a cold start. The order of a step is that of a pass in segments."""
    routes = trace.numbered()
    rows = routes.reshape(len(routes), -1)
    with closing(Session(ReferenceDevice())) as session:
        store = _CountingStore(session, trace)
        cache = _cache_over(session, store, slot_sizes, policy(len(store.table)))
        cache.copies_per_step = copies_per_step
        cache.fill()
        store.uploads = 0
        splitter = SimulatedSplitter(cache, costs)
        hit = copied = last_pulled = 0
        for at, step in enumerate(routes):
            cache.begin_step()
            hits, pulled = splitter.step(step)
            if at:
                cache.policy.observe(rows[at - 1 : at])
                cache.rank(last_pulled)
            hit, copied, last_pulled = hit + hits, copied + pulled, pulled
    return Replay(hit, copied, routes.size - hit - copied, store.uploads)


class _CountingStore(ExpertStore):
    """Experts of a trace's numbers and sizes, all pinned, with no weights to copy."""

    def __init__(self, session: Session, trace: RoutingTrace) -> None:
        banks = []
        for count, size in zip(trace.experts.tolist(), trace.expert_bytes.tolist(), strict=True):
            matrix = Weight.from_floats("none", np.zeros((count, 1, 1)))
            banks.append(ExpertBank(matrix, matrix, matrix, top_k=trace.routes.shape[2]))
            object.__setattr__(banks[-1], "record_bytes", size)  # as if it had the true weights
        super().__init__(session, banks)
        self.records[:] = 1
        self.uploads = 0

    def upload(self, expert: int, address: int, queue: Queue, to: Device | None = None) -> None:
        self.uploads += 1


def _cache_over(
    session: Session, store: ExpertStore, slot_sizes: NDArray[np.int64], policy: CachePolicy
) -> ExpertCache:
    layout = SlotLayout(np.cumsum(slot_sizes) - slot_sizes, slot_sizes)
    slabs = SlabAllocator(address=1, slabs=1, slab_bytes=layout.nbytes + 1)  # never written
    return ExpertCache(session, store, slabs, layout, session.allocate(store.table.nbytes), policy)
