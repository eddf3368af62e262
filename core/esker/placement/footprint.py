"""The memory that one way of running a stage takes. Every size comes from the traced Program."""

from dataclasses import dataclass, replace

from ..experts.slots import Pools, all_experts, lay_out_slots, one_layer, pool_bytes
from ..state.layout import StateLayout
from ..state.sequences import pages_for, table_bytes
from ..tensor import WINDOW_ROWS, Program, Weight, aligned
from ..tensor.doorbell import with_doorbells
from ..tensor.program import lay_out
from .plan import Handoff, Machine, StagePlan, Wishes

RAM_RESERVE = 2 << 30
"""What pinning leaves for other programs."""

_SLAB_WITHOUT_PAGES = 1 << 20


def staging_bytes(program: Program) -> int:
    """Room for one layer's absent experts. A streamed prompt has two, after its scratch."""
    return max(bank.count * bank.record_bytes for bank in program.banks)


@dataclass(frozen=True)
class Footprint:
    plan: StagePlan
    """With no slabs yet, and only the slots that nothing may borrow."""
    working_slabs: int
    """For those slots, a prompt and a full context, side by side."""
    wished_slabs: int
    """For the cache that the user asked for. Prompts and pages may borrow from it."""

    @property
    def slabs(self) -> int:
        return max(self.working_slabs, self.wished_slabs)

    @property
    def nbytes(self) -> int:
        return sum(self.plan.bytes.values()) + self.slabs * self.plan.slab_bytes

    @property
    def spare(self) -> int:
        return self.plan.budget - self.nbytes


class Sizer:
    def __init__(
        self, layers: range, program: Program, state: StateLayout, machine: Machine, wishes: Wishes
    ) -> None:
        self._layers, self._program, self._state = layers, program, state
        self._machine, self._wishes, self._device = machine, wishes, machine.device
        self.slab_bytes = state.page.nbytes or _SLAB_WITHOUT_PAGES
        self.experts = all_experts(program.banks)
        self.expert_bytes = program.expert_bytes

        wish = wishes.expert_cache
        if isinstance(wish, float):
            wish = round(wish * self.expert_bytes)
        self.cache_wish = None if wish is None else min(wish, self.expert_bytes)

        room = max(0, machine.free_ram - RAM_RESERVE)
        room = min(room, wishes.ram or room)
        self._pinned_weights = self._lookup_tables(room)
        self._pinned_weight_bytes = sum(weight.nbytes for weight in self._pinned_weights)
        self.pinnable_expert_bytes = min(self.expert_bytes, room - self._pinned_weight_bytes)

    def slabs(self, nbytes: int) -> int:
        return -(-nbytes // self.slab_bytes)

    def lowest_slots(self, handoff: Handoff) -> Pools:
        """The slots that nothing may borrow."""
        if handoff is Handoff.NONE:
            return {} if self._device.is_host else self.experts
        return one_layer(self._program.banks) if self._wishes.reproducible else {}

    def measure(self, budget: int, handoff: Handoff, chunk: int, context: int) -> Footprint:
        program, state, device = self._program, self._state, self._device
        sequences, streams = self._wishes.parallel, handoff is not Handoff.NONE
        window = with_doorbells(program) if handoff is Handoff.DOORBELLS else program
        prompt = replace(program, rows=chunk) if chunk > WINDOW_ROWS else None
        prompt_bytes = 0
        if prompt:
            prompt_bytes = self._scratch(prompt) + (2 * staging_bytes(program) if streams else 0)

        weights = tuple(w for w in program.weights if w not in self._pinned_weights)
        pinned_experts = self.pinnable_expert_bytes if streams else 0
        pinned = pinned_experts + self._pinned_weight_bytes
        nbytes = {
            "driver": device.overhead + round(pinned * device.pinning_overhead),
            "weights": sum(aligned(weight.nbytes) for weight in weights),
            "scratch": self._scratch(window),
            "tables": program.expert_table_bytes + table_bytes(context),
        }
        if device.is_host and self._wishes.ram:
            nbytes["experts"] = self.expert_bytes  # with no budget, the page cache does its best
        # Each sequence's last page may be part empty.
        pages = pages_for(context) + sequences - 1 if state.page.nbytes else 0
        lowest = self.lowest_slots(handoff)
        plan = StagePlan(
            device=device.label,
            layers=self._layers,
            budget=budget,
            bytes=nbytes,
            context=context,
            sequences=sequences,
            chunk=chunk,
            handoff=handoff,
            reproducible=self._wishes.reproducible,
            window=window,
            prompt=prompt,
            state=state,
            weights=weights,
            pinned_weights=self._pinned_weights,
            pinned_expert_bytes=pinned_experts,
            slab_bytes=self.slab_bytes,
            state_slabs=pages + self.slabs(sequences * state.recurrent.nbytes),
            prompt_bytes=prompt_bytes,
            slots=lay_out_slots(lowest, {}, pool_bytes(lowest)),
        )
        working = self.slabs(plan.slots.nbytes) + self.slabs(prompt_bytes) + plan.state_slabs
        return Footprint(plan, working, self.slabs(self.cache_wish or 0) if streams else 0)

    def _scratch(self, program: Program) -> int:
        """Its tensors, then its workspace."""
        return lay_out(program).nbytes + aligned(self._machine.workspace(program))

    def _lookup_tables(self, room: int) -> tuple[Weight, ...]:
        """A table that is only looked up stays in RAM, if it fits and the device reads it there."""
        if not self._device.maps_pinned or self._device.is_host:
            return ()
        computed = self._program.computed_weights
        tables = tuple(weight for weight in self._program.weights if weight not in computed)
        return tables if sum(weight.nbytes for weight in tables) <= room else ()
