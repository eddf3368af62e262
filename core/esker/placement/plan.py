"""What the planner is told, and what it decides."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from ..device import Device, DeviceInfo
from ..experts.slots import SlotLayout
from ..experts.tier import TierSize
from ..host import available_memory
from ..state.layout import StateLayout
from ..tensor import PAGES, Program, Table, Weight
from ..tensor.ops import Op

USUAL_SEQUENCES = 4
"""With no wish, a stage has up to this many."""


@dataclass(frozen=True)
class Machine:
    device: DeviceInfo
    free_ram: int
    supports: Callable[[Op], bool]
    workspace: Callable[[Program], int]
    weight_bytes: Callable[[Weight], int]
    cpu: "Machine | None" = None
    """What runs the ops that the device lacks."""
    helper: "Helper | None" = None
    tower_bytes: int = 0
    """To leave free for a vision tower, which loads at the first image."""

    @classmethod
    def around(cls, device: Device, cpu: Device | None = None) -> "Machine":
        abilities = device.supports, device.workspace, device.weight_bytes
        return cls(device.info, available_memory(), *abilities, cls.around(cpu) if cpu else None)


@dataclass(frozen=True)
class Helper:
    """A second card, which runs only experts."""

    machine: Machine
    budget: int
    bandwidth: float


@dataclass(frozen=True)
class Wishes:
    """None leaves the choice to the planner."""

    vram: int | None = None
    ram: int | None = None
    expert_cache: int | float | None = None
    """Bytes, or as a float a share of all experts."""
    context: int | None = None
    chunk: int | None = None
    parallel: int | None = 1
    handoff: Literal["auto", "doorbells", "segments"] = "auto"
    reproducible: bool = False
    on_cpu: Collection[str] = ()
    """Names of ops that the device must not run."""
    kv_place: Literal["auto", "device", "host"] = "device"
    """`auto` is the device, unless the context that is wished for does not fit there."""
    table_in_ram: bool = False
    route_resident: float | None = None
    route_resident_ranks: tuple[int, int] | None = None

    @property
    def is_for_a_card(self) -> bool:
        """If so, a budget that is too small is a mistake, which the CPU would only hide."""
        return self.vram is not None or self.expert_cache is not None


class Handoff(StrEnum):
    """How a window gets at experts that are not on the device."""

    NONE = "none"
    DOORBELLS = "doorbells"
    SEGMENTS = "segments"


@dataclass(frozen=True)
class Fallback:
    """What the CPU runs in the device's stead."""

    program: Program
    lacking: tuple[str, ...]
    """The ops that the device does not run. Others go with them."""
    tables: frozenset[Table]
    """The state whose ops are all in `program`."""


@dataclass(frozen=True)
class PromptPlan:
    """One way to read a prompt, in borrowed slabs: its scratch, then two buffers of staging."""

    program: Program
    scratch_bytes: int
    staging_bytes: int
    """For absent experts on their way."""

    @property
    def nbytes(self) -> int:
        return self.scratch_bytes + 2 * self.staging_bytes


@dataclass(frozen=True)
class HelperPlan:
    device: str
    budget: int
    bytes: Mapping[str, int]
    program: Program
    """One op for each layer of experts."""
    slots: SlotLayout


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
    prompts: tuple[PromptPlan, ...]
    """A chunk is read in the first that the context has left room for. The last always has."""
    fallback: Fallback | None
    state: StateLayout
    host_tables: frozenset[Table]
    """The state that lies in RAM, and not on the device."""
    weights: tuple[Weight, ...]
    """In device memory."""
    pinned_weights: tuple[Weight, ...]
    """Read by the device where they lie in pinned RAM, a row at a time."""
    pinned_expert_bytes: int

    slab_bytes: int
    state_slabs: int
    """How many of the highest slabs sequences may come to need."""
    slots: SlotLayout
    first_prompt_slab: int = 0
    tier: TierSize | None = None
    """If RAM holds only some of the experts that the device lacks."""
    loads_tables: bool = False
    """Whether the Program's lookups read from RAM, rather than from their file."""
    helper: HelperPlan | None = None
    turn_prompt: PromptPlan | None = None
    """Smaller than all `prompts`. A short chunk takes it, and so costs the cache fewer experts."""
    draft_head: "StagePlan | None" = None
    """A small stage on the same device, whose memory is this one's `bytes["draft_head"]`."""

    @property
    def held_bytes(self) -> int:
        """From the start. A tower's room may still count as free."""
        return sum(self.bytes.values()) - self.bytes.get("tower", 0)

    @property
    def pages_in_ram(self) -> bool:
        return PAGES in self.host_tables

    @property
    def needs_cpu(self) -> bool:
        return self.ranks_experts or bool(self.fallback or self.host_tables)

    @property
    def has_dear_chunks(self) -> bool:
        """Absent experts come over once for each chunk, however small.

        A repeatable run is cut alike whether or not any are absent.
        """
        return self.ranks_experts or self.reproducible

    @property
    def ranks_experts(self) -> bool:
        return self.handoff is not Handoff.NONE or bool(self.tier)


@dataclass(frozen=True)
class Prediction:
    prefill_tps: float
    decode_tps: float
    turn_seconds: float
    hit_rate: float


@dataclass(frozen=True)
class Plan:
    stages: tuple[StagePlan, ...]
    prediction: Prediction
    unused: Mapping[str, str]
    """Why each other device was left out."""

    @property
    def devices(self) -> str:
        return " + ".join(stage.device for stage in self.stages)

    @property
    def context(self) -> int:
        return min(stage.context for stage in self.stages)

    @property
    def sequences(self) -> int:
        return min(stage.sequences for stage in self.stages)
