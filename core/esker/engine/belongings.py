"""What takes long to load: the dense weights, and the experts in RAM.

A stage hands them to the one that replaces it under another budget.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..device import Device
from ..device.session import Session
from ..experts import CachePolicy
from ..experts.costs import MissCosts
from ..experts.policy import load_profile, save_profile
from ..experts.store import ExpertStore
from ..placement.plan import StagePlan
from ..tensor import Weight, aligned
from ..tensor.lookup import Lookup
from .weights import let_go, store_weights


@dataclass(frozen=True)
class Host:
    """What a stage needs of the host for the experts, ops and state that its device lacks."""

    cpu: Device
    threads: int
    policy: Callable[[int], CachePolicy]
    profile: Path | None = None
    costs: MissCosts | None = None
    """In place of measured ones, and then never corrected."""
    helper: Device | None = None


class ExpertHome:
    """Their store, and the policy that ranks them."""

    def __init__(self, device: Device, plan: StagePlan, host: Host) -> None:
        self.session, self._profile = Session(device), host.profile
        self.size = plan.pinned_expert_bytes, plan.tier
        self.policy = host.policy(sum(bank.count for bank in plan.window.banks))
        if host.profile:
            load_profile(self.policy, host.profile)
        self.store = ExpertStore(self.session, plan.window.banks, tiered=bool(plan.tier))
        self.has_memory = False

    def take_memory(self) -> None:
        pinned, tier = self.size
        if self.store.tier and tier and not self.has_memory:
            self.store.tier.allocate(tier)
        elif not self.has_memory:
            self.store.pin(pinned)
        self.has_memory = True

    def close(self) -> None:
        if self._profile:
            save_profile(self.policy, self._profile)
        if not self.store.close():
            self.session.abandon()
        self.session.close()


class Belongings:
    def __init__(self, device: Device) -> None:
        self._session = Session(device)
        self._placed: list[tuple[Weight, int]] = []
        self._in_ram = 0
        self._home: ExpertHome | None = None
        self._lookups: list[Lookup] = []
        self.is_abandoned = False

    def keep_only_for(self, plan: StagePlan) -> None:
        self._lookups = list(plan.window.lookups.values())
        if self._home:
            size = plan.pinned_expert_bytes, plan.tier
            if not (plan.ranks_experts and self._home.has_memory and self._home.size == size):
                self._close_home()
        weights = *plan.weights, *plan.pinned_weights
        alike = (len(weights), len(plan.pinned_weights)) == (len(self._placed), self._in_ram)
        if not (alike and all(map(_are_equal, weights, (each for each, _ in self._placed)))):
            self._placed = []
            self._session.close()

    def weights(self, plan: StagePlan) -> dict[Any, int]:
        """Their addresses. Each plan has weights of its own, though with the same bytes."""
        weights = *plan.weights, *plan.pinned_weights
        if not self._placed:
            self._placed = list(zip(weights, _place(self._session, plan), strict=True))
            self._in_ram = len(plan.pinned_weights)
        return dict(zip(weights, (address for _, address in self._placed), strict=True))

    def expert_home(self, plan: StagePlan, host: Host) -> ExpertHome:
        self._home = self._home or ExpertHome(self._session.device, plan, host)
        self._home.store.banks = plan.window.banks
        return self._home

    def abandon(self) -> None:
        """Something that has stalled may still use them."""
        self.is_abandoned = True
        self._session.abandon()
        if self._home:
            self._home.session.abandon()
            self._home.store.abandon()

    def close(self) -> None:
        for lookup in self._lookups:
            lookup.close()
        self._close_home()
        self._placed = []
        self._session.close()

    def _close_home(self) -> None:
        home, self._home = self._home, None
        if home:
            home.close()


def _place(session: Session, plan: StagePlan) -> list[int]:
    addresses = store_weights(session, plan.weights)
    for weight in plan.pinned_weights:
        pinned = session.pinned(np.uint8, aligned(weight.nbytes), zeroed=False)
        pinned[: weight.nbytes] = weight.data.reshape(-1)
        let_go(session, weight)
        addresses.append(pinned.ctypes.data)
    return addresses


def _are_equal(one: Weight, other: Weight) -> bool:
    if (one.type, one.shape, one.source) != (other.type, other.shape, other.source):
        return False
    return one is other or bool(one.source) or np.array_equal(one.data, other.data)
