"""Puts a stage's weights and experts where its plan says, and makes the passes that suit that."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..device import Device, Queue
from ..device.session import Session
from ..device.slabs import SlabAllocator
from ..errors import UnavailableError
from ..experts import CachePolicy
from ..experts.cache import ExpertCache
from ..experts.costs import NEVER_PULL, MissCosts, kind_of, stored_costs
from ..experts.dispatcher import Dispatcher
from ..experts.policy import load_profile, save_profile
from ..experts.store import ExpertStore
from ..host.system import unmap_pages
from ..placement.misses import rows_faster_in_windows
from ..placement.plan import Handoff, PromptPlan, StagePlan
from ..tensor import ExpertBank, Program, Weight, aligned
from .buffers import Buffers
from .passes import DoorbellPass, Pass, ResidentPass, ResidentPromptPass, SegmentedPass
from .streaming import StreamedPass

_COPY_SECONDS_PER_STEP = 5e-4
_MOST_COPIES_PER_STEP = 8


@dataclass(frozen=True)
class Host:
    """What a card's stage needs of the host for the experts, ops and state that it lacks."""

    cpu: Device
    threads: int
    policy: Callable[[int], CachePolicy]
    profile: Path | None = None
    costs: MissCosts | None = None
    """In place of measured ones."""


def place_weights(session: Session, plan: StagePlan) -> dict[Any, int]:
    if session.device.info.is_host:
        return {weight: weight.data.ctypes.data for weight in plan.weights}
    addresses: dict[Any, int] = {}
    address = session.allocate(plan.bytes["weights"])
    for weight in plan.weights:
        session.device.store_weight(address, weight)
        _let_go(session, weight)
        addresses[weight] = address
        address += aligned(session.device.weight_bytes(weight))
    for weight in plan.pinned_weights:
        pinned = session.pinned(np.uint8, aligned(weight.nbytes), zeroed=False)
        pinned[: weight.nbytes] = weight.data.reshape(-1)
        _let_go(session, weight)
        addresses[weight] = pinned.ctypes.data
    return addresses


def _let_go(session: Session, *weights: Weight) -> None:
    """Once they are copied, the file's pages would only add to this process's RAM."""
    session.finish()
    for weight in weights:
        unmap_pages(weight.data)


class ResidentExperts:
    """On the CPU they are used where they lie. A card gets them all, once."""

    short_prompt_rows = 0

    def __init__(
        self, session: Session, plan: StagePlan, slabs: SlabAllocator, table_address: int
    ) -> None:
        self._session = session
        self.addresses: dict[str, int] = {}
        if not plan.window.banks:
            return
        store = ExpertStore(session, plan.window.banks)
        table = store.table
        if not session.device.info.is_host:
            records = slabs.address + np.cumsum(store.record_bytes) - store.record_bytes
            for bank in store.banks:
                for expert in range(bank.first, bank.first + bank.count):
                    store.upload(expert, int(records[expert]), Queue.MAIN)
                _let_go(session, *bank.parts)
            table = records.astype(np.uint64)[:, None] + store.offsets
        session.write(table_address, table)

    def window_pass(self, buffers: Buffers) -> Pass:
        return ResidentPass(self._session, buffers, buffers.program)

    def prompt_pass(self, buffers: Buffers, body: Program, prompt: PromptPlan) -> Pass:
        return ResidentPromptPass(self._session, buffers, body)

    def populate(self) -> None:
        pass

    def refill(self) -> None:
        pass

    def abort(self) -> None:
        pass

    def close(self) -> bool:
        return True


class CachedExperts:
    """Some are on the card. The rest are pulled over, or go to the CPU."""

    short_prompt_rows = 0

    def __init__(
        self,
        session: Session,
        plan: StagePlan,
        slabs: SlabAllocator,
        table_address: int,
        host: Host,
    ) -> None:
        self._session, self._plan, self._host = session, plan, host
        worker = host.cpu.expert_worker()
        if not worker:
            raise UnavailableError(f"{host.cpu.info.label} takes no experts. Reinstall esker.")
        store = ExpertStore(session, plan.window.banks)
        policy = host.policy(len(store.table))
        if host.profile:
            load_profile(policy, host.profile)
        self.cache = ExpertCache(session, store, slabs, plan.slots, table_address, policy)
        self._pulls_pageable = plan.reproducible and plan.handoff is Handoff.SEGMENTS
        self._dispatcher = Dispatcher(session, self.cache, worker, self._pulls_pageable)
        self.addresses = self._dispatcher.mailbox.addresses

    def populate(self) -> None:
        """Comes last in loading, since experts may use up all that the driver will pin."""
        plan, store = self._plan, self.cache.store
        store.pin(plan.pinned_expert_bytes)
        if plan.reproducible and not self._pulls_pageable and not store.records.all():
            raise UnavailableError(
                "--reproducible needs every expert pinned, which the driver refused."
                " Add --handoff segments."
            )
        costs = self._costs_by_bank()
        self._dispatcher.set_costs(costs)
        if not plan.reproducible:  # it has no slot to spare for a copy under way
            affordable = _COPY_SECONDS_PER_STEP / min(cost.pull for cost in costs)
            self.cache.copies_per_step = int(np.clip(affordable, 1, _MOST_COPIES_PER_STEP))
            cached = plan.slots.nbytes / plan.window.expert_bytes
            self.short_prompt_rows = rows_faster_in_windows(store.banks, costs, cached)
        self.cache.fill()

    def _costs_by_bank(self) -> list[MissCosts]:
        store = self.cache.store
        kinds = [kind_of(store, bank) for bank in store.banks]
        costs = {kind: self._costs(store.banks[kinds.index(kind)]) for kind in dict.fromkeys(kinds)}
        return [costs[kind] for kind in kinds]

    def _costs(self, bank: ExpertBank) -> MissCosts:
        slots = self.cache.slot_addresses[self._plan.slots.sizes == bank.record_bytes]
        if not len(slots):
            return NEVER_PULL
        host, store = self._host, self.cache.store
        costs = host.costs or stored_costs(
            self._session, host.cpu, host.threads, store, bank, int(slots[0])
        )
        return replace(costs, cpu=math.inf) if self._plan.reproducible else costs

    def window_pass(self, buffers: Buffers) -> Pass:
        if self._plan.handoff is Handoff.DOORBELLS:
            return DoorbellPass(buffers, self.cache, self._dispatcher)
        return SegmentedPass(self._session, buffers, self.cache, self._dispatcher)

    def prompt_pass(self, buffers: Buffers, body: Program, prompt: PromptPlan) -> Pass:
        staging = buffers.address + prompt.scratch_bytes
        return StreamedPass(self._session, buffers, body, self.cache, staging, prompt.staging_bytes)

    def refill(self) -> None:
        self.cache.fill()

    def abort(self) -> None:
        self._dispatcher.abort()

    def close(self) -> bool:
        """False if a stalled worker may still write to the stage's memory."""
        if self._host.profile:
            save_profile(self.cache.policy, self._host.profile)
        return self._dispatcher.close()
