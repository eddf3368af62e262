"""What the planner is told, and what it decides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from ..device import Device, DeviceInfo
from ..experts.slots import SlotLayout
from ..host import available_memory
from ..state.layout import StateLayout
from ..tensor import Program, Weight
from ..tensor.ops import Op


@dataclass(frozen=True)
class Machine:
    device: DeviceInfo
    free_ram: int
    supports: Callable[[Op], bool]
    workspace: Callable[[Program], int]

    @classmethod
    def around(cls, device: Device) -> "Machine":
        return cls(device.info, available_memory(), device.supports, device.workspace)


@dataclass(frozen=True)
class Wishes:
    """None leaves the choice to the planner."""

    vram: int | None = None
    ram: int | None = None
    expert_cache: int | float | None = None
    """Bytes, or as a float a share of all experts."""
    context: int | None = None
    chunk: int | None = None
    parallel: int = 1
    handoff: Literal["auto", "doorbells", "segments"] = "auto"
    reproducible: bool = False


class Handoff(StrEnum):
    """How a window gets at experts that are not on the device."""

    NONE = "none"
    DOORBELLS = "doorbells"
    SEGMENTS = "segments"


@dataclass(frozen=True)
class StagePlan:
    """The stage allocates `bytes`, purpose by purpose, and nothing else on its device."""

    device: str
    layers: range
    budget: int
    bytes: Mapping[str, int]
    context: int
    """Tokens, for all sequences together."""
    sequences: int
    chunk: int
    """The most rows of a prompt that one step takes."""
    handoff: Handoff
    reproducible: bool

    window: Program
    prompt: Program | None
    state: StateLayout
    weights: tuple[Weight, ...]
    """In device memory."""
    pinned_weights: tuple[Weight, ...]
    """Read by the device where they lie in pinned RAM, a row at a time."""
    pinned_expert_bytes: int

    slab_bytes: int
    state_slabs: int
    """How many of the highest slabs sequences may come to need."""
    prompt_bytes: int
    slots: SlotLayout
