"""Decides where everything goes on one device. Every size comes from the traced Program."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..errors import EskerError, MemoryBudgetError, UnavailableError
from ..experts.slots import all_experts, lay_out_slots, one_layer, pool_bytes
from ..host.sizes import format_size
from ..nn import Model
from ..nn.model import trace_layers
from ..state.layout import StateLayout
from ..state.sequences import pages_for, table_bytes
from ..tensor import PAGE_TOKENS, WINDOW_ROWS, Program, Weight, aligned, ops
from ..tensor.doorbell import with_doorbells
from ..tensor.fused import fuse
from ..tensor.program import lay_out
from .plan import Handoff, Machine, StagePlan, Wishes

VRAM_RESERVE = 512 << 20
RAM_RESERVE = 2 << 30
"""What is left for other programs when the user names no budget."""

USEFUL_CONTEXT = 8192
"""With no wish, the context shrinks this far to keep every expert on the device."""

LEAST_CONTEXT = 256
_SLAB_WITHOUT_PAGES = 1 << 20


def plan_stage(model: Model, layers: range, machine: Machine, wishes: Wishes) -> StagePlan:
    if wishes.context and wishes.context > model.context:
        raise EskerError(
            f"The model was trained for {model.context} tokens. Set --context to that or less."
        )
    program, state = trace_layers(model, layers)
    program = fuse(program, machine.supports)
    if lacking := next((op for op in program.ops if not machine.supports(op)), None):
        raise UnavailableError(
            f"{machine.device.label} cannot run this model's {lacking}. Try another --backend."
        )
    return _Planner(model.context, layers, program, state, machine, wishes).best()


def scratch_bytes(program: Program, machine: Machine) -> int:
    """Its tensors, then its workspace."""
    return lay_out(program).nbytes + aligned(machine.workspace(program))


def staging_bytes(program: Program) -> int:
    """Room for one layer's absent experts. A streamed prompt has two, after its scratch."""
    return max(bank.count * bank.record_bytes for bank in program.banks)


@dataclass(frozen=True)
class _Need:
    """A candidate with no optional slots yet, and the slabs that it cannot do without."""

    plan: StagePlan
    slabs: int

    @property
    def spare(self) -> int:
        return self.plan.budget - sum(self.plan.bytes.values()) - self.slabs * self.plan.slab_bytes


class _Planner:
    def __init__(
        self,
        trained_context: int,
        layers: range,
        program: Program,
        state: StateLayout,
        machine: Machine,
        wishes: Wishes,
    ) -> None:
        self.layers, self.program, self.state = layers, program, state
        self.machine, self.wishes, self.device = machine, wishes, machine.device
        self.longest = wishes.context or trained_context
        self.slab_bytes = state.page.nbytes or _SLAB_WITHOUT_PAGES
        self.experts = all_experts(program.banks)
        self.expert_bytes = pool_bytes(self.experts)
        self.cache_wish = wishes.expert_cache
        if isinstance(self.cache_wish, float):
            self.cache_wish = round(self.cache_wish * self.expert_bytes)
        self.budget = self._budget()

    def best(self) -> StagePlan:
        """The first candidate that fits: all experts resident if possible, then long chunks."""
        need = None
        for handoff, chunk, least_context in self._candidates():
            need = self._need(handoff, chunk, least_context)
            if need.spare >= 0:
                return self._fill(self._with_longest_context(need))
        assert need
        raise self._too_small(need)

    def _budget(self) -> int:
        if self.device.is_host:
            return self.wishes.ram or self.machine.free_ram
        free = self.device.free_memory
        if self.wishes.vram is not None and self.wishes.vram > free:
            raise MemoryBudgetError(
                f"{self.device.label} has only {format_size(free)} free."
                " Lower --vram, or close other programs."
            )
        return max(0, free - VRAM_RESERVE) if self.wishes.vram is None else self.wishes.vram

    def _candidates(self) -> Iterator[tuple[Handoff, int, int]]:
        chunks = [self.wishes.chunk or self.device.prompt_rows]
        while chunks[-1] > WINDOW_ROWS and not self.wishes.chunk:
            chunks.append(chunks[-1] // 2)
        least = self.wishes.context or min(self.longest, LEAST_CONTEXT)
        useful = self.wishes.context or min(self.longest, USEFUL_CONTEXT)
        wants_all = self.cache_wish is not None and self.cache_wish >= self.expert_bytes
        if self.device.is_host or wants_all or not self.experts:
            yield from ((Handoff.NONE, chunk, least) for chunk in chunks)
            return
        if self.cache_wish is None:
            yield from ((Handoff.NONE, chunk, useful) for chunk in chunks[:4])
        handoff = self._handoff()
        for chunk in chunks:
            yield handoff, chunk, max(least, min(chunk, useful))

    def _pinned_expert_bytes(self) -> int:
        room = self.machine.free_ram - RAM_RESERVE
        return max(0, min(self.expert_bytes, room, self.wishes.ram or room))

    def _handoff(self) -> Handoff:
        if self.wishes.handoff == "segments":
            return Handoff.SEGMENTS
        works = all(map(self.machine.supports, with_doorbells(self.program).ops))
        if self.wishes.handoff == "doorbells" and not works:
            raise UnavailableError(
                f"A running kernel on {self.device.label} does not see what the host writes."
                " Use --handoff segments."
            )
        # A kernel cannot pull a pageable expert, nor wait for the disk under a watchdog.
        some_pageable = self._pinned_expert_bytes() < self.expert_bytes
        unsafe = some_pageable and (self.device.watchdog or self.wishes.reproducible)
        return Handoff.DOORBELLS if works and not unsafe else Handoff.SEGMENTS

    def _slabs(self, nbytes: int) -> int:
        return -(-nbytes // self.slab_bytes)

    def _lowest_slots(self, handoff: Handoff) -> dict[int, int]:
        """The slots that nothing may borrow."""
        if handoff is Handoff.NONE:
            return {} if self.device.is_host else dict(self.experts)
        return dict(one_layer(self.program.banks)) if self.wishes.reproducible else {}

    def _split_weights(self) -> tuple[tuple[Weight, ...], tuple[Weight, ...]]:
        """A table that is only looked up stays in RAM, if the device can read it there."""
        if not self.device.maps_pinned or self.device.is_host:
            return tuple(self.program.weights), ()
        computed = self.program.only(lambda op: not isinstance(op, ops.Embed)).weights
        return tuple(computed), tuple(w for w in self.program.weights if w not in computed)

    def _need(self, handoff: Handoff, chunk: int, context: int) -> _Need:
        program, sequences = self.program, self.wishes.parallel
        streams = handoff is not Handoff.NONE
        window = with_doorbells(program) if handoff is Handoff.DOORBELLS else program
        chunk = min(chunk, aligned(self.longest, PAGE_TOKENS))
        prompt = replace(program, rows=chunk) if chunk > WINDOW_ROWS else None
        prompt_bytes = 0
        if prompt:
            prompt_bytes = scratch_bytes(prompt, self.machine)
            prompt_bytes += 2 * staging_bytes(program) if streams else 0

        weights, pinned_weights = self._split_weights()
        pinned_experts = self._pinned_expert_bytes() if streams else 0
        pinned = pinned_experts + sum(weight.nbytes for weight in pinned_weights)
        # Each sequence's last page may be part empty.
        pages = pages_for(context) + sequences - 1 if self.state.page.nbytes else 0
        state_slabs = pages + self._slabs(sequences * self.state.recurrent.nbytes)
        nbytes = {
            "driver": self.device.overhead + round(pinned * self.device.pinning_overhead),
            "weights": sum(aligned(weight.nbytes) for weight in weights),
            "scratch": scratch_bytes(window, self.machine),
            "tables": aligned(3 * 8 * sum(self.experts.values())) + table_bytes(self.longest),
        }
        if self.device.is_host and self.wishes.ram:
            nbytes["experts"] = self.expert_bytes  # with no budget, the page cache does its best
        lowest = self._lowest_slots(handoff)
        plan = StagePlan(
            device=self.device.label,
            layers=self.layers,
            budget=self.budget,
            bytes=nbytes,
            context=context,
            sequences=sequences,
            chunk=chunk,
            handoff=handoff,
            reproducible=self.wishes.reproducible,
            window=window,
            prompt=prompt,
            state=self.state,
            weights=weights,
            pinned_weights=pinned_weights,
            pinned_expert_bytes=pinned_experts,
            slab_bytes=self.slab_bytes,
            state_slabs=state_slabs,
            prompt_bytes=prompt_bytes,
            slots=lay_out_slots(lowest, {}, pool_bytes(lowest)),
        )
        return _Need(plan, self._slabs(plan.slots.nbytes) + self._slabs(prompt_bytes) + state_slabs)

    def _with_longest_context(self, need: _Need) -> _Need:
        """Pages are leased only as they fill, but a full context must leave the cache something."""
        plan = need.plan
        share = 1 if plan.handoff is Handoff.NONE else 2
        pages = need.spare // self.slab_bytes // share if self.state.page.nbytes else self.longest
        context = min(self.longest, plan.context + pages * PAGE_TOKENS)
        return self._need(plan.handoff, plan.chunk, context)

    def _fill(self, need: _Need) -> StagePlan:
        """Gives the cache what is spare, and all that pages and prompts may borrow from it."""
        plan, slabs = need.plan, need.slabs
        if plan.handoff is not Handoff.NONE:
            wanted = self.expert_bytes
            if self.cache_wish is not None:
                wanted = max(plan.slots.nbytes, int(self.cache_wish))
            extra = self._slabs(wanted) - self._slabs(plan.slots.nbytes)
            slabs += min(extra, need.spare // self.slab_bytes)
            room = slabs * self.slab_bytes
            if self.cache_wish is not None and wanted > room:
                raise MemoryBudgetError(
                    f"An expert cache of {format_size(wanted)} does not fit: there is room for"
                    f" {format_size(room)}. Lower --expert-cache, or raise --vram."
                )
            lowest = self._lowest_slots(plan.handoff)
            plan = replace(plan, slots=lay_out_slots(self.experts, lowest, min(wanted, room)))
        return replace(plan, bytes={**plan.bytes, "slabs": slabs * self.slab_bytes})

    def _too_small(self, need: _Need) -> MemoryBudgetError:
        flag = "--ram" if self.device.is_host else "--vram"
        given = self.wishes.ram if self.device.is_host else self.wishes.vram
        remedies = [f"raise {flag}" if given is not None else "free some memory"]
        lowerable = {"context": "--context", "chunk": "--chunk", "expert_cache": "--expert-cache"}
        remedies += [f"lower {flag}" for name, flag in lowerable.items() if vars(self.wishes)[name]]
        needed = aligned(self.budget - need.spare, 1 << 20)
        return MemoryBudgetError(
            f"{format_size(self.budget)} on {self.device.label} is too little: this needs at least"
            f" {needed >> 20}MiB. {', or '.join(remedies).capitalize()}."
        )
