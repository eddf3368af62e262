"""Puts a stage's experts where its plan says, and makes the passes that suit that."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from ..device import Queue
from ..device.session import Session
from ..device.slabs import SlabAllocator
from ..errors import UnavailableError
from ..experts import CachePolicy
from ..experts.cache import ExpertCache
from ..experts.costs import NEVER_PULL, MissCosts, kind_of, stored_costs
from ..experts.dispatcher import Dispatcher
from ..experts.store import ExpertStore
from ..host.system import has_spare_cpu
from ..placement.misses import rows_faster_in_windows
from ..placement.plan import Handoff, PromptPlan, StagePlan
from ..tensor import ExpertBank, Program
from .belongings import ExpertHome, Host
from .buffers import Buffers
from .fetching import FetchingPass
from .helper import HelperCard
from .passes import DoorbellPass, HelpedPass, Pass, ResidentPass, ResidentPromptPass, SegmentedPass
from .streaming import StreamedPass
from .views import Tier, Tiers
from .weights import let_go

_COPY_SECONDS_PER_STEP = 5e-4
_MOST_COPIES_PER_STEP = 8


class Experts(ABC):
    addresses: dict[str, int]
    short_prompt_rows: int = 0
    policy: CachePolicy | None = None

    @abstractmethod
    def tiers(self) -> Tiers: ...

    @abstractmethod
    def window_pass(self, buffers: Buffers) -> Pass: ...

    @abstractmethod
    def prompt_pass(self, buffers: Buffers, body: Program, prompt: PromptPlan) -> Pass: ...

    def populate(self) -> None:  # noqa: B027
        """Comes last in loading, since experts may use up all that the driver will pin."""

    def refill(self) -> None:  # noqa: B027
        """After a prompt has given back what it borrowed."""

    def abort(self) -> None:  # noqa: B027
        """Ends every wait of a step that failed."""

    def close(self) -> bool:
        """False if a stalled worker may still write to the stage's memory."""
        return True


class ResidentExperts(Experts):
    """On the CPU they are used where they lie. A card gets them all, once."""

    def __init__(
        self, session: Session, plan: StagePlan, slabs: SlabAllocator, table_address: int
    ) -> None:
        self._session = session
        self.addresses, self._count = {}, sum(bank.count for bank in plan.window.banks)
        if not plan.window.banks:
            return
        store = ExpertStore(session, plan.window.banks)
        table = store.table
        if not session.device.info.is_host:
            records = slabs.address + np.cumsum(store.record_bytes) - store.record_bytes
            for bank in store.banks:
                for expert in range(bank.first, bank.first + bank.count):
                    store.upload(expert, int(records[expert]), Queue.MAIN)
                let_go(session, *bank.parts)
            table = records.astype(np.uint64)[:, None] + store.offsets
        session.write(table_address, table)

    def tiers(self) -> Tiers:
        is_host = self._session.device.info.is_host
        return np.full(self._count, Tier.RAM if is_host else Tier.VRAM, np.uint8)

    def window_pass(self, buffers: Buffers) -> Pass:
        return ResidentPass(self._session, buffers, buffers.program)

    def prompt_pass(self, buffers: Buffers, body: Program, prompt: PromptPlan) -> Pass:
        return ResidentPromptPass(self._session, buffers, body)


class ExpertsFromDisk(Experts):
    """The CPU's, when RAM holds only some."""

    def __init__(self, home: ExpertHome) -> None:
        self._home, self.addresses, self.policy = home, {}, home.policy

    def tiers(self) -> Tiers:
        return _host_tiers(self._home.store)

    def window_pass(self, buffers: Buffers) -> Pass:
        return FetchingPass(buffers, buffers.program, self._home.store, self._home.policy)

    def prompt_pass(self, buffers: Buffers, body: Program, prompt: PromptPlan) -> Pass:
        return FetchingPass(buffers, body, self._home.store, self._home.policy)

    def populate(self) -> None:
        """With no profile it starts empty, and keeps the best of what the first prompt reads."""
        tier = self._home.store.tier
        assert tier
        self._home.take_memory()
        tier.worth[:] = self._home.policy.scores
        tier.fill(tier.worth > 0)


class CachedExperts(Experts):
    """Some are on the card. The rest are pulled over, or go to the CPU."""

    def __init__(
        self,
        session: Session,
        plan: StagePlan,
        slabs: SlabAllocator,
        table_address: int,
        host: Host,
        home: ExpertHome,
    ) -> None:
        self._session, self._plan, self._host, self._home = session, plan, host, home
        self.policy = home.policy
        worker = host.cpu.expert_worker()
        if not worker:
            raise UnavailableError(f"{host.cpu.info.label} takes no experts. Reinstall esker.")
        self.cache = ExpertCache(session, home.store, slabs, plan.slots, table_address, home.policy)
        self._pulls_pageable = plan.reproducible and plan.handoff is Handoff.SEGMENTS
        spins = session.device.info.kind != "processor" and has_spare_cpu(host.threads)
        self._dispatcher = Dispatcher(
            session,
            self.cache,
            worker,
            pulls_pageable=self._pulls_pageable,
            caller_spins=spins,
            follows_cpu=not host.costs,
        )
        self.addresses = self._dispatcher.mailbox.addresses
        self._helper = HelperCard(plan.helper, host.helper) if plan.helper and host.helper else None

    def populate(self) -> None:
        plan, store, is_new = self._plan, self.cache.store, not self._home.has_memory
        self._home.take_memory()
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
        if self._helper:
            self._helper.load(self.cache)
        if store.tier and is_new:
            store.tier.fill(store.tier.worth >= 0)

    def tiers(self) -> Tiers:
        tiers = _host_tiers(self.cache.store)
        if self._helper:
            tiers[self._helper.resident] = Tier.HELPER
        tiers[self.cache.resident] = Tier.VRAM
        return tiers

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
        if self._helper:
            return HelpedPass(self._session, buffers, self.cache, self._dispatcher, self._helper)
        return SegmentedPass(self._session, buffers, self.cache, self._dispatcher)

    def prompt_pass(self, buffers: Buffers, body: Program, prompt: PromptPlan) -> Pass:
        staging = buffers.address + prompt.scratch_bytes
        return StreamedPass(self._session, buffers, body, self.cache, staging, prompt.staging_bytes)

    def refill(self) -> None:
        self.cache.fill()

    def abort(self) -> None:
        self._dispatcher.abort()

    def close(self) -> bool:
        self.cache.close()
        helper_is_idle = not self._helper or self._helper.close()
        return self._dispatcher.close() and helper_is_idle


def _host_tiers(store: ExpertStore) -> Tiers:
    tiers = np.full(len(store.table), Tier.RAM, np.uint8)
    if store.tier:
        tiers[store.tier.slot_of < 0] = Tier.DISK
    return tiers
