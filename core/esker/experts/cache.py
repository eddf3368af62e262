"""Which expert is in which slot of device memory, and the copies that change that between steps.

During a step the dispatcher changes `owners` and `table` too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from ..device import Event, Queue
from ..device.session import Session
from ..device.slabs import SlabAllocator
from .policy import CachePolicy
from .slots import SlotLayout
from .store import ExpertStore

Ids = NDArray[np.intp]

EMPTY = -1
_MARGIN = 1.5
"""A background copy must beat its victim's score by this factor, or the two would swap back."""
_WITHOUT_A_COPY = 8
"""Multiplies the score of an expert that RAM lacks, since its next miss would wait for the disk."""
_SOON_EVICTED_TOKENS = 1.5
"""RAM keeps copies of as many of the next victims as this many tokens have routings."""


@dataclass(frozen=True)
class _Copies:
    experts: Ids
    slots: Ids


@dataclass(frozen=True)
class _Pool:
    experts: Ids
    slots: Ids
    routings: int
    """Of one token."""


def _by_worth(slots: Ids, worth: NDArray[np.float32]) -> Ids:
    """Floats from 0 up sort as their bits do, and a sort is much faster than an argsort."""
    keys = worth.view(np.int32).take(slots).astype(np.int64) << 32 | slots
    keys.sort()
    return keys & 0xFFFFFFFF


class ExpertCache:
    def __init__(
        self,
        session: Session,
        store: ExpertStore,
        slabs: SlabAllocator,
        layout: SlotLayout,
        table_address: int,
        policy: CachePolicy,
    ) -> None:
        self._session, self._slabs, self._layout = session, slabs, layout
        self.store, self.policy = store, policy
        self.table_address = table_address
        self.table = session.pinned(np.uint64, *store.table.shape)
        self.slot_addresses = (slabs.address + layout.starts).astype(np.uint64)
        self.owners = np.full(len(layout.starts), EMPTY, np.int32)
        self.pool_sizes = list(dict.fromkeys(bank.record_bytes for bank in store.banks))
        self._pools = [
            _Pool(
                np.flatnonzero(store.record_bytes == size),
                np.flatnonzero(layout.sizes == size),
                sum(bank.top_k for bank in store.banks if bank.record_bytes == size),
            )
            for size in self.pool_sizes
        ]
        self.victims = np.zeros(len(self.owners), np.int32)
        """Slots that the dispatcher may take, pool after pool, the least missed first."""
        self.victim_ends = np.zeros(len(self._pools), np.int32)

        self.copies_per_step = 0
        self.advisers: Sequence[ExpertCache] = [self]
        """The caches for which this one tells the RAM tier what is on a card."""

        self._available = np.ones(len(self.owners), bool)  # neither leased away nor being filled
        self._ranked = [pool.slots for pool in self._pools]
        self._ordered: list[_Copies] = []
        self._in_flight: tuple[_Copies, Event] | None = None
        self._stale_table = self._stale_victims = True
        slabs.on_change = self._follow_leases
        self._follow_leases()

    @property
    def resident(self) -> NDArray[np.bool_]:
        return self.table[:, 0].astype(np.bool_)

    def rank(self, pulled: int) -> None:
        """Orders the victims and the background copies. Safe while a step runs.

        `pulled` is how many misses the last step kept. Where those already renew the cache,
        copies would only crowd the link.
        """
        scores = self.policy.scores
        owners = self.owners.copy()
        worth = scores.take(owners).astype(np.float32, copy=False)
        if tier := self.store.tier:
            worth[tier.slot_of.take(owners) < 0] *= _WITHOUT_A_COPY
        worth[owners == EMPTY] = -1
        self._ranked = [_by_worth(pool.slots, worth) for pool in self._pools]
        self._stale_victims = True
        self._ordered = []
        self._advise_tier()
        budget = -((pulled - self.copies_per_step) // len(self._pools))
        if budget <= 0:
            return
        victims = [ranked[self._available[ranked]][:budget] for ranked in self._ranked]
        bars = [_MARGIN * (worth[slots] + 1) for slots in victims]
        # Few experts clear even the lowest bar, and only those are looked at again.
        wanted = np.flatnonzero(scores > min((bar[0] for bar in bars if len(bar)), default=np.inf))
        wanted = wanted[(self.table[wanted, 0] == 0) & (self.store.records[wanted] != 0)]
        sizes = self.store.record_bytes[wanted]
        for size, slots, bar in zip(self.pool_sizes, victims, bars, strict=True):
            if len(experts := wanted[sizes == size]):
                experts, slots = self._pair(experts, slots, budget)
                pays = scores[experts] > bar[: len(slots)]
                self._ordered.append(_Copies(experts[pays], slots[pays]))

    def fill(self) -> None:
        """Puts the best absent experts in every empty slot, and waits for them."""
        self._land(wait=True)
        for pool in self._pools:
            empty = pool.slots[self.owners[pool.slots] == EMPTY]
            absent = pool.experts[~self.resident[pool.experts]]
            experts, slots = self._pair(absent, empty, len(empty))
            at_once = self.store.banks[0].count if self.store.tier else max(1, len(slots))
            for at in range(0, len(slots), at_once):
                self._start(_Copies(experts[at : at + at_once], slots[at : at + at_once]))
                self._land(wait=True)
                self._advise_tier()
        self.rank(pulled=self.copies_per_step)

    def begin_step(self) -> None:
        """Lands finished copies, starts the ordered ones, and tells the device and dispatcher."""
        self._land(wait=False)
        if self._ordered and not self._in_flight:
            experts = np.concatenate([copies.experts for copies in self._ordered])
            slots = np.concatenate([copies.slots for copies in self._ordered])
            useful = (self.table[experts, 0] == 0) & self._available[slots]
            useful &= self.store.records[experts] != 0
            self._start(_Copies(experts[useful], slots[useful]))
        self._ordered = []
        self.offer_victims()
        if self._stale_table:
            self._session.device.upload(self.table_address, self.table)
            self._stale_table = False

    def offer_victims(self) -> None:
        """While the dispatcher rests. Called early, it spares `begin_step` the work."""
        if self._stale_victims:
            pools = [ranked[self._available[ranked]] for ranked in self._ranked]
            self.victim_ends[:] = [*accumulate(map(len, pools))]
            np.concatenate(pools, out=self.victims[: self.victim_ends[-1]])
            self._stale_victims = False

    def close(self) -> None:
        """The store may outlast it."""
        if self._in_flight:
            self.store.release(self._in_flight[0].experts)
        self._in_flight, self._slabs.on_change = None, lambda: None

    def lend_table(self) -> NDArray[np.uint64]:
        """A copy of the table, for a caller that will put its own on the device."""
        self._land(wait=True)
        self._stale_table = True
        self._advise_tier()
        return self.table.copy()

    def _advise_tier(self) -> None:
        """RAM gives up first what is safely on the card."""
        if (tier := self.store.tier) and self.advisers:
            worth = self.policy.scores.astype(np.float32)
            for cache in self.advisers:
                worth[cache._safe_experts()] = -1
            tier.worth[:] = worth

    def _safe_experts(self) -> NDArray[np.int32]:
        safe = []
        for pool, ranked in zip(self._pools, self._ranked, strict=True):
            slots = ranked[self._available[ranked]]
            soon_evicted = min(len(slots) // 2, int(_SOON_EVICTED_TOKENS * pool.routings))
            safe.append(self.owners[slots[soon_evicted:]])
        experts = np.concatenate(safe, dtype=np.int32)
        return np.compress(experts != EMPTY, experts)

    def _pair(self, experts: Ids, slots: Ids, most: int) -> tuple[Ids, Ids]:
        """The best of the experts, and as many of the first available slots."""
        slots = slots[self._available[slots]][: min(most, len(experts))]
        # Ties go round the layers, so that a cold cache holds a share of each.
        within_layer = experts % self.store.banks[0].count
        loss = within_layer * 1e-9 - self.policy.scores[experts]
        best = np.argpartition(loss, len(slots) - 1)[: len(slots)] if len(slots) else slots
        return experts[best[np.argsort(loss[best])]], slots

    def _start(self, copies: _Copies) -> None:
        if not len(copies.slots):
            return
        self._evict(copies.slots)
        self._available[copies.slots], self._stale_victims = False, True
        addresses = self.slot_addresses[copies.slots].tolist()
        self.store.hold(copies.experts)
        for expert, address in zip(copies.experts.tolist(), addresses, strict=True):
            self.store.upload(expert, address, Queue.COPY, self._session.device)
        self._in_flight = copies, self._session.device.record(Queue.COPY)

    def _land(self, wait: bool) -> None:
        if not self._in_flight:
            return
        copies, event = self._in_flight
        if wait:
            self._session.wait(event)
        elif not event.done():
            return
        self._in_flight = None
        self.store.release(copies.experts)
        self._available[copies.slots], self._stale_victims = True, True
        absent = self.table[copies.experts, 0] == 0  # the dispatcher may have pulled one meanwhile
        experts, slots = copies.experts[absent], copies.slots[absent]
        self.owners[slots] = experts
        self.table[experts] = self.slot_addresses[slots, None] + self.store.offsets[experts]
        self._stale_table = True

    def _evict(self, slots: Ids) -> None:
        experts = self.owners[slots]
        self.table[experts[experts != EMPTY]] = 0
        self.owners[slots] = EMPTY
        self._stale_table |= bool(len(slots))

    def _follow_leases(self) -> None:
        self._land(wait=True)
        starts = self._layout.starts
        self._available = self._slabs.are_free(starts, starts + self._layout.sizes)
        self._stale_victims = True
        self._evict(np.flatnonzero(~self._available & (self.owners != EMPTY)))
