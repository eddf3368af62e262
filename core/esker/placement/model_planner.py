"""Plans a whole model: which layers go where, each stage's memory, and the speed to expect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import MemoryBudgetError
from ..host.sizes import format_size
from ..nn import Model
from .budget import budget_of
from .computer import Candidate, Computer
from .demands import demands_of
from .fitting import ShortfallError
from .plan import Plan, Prediction, StagePlan
from .planner import plan_stage
from .ram_shares import RamShares
from .speed import LONG_PROMPT, Costs, costs_on
from .split import Part, best_split, given_split

NO_ROOM = "its memory is too little for a layer"

_EVENNESS_SECONDS = 1e-3
"""Between splits that are as fast, the more even leaves every stage room for a context."""
_TRIES = 8
"""Splits are weighed by estimates, so a stage may turn out not to fit."""

Bytes = Mapping[Candidate, float]


@dataclass(frozen=True)
class Choice:
    parts: Sequence[Part]
    prediction: Prediction


class ModelPlanner:
    def __init__(self, model: Model) -> None:
        self._model, self.demands = model, demands_of(model)

    def plan(self, computer: Computer) -> tuple[Plan, Sequence[Candidate]]:
        """Also says whose each stage is."""
        unforeseen: dict[Candidate, float] = {}
        for tries_left in reversed(range(_TRIES)):
            choice = self.choose(computer, unforeseen)
            stages: list[StagePlan] = []
            ram = RamShares(self._model, self.demands, computer, choice.parts)
            try:
                stages.extend(self._stage(part, choice.parts, ram) for part in choice.parts)
                break
            except ShortfallError as error:
                if len(computer.candidates) == 1 or computer.split or not tries_left:
                    raise
                part = choice.parts[len(stages)]
                expected_spare = self._costs(computer)[part.candidate].fits[part.at]
                unforeseen[part.candidate] = expected_spare + error.nbytes
        plan = Plan(tuple(stages), choice.prediction, self._unused(computer, choice))
        return plan, [part.candidate for part in choice.parts]

    def choose(self, computer: Computer, unforeseen: Bytes | None = None) -> Choice:
        """By estimates alone, which takes milliseconds. `unforeseen` corrects those of memory."""
        costs, layers = self._costs(computer), len(self._model.blocks)
        more = {each: -nbytes for each, nbytes in (unforeseen or {}).items()}
        parts: list[Part] | None
        if computer.split:
            parts = given_split(computer, layers)
        elif len(computer.candidates) == 1:
            parts = [Part(computer.candidates[0], range(layers))]
        elif not (parts := self._best(computer, costs, more)):
            raise self._too_small(computer, costs, more)

        def each(figure: str) -> list[float]:
            return [float(getattr(costs[part.candidate], figure)[part.at]) for part in parts]

        routed = [self.demands.routed[part.at] for part in parts]
        missed = float(np.dot(each("miss_rate"), routed) / max(1, sum(routed)))
        prefill, decode = LONG_PROMPT / sum(each("long_prompt")), 1 / sum(each("decode"))
        return Choice(parts, Prediction(prefill, decode, sum(each("turn")), 1 - missed))

    def _costs(self, computer: Computer) -> dict[Candidate, Costs]:
        context = self._model.context
        return {c: costs_on(c, computer, self.demands, context) for c in computer.candidates}

    def _best(
        self, computer: Computer, costs: Mapping[Candidate, Costs], more: Bytes
    ) -> list[Part] | None:
        # Ties go by this order, so that of the user's list plays no part.
        ranked = sorted(costs, key=lambda c: (-budget_of(c.machine, c.wishes), c.label))
        seconds, sizes = [], self.demands.weights + self.demands.experts
        for candidate in ranked:
            fits = (costs[candidate].fits + more.get(candidate, 0) >= 0) & (self.demands.layers > 0)
            fullness = (
                sizes**2 / sizes.max() / max(1, budget_of(candidate.machine, candidate.wishes))
            )
            turn = costs[candidate].turn + _EVENNESS_SECONDS * fullness
            seconds.append(np.where(fits, turn, np.inf))
        return best_split(replace(computer, candidates=ranked), seconds)

    def _too_small(
        self, computer: Computer, costs: Mapping[Candidate, Costs], more: Bytes
    ) -> MemoryBudgetError:
        count, layers = len(costs), len(self._model.blocks)
        if computer.uses_all and count > layers:
            return MemoryBudgetError(f"{count} devices cannot share {layers} layers. Name fewer.")
        low, high = 0, 1 << 24  # MiB
        while high - low > 1:
            middle = (low + high) // 2
            fits = self._best(computer, costs, {c: more.get(c, 0) + (middle << 20) for c in costs})
            low, high = (low, middle) if fits else (middle, high)
        labels = " and ".join(candidate.label for candidate in costs)
        return MemoryBudgetError(
            f"The memory of {labels} is too little, by about {format_size(high << 20)} on each."
            " Raise their budgets, lower --context, or use a smaller file."
        )

    def _unused(self, computer: Computer, choice: Choice) -> dict[str, str]:
        reasons, costs = {}, self._costs(computer)
        for candidate in computer.candidates:
            if all(part.candidate is not candidate for part in choice.parts):
                fits = (costs[candidate].fits.diagonal(1) >= 0).any()
                slower = "it would make the others no faster"
                reasons[candidate.label] = slower if fits else NO_ROOM
        return reasons

    def _stage(self, part: Part, parts: Sequence[Part], ram: RamShares) -> StagePlan:
        if part.candidate.remote:
            return part.candidate.remote.plan_stage(part.layers)
        machine, wishes = part.candidate.machine, part.candidate.wishes
        if len(parts) > 1:
            machine = replace(machine, free_ram=ram.of_the_free(part))
            wishes = replace(wishes, ram=ram.of_the_budget(part))
            if type(wishes.expert_cache) is int:
                whole = max(1, self.demands.experts[0, -1])
                wishes = replace(wishes, expert_cache=float(min(1, wishes.expert_cache / whole)))
        plan = plan_stage(self._model, part.layers, machine, wishes)
        if len(parts) > 1 and plan.tier:  # it cannot tell what the other stages will yet need
            return replace(plan, tier=replace(plan.tier, spared=None))
        return plan
