"""Plans and opens a model's stages again, with other budgets for their cards."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from ..engine.belongings import Belongings, Host
from ..engine.head_stage import HeadStage
from ..engine.stage import Stage
from ..errors import DeviceError, MemoryBudgetError, UnavailableError
from ..host import available_memory
from ..host.sizes import format_size
from ..placement.computer import Candidate, Computer
from ..placement.model_planner import ModelPlanner
from ..placement.plan import Plan, StagePlan
from .hardware import Opened

Budgets = Mapping[int, int]
"""By the index of a stage."""

_TRIES = 5
_SHARE_OF_WHAT_IS_LEFT = 0.9


@dataclass
class Resizer:
    planner: ModelPlanner
    computer: Computer
    used: Sequence[Opened]
    belongings: Sequence[Belongings]
    host_for: Callable[[StagePlan], Host]
    first: Plan
    """Its context is kept wherever it fits, since clients have been told it."""
    head: HeadStage | None = None
    opening: Opened = field(init=False)
    """The device that `open` came to last."""
    _free_ram: dict[int, int] = field(default_factory=dict)

    def cards(self, label: str | None = None) -> list[int]:
        infos = enumerate(each.device.info for each in self.used)
        return [n for n, info in infos if not info.is_host and label in (None, info.label)]

    def most(self, now: Plan, index: int) -> int:
        """What that stage could have at this moment."""
        device = self.used[index].device
        if (free := device.status().free_memory) is None:
            return device.info.free_memory
        return free + now.stages[index].held_bytes

    def plan(self, now: Plan, budgets: Budgets, least_context: int) -> Plan:
        """Every stage keeps its layers, and every slot stays."""
        candidates = [self._candidate(now, index, budgets) for index in range(len(now.stages))]
        split = [len(stage.layers) for stage in now.stages]

        def planned(context: int | None) -> Plan:
            wishing = [replace(c, wishes=replace(c.wishes, context=context)) for c in candidates]
            computer = replace(self.computer, candidates=wishing, uses_all=True, split=split)
            return replace(self.planner.plan(computer)[0], unused=now.unused)

        chosen = planned(candidates[0].wishes.context)
        if chosen.context < self.first.context and least_context <= self.first.context:
            with suppress(MemoryBudgetError):
                return planned(self.first.context)
        if chosen.context < least_context:
            try:
                return planned(least_context)
            except MemoryBudgetError as error:
                raise MemoryBudgetError(
                    f"An open request has {least_context} tokens, which would not fit."
                    " Wait for it to end, or give more."
                ) from error
        return chosen

    def open(self, plan: Plan) -> list[Stage]:
        if self.head:
            self.head.close()
        for stage, belongings in zip(plan.stages, self.belongings, strict=True):
            belongings.keep_only_for(stage)
        stages = []
        with ExitStack() as unless_all_open:
            for each, opened, kept in zip(plan.stages, self.used, self.belongings, strict=True):
                self.opening = opened
                host = self.host_for(each)
                if self.head and each.draft_head:  # first, since experts may use up the pinning
                    self.head.open(each, opened.device, host, kept)
                    unless_all_open.callback(self.head.close)
                stages.append(Stage(each, opened.device, host, kept))
                unless_all_open.callback(stages[-1].close)
            unless_all_open.pop_all()
        return stages

    def open_or_less(self, wanted: Plan, before: Plan) -> tuple[Plan, list[Stage], str | None]:
        """Another program may be quicker to the memory. Also says why `wanted` did not open."""
        plan, refusals = wanted, list[str]()
        while len(refusals) < _TRIES:
            try:
                if len(refusals) > 1:
                    context = min(wanted.context, before.context)
                    plan = self.plan(before, self._left_to_us(before), context)
                return plan, self.open(plan), next(iter(refusals), None)
            except (MemoryBudgetError, UnavailableError) as error:
                plan = before
                refusals.append(str(error))
        raise DeviceError(f"The memory was lost during a resize. {refusals[-1]}")

    def _left_to_us(self, before: Plan) -> Budgets:
        """While the stages are closed."""
        budgets = {}
        for index in self.cards():
            stage, free = before.stages[index], self.used[index].device.status().free_memory
            if free is not None:
                held = stage.bytes["driver"] + stage.bytes["weights"]
                budgets[index] = min(stage.budget, held + int(_SHARE_OF_WHAT_IS_LEFT * free))
        return budgets

    def _candidate(self, now: Plan, index: int, budgets: Budgets) -> Candidate:
        candidate, stage = self.used[index].candidate, now.stages[index]
        wishes = replace(candidate.wishes, parallel=now.sequences)
        if wishes.reproducible:  # the bits depend on where chunks end
            wishes = replace(wishes, chunk=stage.chunk)
        if candidate.machine.device.is_host:
            return replace(candidate, wishes=wishes)
        budget = budgets.get(index, stage.budget)
        if budget > stage.budget and budget > (most := self.most(now, index)):
            raise MemoryBudgetError(
                f"{stage.device} can give only {format_size(most)}."
                " Ask for less, or close other programs."
            )
        info = replace(candidate.machine.device, free_memory=max(budget, self.most(now, index)))
        if not stage.ranks_experts:  # if they leave the card, they get what RAM is free by now
            self._free_ram[index] = min(candidate.machine.free_ram, available_memory())
        free_ram = self._free_ram.get(index, candidate.machine.free_ram)
        machine = replace(candidate.machine, device=info, free_ram=free_ram)
        return Candidate(machine, candidate.speeds, replace(wishes, vram=budget))
