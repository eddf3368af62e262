"""The memory that one way of running a stage takes. Every size comes from the traced Program."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from math import ceil

from ..errors import MemoryBudgetError
from ..experts.slots import Pools, all_experts, lay_out_slots, one_layer, pool_bytes, two_layers
from ..experts.tier import TierSize
from ..host.sizes import format_size
from ..state.layout import StateLayout
from ..state.sequences import most_pages, pages_for, table_bytes
from ..tensor import PAGE_TOKENS, PAGES, STATES, Program, Weight, aligned
from ..tensor.doorbell import with_doorbells
from ..tensor.program import lay_out
from .cutting import computing
from .fallback import usable_ops
from .plan import Fallback, Handoff, Machine, PromptPlan, StagePlan, Wishes
from .prompts import prompt_ladder
from .routing import biased

RAM_RESERVE = 2 << 30
"""What pinning leaves for other programs."""

USEFUL_CONTEXT = 8192
"""With no wish, the context shrinks this far to make room for experts."""

_SLAB_WITHOUT_PAGES = 1 << 20


def ram_room(machine: Machine, wish: int | None) -> int:
    """The RAM that may be pinned."""
    return max(0, min(machine.free_ram - RAM_RESERVE, wish or machine.free_ram))


@dataclass(frozen=True)
class Footprint:
    plan: StagePlan
    """With no slabs yet, and only the slots that nothing may borrow."""
    first_slabs: int
    """For those slots and the largest prompt, at the start of a sequence."""
    full_slabs: int
    """For those slots and the smallest prompt, beside a full context."""
    wished_slabs: int
    """For the cache that the user asked for. Prompts and pages may borrow from it."""

    @property
    def slabs(self) -> int:
        return max(self.first_slabs, self.full_slabs, self.wished_slabs)

    @property
    def nbytes(self) -> int:
        return sum(self.plan.bytes.values()) + self.slabs * self.plan.slab_bytes

    @property
    def spare(self) -> int:
        return self.plan.budget - self.nbytes

    def taking(self, nbytes: Mapping[str, int]) -> "Footprint":
        return replace(self, plan=replace(self.plan, bytes={**self.plan.bytes, **nbytes}))


class Sizer:
    def __init__(
        self,
        layers: range,
        program: Program,
        fallback: Fallback | None,
        state: StateLayout,
        machine: Machine,
        wishes: Wishes,
        longest: int,
        draft_head: StagePlan | None = None,
    ) -> None:
        self._draft_head = draft_head
        self._layers, self._program, self._fallback, self._state = layers, program, fallback, state
        self._machine, self._wishes, self._device = machine, wishes, machine.device
        self._scratch = cache(self._measure_scratch)
        self._biased = biased(program, wishes, usable_ops(machine, wishes), machine.device.label)
        self.experts = all_experts(program.banks)
        self.expert_bytes = program.expert_bytes

        self._host_tables = fallback.tables if fallback else frozenset()
        if wishes.kv_place == "host" and not self._device.is_host:
            self._host_tables |= {PAGES}
        self.page_bytes = 0 if PAGES in self._host_tables else state.page.nbytes
        """On the device."""
        self.slab_bytes = self.page_bytes or _SLAB_WITHOUT_PAGES

        wish = wishes.expert_cache
        if isinstance(wish, float):
            wish = round(wish * self.expert_bytes)
        self.cache_wish = None if wish is None else min(wish, self.expert_bytes)

        room = ram_room(machine, wishes.ram)
        self.longest = longest if wishes.context else self._context_in_ram(longest, room)
        self._share_out_ram(wishes.parallel or 1)

    def _share_out_ram(self, sequences: int) -> None:
        """All that depends on how many sequences there are."""
        self._sequences = sequences
        host_state = self._checked_host_state_bytes()
        room = max(0, ram_room(self._machine, self._wishes.ram) - host_state)
        on_cpu = self._fallback.program if self._fallback else Program(())
        mapped = on_cpu.expert_bytes + sum(weight.nbytes for weight in on_cpu.weights)
        self._spared = RAM_RESERVE + host_state + mapped  # the last two may count as free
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

    def prompts(self, handoff: Handoff, sizes: Sequence[int]) -> Iterator[PromptPlan]:
        return prompt_ladder(self._program, sizes, self._scratch, handoff is not Handoff.NONE)

    def for_sequences(self, count: int) -> "Sizer":
        """It shares the Programs and their measured sizes, which are what takes time."""
        other = copy(self)
        other._share_out_ram(count)
        return other

    def measure(
        self, budget: int, handoff: Handoff, chunk: int, prompts: Sequence[PromptPlan], context: int
    ) -> Footprint:
        program, state, device = self._program, self._state, self._device
        sequences, streams = self._sequences, handoff is not Handoff.NONE
        weights = tuple(w for w in program.weights if w not in self._pinned_weights)
        pinned_experts = self.pinnable_expert_bytes if streams else 0
        tier = None
        if streams and pinned_experts < self.expert_bytes:
            tier = TierSize(pinned_experts, None if self._wishes.ram else self._spared)
        pinned = self.expert_bytes if tier and tier.spared else pinned_experts
        pinned += self._pinned_weight_bytes + self._host_page_bytes(context)
        nbytes = {
            "driver": device.overhead + ceil(pinned * device.pinning_overhead),
            "weights": sum(aligned(self._machine.weight_bytes(weight)) for weight in weights),
            "scratch": self._scratch(program.rows, handoff),
            "tables": program.expert_table_bytes + table_bytes(context),
        }
        if self._machine.tower_bytes:
            nbytes["tower"] = self._machine.tower_bytes
        if self._draft_head:
            nbytes["draft_head"] = self._draft_head.budget
        if device.is_host and self._wishes.ram:
            nbytes["experts"] = pool_bytes(two_layers(program.banks))
        recurrent = 0 if STATES in self._host_tables else state.recurrent.nbytes
        recurrent_slabs = self.slabs(sequences * recurrent)
        pages = most_pages(context, sequences) if self.page_bytes else 0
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
            window=self._window(handoff),
            prompts=tuple(prompts),
            fallback=self._fallback,
            state=state,
            host_tables=self._host_tables,
            weights=weights,
            pinned_weights=self._pinned_weights,
            pinned_expert_bytes=pinned_experts,
            slab_bytes=self.slab_bytes,
            state_slabs=pages + recurrent_slabs,
            slots=lay_out_slots(lowest, {}, pool_bytes(lowest)),
            tier=tier,
            draft_head=self._draft_head,
        )
        slots = self.slabs(plan.slots.nbytes)
        sizes = [self.slabs(prompt.nbytes) for prompt in prompts] or [0]
        first = slots + sizes[0] + min(pages, pages_for(chunk)) + recurrent_slabs
        wished = self.slabs(self.cache_wish or 0) if streams else 0
        return Footprint(plan, first, slots + sizes[-1] + plan.state_slabs, wished)

    def _window(self, handoff: Handoff) -> Program:
        """A prompt takes the plain Program: it fetches every expert anyway."""
        program = self._program if handoff is Handoff.NONE else self._biased
        return with_doorbells(program) if handoff is Handoff.DOORBELLS else program

    def _measure_scratch(self, rows: int, handoff: Handoff = Handoff.NONE) -> int:
        """Its tensors, then its workspace."""
        program = replace(self._window(handoff), rows=rows)
        return lay_out(program).nbytes + aligned(self._machine.workspace(computing(program)))

    def _host_page_bytes(self, context: int) -> int:
        pages = most_pages(context, self._sequences)
        return pages * (self._state.page.nbytes - self.page_bytes)

    def _context_in_ram(self, longest: int, room: int) -> int:
        """Pages in RAM get half of what the experts leave."""
        if self._state.page.nbytes == self.page_bytes:
            return longest
        experts = self.expert_bytes + (self._fallback.program.expert_bytes if self._fallback else 0)
        pages = (room - experts) // 2 // self._state.page.nbytes
        return min(longest, max(USEFUL_CONTEXT, pages * PAGE_TOKENS))

    def _checked_host_state_bytes(self) -> int:
        recurrent = self._state.recurrent.nbytes if STATES in self._host_tables else 0
        nbytes = self._host_page_bytes(self.longest) + self._sequences * recurrent
        allowed = min(self._machine.free_ram, self._wishes.ram or self._machine.free_ram)
        if nbytes > allowed:
            raise MemoryBudgetError(
                f"A context of {self.longest} takes {format_size(nbytes)} of RAM, and there are"
                f" {format_size(allowed)}. Lower --context."
            )
        return nbytes

    def _lookup_tables(self, room: int) -> tuple[Weight, ...]:
        """A table that is only looked up stays in RAM, if it fits and the device reads it there."""
        if not self._device.maps_pinned or self._device.is_host:
            return ()
        computed = self._program.computed_weights
        tables = tuple(weight for weight in self._program.weights if weight not in computed)
        return tables if sum(weight.nbytes for weight in tables) <= room else ()
