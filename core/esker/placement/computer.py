"""All that the planner may use: real or described, it looks the same."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .plan import Machine, StagePlan, Wishes

USUAL_DISK = 2e9
"""Bytes per second, of an NVMe disk that is read in small pieces."""
_PRODUCTS_PER_BYTE = 15
"""Of a card's bandwidth, as on an H100."""
_PRODUCTS_PER_CORE = 50e9


@dataclass(frozen=True)
class Speeds:
    """Per second."""

    bandwidth: float
    """Bytes of its own memory."""
    compute: float
    """Multiplications by a weight, while a prompt is read."""
    link: float = math.inf
    """Bytes from RAM."""

    @classmethod
    def of_a_card(cls, bandwidth: float = 500e9, link: float = 25e9) -> "Speeds":
        return cls(bandwidth, _PRODUCTS_PER_BYTE * bandwidth, link)

    @classmethod
    def of_a_cpu(cls, cores: int, bandwidth: float | None = None) -> "Speeds":
        return cls(bandwidth or min(10e9 * cores, 50e9), _PRODUCTS_PER_CORE * cores)


@dataclass(frozen=True)
class Remote:
    """The PC of a device that is reached over a network. It has no other stage."""

    cpu: Speeds
    disk: float
    round_trip: float
    network: float
    """Bytes per second."""
    plan_stage: Callable[[range], StagePlan]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A device, with the wishes as they apply to it."""

    machine: Machine
    speeds: Speeds
    wishes: Wishes
    remote: Remote | None = None

    @property
    def label(self) -> str:
        return self.machine.device.label


@dataclass(frozen=True)
class Computer:
    candidates: Sequence[Candidate]
    cpu: Speeds
    disk: float = USUAL_DISK
    uses_all: bool = False
    """The user named the devices, so each gets layers."""
    split: Sequence[int] = ()
    """The layers of each, in order, if the user chose those too."""
