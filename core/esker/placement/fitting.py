"""Fits a stage into its budget: the hand-off, the chunk, the context, and then the cache."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ..errors import MemoryBudgetError, UnavailableError
from ..experts.slots import lay_out_slots
from ..experts.tier import TierSize
from ..host.sizes import format_size
from ..state.sequences import PAGE_ENTRY_BYTES
from ..tensor import PAGE_TOKENS, WINDOW_ROWS, Program, aligned
from ..tensor.doorbell import DoorbellOp, with_doorbells
from .budget import budget_of
from .cutting import OnHost
from .fallback import usable_ops
from .footprint import USEFUL_CONTEXT, Footprint, Sizer
from .plan import Handoff, Machine, PromptPlan, StagePlan, Wishes
from .prompts import halvings, prompt_rows

LEAST_CONTEXT = 256
_RESIDENT_CHUNKS = 4
"""With no wish, this many chunk sizes are tried to keep every expert on the device."""
_TURN_ROWS = 2048
"""Most turns of a conversation add fewer tokens."""

PROCESS_BYTES = 256 << 20
"""Python, the tokenizer and the readers, which a tier on the CPU must leave room for."""
TIER_SHARE = 7 / 8
"""Of what is then spare. The context gets the rest."""


class ShortfallError(MemoryBudgetError):
    def __init__(self, nbytes: int, message: str) -> None:
        super().__init__(nbytes, message)
        self.nbytes = nbytes

    def __str__(self) -> str:
        return str(self.args[1])


class Fitter:
    def __init__(self, program: Program, sizer: Sizer, machine: Machine, wishes: Wishes) -> None:
        self.longest, self.program, self.sizer = sizer.longest, program, sizer
        self.machine, self.wishes, self.device = machine, wishes, machine.device
        self.budget = budget_of(machine, wishes)

    def best(self) -> StagePlan:
        """The first candidate that fits: all experts resident if possible, then long chunks."""
        needs = []
        for handoff, chunks, least_context in self._candidates():
            sizes = prompt_rows(chunks)
            prompts = list(self.sizer.prompts(handoff, sizes[:1] + sizes[1:][-1:]))
            largest = [prompt for prompt in prompts if prompt.program.rows == chunks[-1]]
            for skipped in range(max(1, len(largest))):  # less staging beats a shorter chunk
                given = handoff, chunks[-1], prompts[skipped:], least_context
                if (footprint := self.sizer.measure(self.budget, *given)).spare >= 0:
                    return self._completed(footprint, sizes)
                needs.append(footprint.nbytes)
        raise self._too_small(min(needs))

    def _completed(self, footprint: Footprint, rows: list[int]) -> StagePlan:
        taken = self._ram_for_experts(footprint)
        plan = self._fill(self._with_longest_context(footprint.taking(taken)).taking(taken), rows)
        is_short = taken and taken["experts"] < self.sizer.expert_bytes
        return replace(plan, tier=TierSize(taken["experts"])) if is_short else plan

    def _candidates(self) -> Iterator[tuple[Handoff, range, int]]:
        """The hand-off, the chunk sizes and the least context of each."""
        wishes, sizer = self.wishes, self.sizer
        most = WINDOW_ROWS if self.device.fixed_shapes else aligned(self.longest, PAGE_TOKENS)
        chunks = halvings(min(wishes.chunk or self.device.prompt_rows, most))
        chunks = chunks[:1] if wishes.chunk else chunks

        def context(least: int) -> int:
            return wishes.context or min(self.longest, least)

        def down_to(least: int, chunk: int) -> range:
            """Other sequences' pages shrink the chunks too, which a repeatable run cannot have."""
            return range(chunk if wishes.reproducible else least, chunk + 1)

        handoff = Handoff.NONE
        if not self.device.is_host and sizer.experts and sizer.cache_wish != sizer.expert_bytes:
            if sizer.cache_wish is None and sizer.expert_bytes < self.budget:
                for chunk in chunks[:_RESIDENT_CHUNKS]:
                    least = chunks[:_RESIDENT_CHUNKS][-1]
                    yield Handoff.NONE, down_to(least, chunk), context(USEFUL_CONTEXT)
            handoff = self._handoff()
        for chunk in chunks:  # a chunk is no use beyond the context
            least_context = context(max(LEAST_CONTEXT, min(chunk, USEFUL_CONTEXT)))
            yield handoff, down_to(chunks[-1], chunk), least_context

    def _handoff(self) -> Handoff:
        if self.wishes.handoff == "segments":
            return Handoff.SEGMENTS
        obstacle = self._obstacle_to_doorbells()
        if obstacle and self.wishes.handoff == "doorbells":
            raise UnavailableError(f"{obstacle}. Use --handoff segments.")
        return Handoff.SEGMENTS if obstacle else Handoff.DOORBELLS

    def _obstacle_to_doorbells(self) -> str | None:
        label = self.device.label
        if self.machine.helper:
            return "The host carries the mail between a card and its helper"
        ops = with_doorbells(self.program).ops
        waits = [at for at, op in enumerate(ops) if isinstance(op, DoorbellOp)]
        if not all(map(usable_ops(self.machine, self.wishes), (ops[at] for at in waits))):
            return f"A running kernel on {label} does not see what the host writes"
        if any(isinstance(op, OnHost) for op in ops[waits[0] : waits[-1]]):
            return f"The CPU runs ops between the experts of {label}"
        if self.sizer.pinnable_expert_bytes == self.sizer.expert_bytes:
            return None
        if self.device.watchdog:
            return f"Not every expert can be pinned, and {label} may not wait for the disk"
        if self.wishes.reproducible:
            return "Not every expert can be pinned, and a kernel can pull only those that are"
        return None

    def _ram_for_experts(self, footprint: Footprint) -> dict[str, int]:
        """On the CPU under a budget, where only the least has been counted so far."""
        if (least := footprint.plan.bytes.get("experts")) is None:
            return {}
        if least + footprint.spare >= self.sizer.expert_bytes:
            return {"experts": self.sizer.expert_bytes}
        process = min(PROCESS_BYTES, footprint.spare // 2)
        share = 1 if self.wishes.context else TIER_SHARE
        return {"driver": process, "experts": least + int(share * (footprint.spare - process))}

    def _with_longest_context(self, footprint: Footprint) -> Footprint:
        """Pages are leased only as they fill, but a full context must leave the cache something."""
        plan = footprint.plan
        share = 1 if plan.handoff is Handoff.NONE else 2
        borrowable = (footprint.slabs - footprint.full_slabs) * plan.slab_bytes
        pinned = plan.state.page.nbytes - self.sizer.page_bytes
        entry_bytes = PAGE_ENTRY_BYTES + math.ceil(pinned * self.device.pinning_overhead)
        pages = min(
            (footprint.spare + borrowable) // share // (self.sizer.page_bytes + entry_bytes),
            footprint.spare // entry_bytes,
        )
        context = min(self.longest, plan.context + pages * PAGE_TOKENS)
        return self.sizer.measure(self.budget, plan.handoff, plan.chunk, plan.prompts, context)

    def _fill(self, footprint: Footprint, rows: list[int]) -> StagePlan:
        """Gives the cache what is spare, and all that pages and prompts may borrow from it."""
        sizer, plan = self.sizer, footprint.plan
        lowest = wanted = plan.slots.nbytes
        if plan.handoff is not Handoff.NONE:
            wish = sizer.expert_bytes if sizer.cache_wish is None else sizer.cache_wish
            wanted = max(lowest, wish)
        sizes = [sizer.slabs(prompt.nbytes) for prompt in plan.prompts] or [0]
        unshared = sizer.slabs(lowest) + sizer.slabs(wanted - lowest) + sizes[0] + plan.state_slabs
        affordable = footprint.slabs + footprint.spare // plan.slab_bytes
        slabs = max(footprint.slabs, min(unshared, affordable))
        room = min(wanted, slabs * plan.slab_bytes)

        under_state = slabs - plan.state_slabs
        first = max(sizer.slabs(lowest), under_state - sizes[0])
        prompts = []
        for prompt in sizer.prompts(plan.handoff, rows):
            if prompt.nbytes > plan.prompts[0].nbytes:
                continue
            prompts.append(prompt)
            if first + sizer.slabs(prompt.nbytes) <= under_state:
                break
        return replace(
            plan,
            bytes={**plan.bytes, "slabs": slabs * plan.slab_bytes},
            slots=lay_out_slots(sizer.experts, sizer.lowest_slots(plan.handoff), room),
            prompts=tuple(prompts),
            turn_prompt=self._turn_prompt(plan.handoff, rows, prompts),
            first_prompt_slab=first,
        )

    def _turn_prompt(
        self, handoff: Handoff, rows: list[int], prompts: list[PromptPlan]
    ) -> PromptPlan | None:
        is_needed = _TURN_ROWS in rows and all(p.program.rows > _TURN_ROWS for p in prompts)
        if handoff is Handoff.NONE or not is_needed:
            return None
        *_, small = self.sizer.prompts(handoff, [_TURN_ROWS])
        return small

    def _too_small(self, needed: int) -> MemoryBudgetError:
        lacking = needed - self.budget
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
        return ShortfallError(
            lacking,
            f"{format_size(self.budget)} on {self.device.label} is too little: this needs at least"
            f" {needed >> 20}MiB. {', or '.join(remedies)}.",
        )
