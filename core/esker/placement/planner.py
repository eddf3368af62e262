"""Decides where everything goes on one device."""

from collections.abc import Iterator
from dataclasses import replace

from ..errors import EskerError, MemoryBudgetError, UnavailableError
from ..experts.slots import lay_out_slots
from ..host.sizes import format_size
from ..nn import Model
from ..nn.model import trace_layers
from ..state.sequences import PAGE_ENTRY_BYTES
from ..tensor import PAGE_TOKENS, WINDOW_ROWS, Program, aligned
from ..tensor.doorbell import with_doorbells
from ..tensor.fused import fuse
from .footprint import Footprint, Sizer
from .plan import Handoff, Machine, StagePlan, Wishes

VRAM_RESERVE = 512 << 20
"""What is left for other programs when the user names no budget."""

USEFUL_CONTEXT = 8192
"""With no wish, the context shrinks this far to keep every expert on the device."""

LEAST_CONTEXT = 256
_RESIDENT_CHUNKS = 4
"""With no wish, this many chunk sizes are tried to keep every expert on the device."""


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
    sizer = Sizer(layers, program, state, machine, wishes)
    return _Planner(wishes.context or model.context, program, sizer, machine, wishes).best()


class _Planner:
    def __init__(
        self, longest: int, program: Program, sizer: Sizer, machine: Machine, wishes: Wishes
    ) -> None:
        self.longest, self.program, self.sizer = longest, program, sizer
        self.machine, self.wishes, self.device = machine, wishes, machine.device
        self.budget = self._budget()

    def best(self) -> StagePlan:
        """The first candidate that fits: all experts resident if possible, then long chunks."""
        needs = []
        for handoff, chunk, least_context in self._candidates():
            footprint = self.sizer.measure(self.budget, handoff, chunk, least_context)
            if footprint.spare >= 0:
                return self._fill(self._with_longest_context(footprint))
            needs.append(footprint.nbytes)
        raise self._too_small(min(needs))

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
        """The hand-off, the chunk and the least context of each."""
        wishes, sizer = self.wishes, self.sizer
        chunks = [min(wishes.chunk or self.device.prompt_rows, aligned(self.longest, PAGE_TOKENS))]
        while chunks[-1] > WINDOW_ROWS and not wishes.chunk:
            chunks.append(1 << (chunks[-1] - 1).bit_length() - 1)  # the next lower power of two

        def context(least: int) -> int:
            return wishes.context or min(self.longest, least)

        handoff = Handoff.NONE
        if not self.device.is_host and sizer.experts and sizer.cache_wish != sizer.expert_bytes:
            if sizer.cache_wish is None:
                for chunk in chunks[:_RESIDENT_CHUNKS]:
                    yield Handoff.NONE, chunk, context(USEFUL_CONTEXT)
            handoff = self._handoff()
        for chunk in chunks:  # a chunk is no use beyond the context
            yield handoff, chunk, context(max(LEAST_CONTEXT, min(chunk, USEFUL_CONTEXT)))

    def _handoff(self) -> Handoff:
        if self.wishes.handoff == "segments":
            return Handoff.SEGMENTS
        obstacle = self._obstacle_to_doorbells()
        if obstacle and self.wishes.handoff == "doorbells":
            raise UnavailableError(f"{obstacle}. Use --handoff segments.")
        return Handoff.SEGMENTS if obstacle else Handoff.DOORBELLS

    def _obstacle_to_doorbells(self) -> str | None:
        label = self.device.label
        if not all(map(self.machine.supports, with_doorbells(self.program).ops)):
            return f"A running kernel on {label} does not see what the host writes"
        if self.sizer.pinnable_expert_bytes == self.sizer.expert_bytes:
            return None
        if self.device.watchdog:
            return f"Not every expert can be pinned, and {label} may not wait for the disk"
        if self.wishes.reproducible:
            return "Not every expert can be pinned, and a kernel can pull only those that are"
        return None

    def _with_longest_context(self, footprint: Footprint) -> Footprint:
        """Pages are leased only as they fill, but a full context must leave the cache something."""
        plan = footprint.plan
        share = 1 if plan.handoff is Handoff.NONE else 2
        borrowable = (footprint.slabs - footprint.working_slabs) * plan.slab_bytes
        pages = min(
            (footprint.spare + borrowable) // share // (plan.state.page.nbytes + PAGE_ENTRY_BYTES),
            footprint.spare // PAGE_ENTRY_BYTES,
        )
        context = min(self.longest, plan.context + pages * PAGE_TOKENS)
        return self.sizer.measure(self.budget, plan.handoff, plan.chunk, context)

    def _fill(self, footprint: Footprint) -> StagePlan:
        """Gives the cache what is spare, and all that pages and prompts may borrow from it."""
        sizer, plan, slabs = self.sizer, footprint.plan, footprint.slabs
        if plan.handoff is not Handoff.NONE:
            wish = sizer.expert_bytes if sizer.cache_wish is None else sizer.cache_wish
            wanted = max(wish, plan.slots.nbytes)
            unshared = footprint.working_slabs + sizer.slabs(wanted - plan.slots.nbytes)
            slabs = max(slabs, min(unshared, slabs + footprint.spare // plan.slab_bytes))
            room = min(wanted, slabs * plan.slab_bytes)
            slots = lay_out_slots(sizer.experts, sizer.lowest_slots(plan.handoff), room)
            plan = replace(plan, slots=slots)
        return replace(plan, bytes={**plan.bytes, "slabs": slabs * plan.slab_bytes})

    def _too_small(self, needed: int) -> MemoryBudgetError:
        needed = aligned(needed, 1 << 20)
        flag, free = "--vram", self.device.free_memory
        if self.device.is_host:
            flag, free = "--ram", self.machine.free_ram
        remedies = (
            [f"Raise {flag}"] if needed <= free else ["Free some memory", "use a smaller file"]
        )
        remedies += [
            f"lower --{name.replace('_', '-')}"
            for name in ("context", "chunk", "expert_cache")
            if getattr(self.wishes, name)
        ]
        return MemoryBudgetError(
            f"{format_size(self.budget)} on {self.device.label} is too little: this needs at least"
            f" {needed >> 20}MiB. {', or '.join(remedies)}."
        )
