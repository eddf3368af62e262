"""How the stages on one PC divide its free RAM, and --ram."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from ..nn import Model
from ..tensor import aligned
from .budget import may_move_pages_to_ram
from .computer import Computer
from .demands import Demands
from .fitting import PROCESS_BYTES, TIER_SHARE, ShortfallError
from .footprint import RAM_RESERVE, USEFUL_CONTEXT
from .planner import plan_stage
from .speed import costs_on
from .split import Part

_PROMPT_ROOM = 1 << 30
"""With this much beside all its experts, a stage is sure to keep them on the card."""


class RamShares:
    def __init__(
        self, model: Model, demands: Demands, computer: Computer, parts: Sequence[Part]
    ) -> None:
        self._model, self._demands, self._computer, self._parts = model, demands, computer, parts
        self._on_cards = [part for part in parts if not part.candidate.machine.device.is_host]

    def of_the_free(self, part: Part) -> int:
        free = part.candidate.machine.free_ram
        return min(free, RAM_RESERVE + int(self._share(part) * max(0, free - RAM_RESERVE)))

    def of_the_budget(self, part: Part) -> int | None:
        if not (self._on_cards and self._budget):
            return part.candidate.wishes.ram
        if part not in self._on_cards:
            return self._for_the_cpu[part]
        left = self._budget - sum(self._for_the_cpu.values())
        needed = sum(self._needs[each] for each in self._on_cards)
        return max(1, left * self._needs[part] // max(1, needed))

    @cached_property
    def _needs(self) -> dict[Part, int]:
        """A plan of one stage, or of remote ones, never asks."""
        return {
            part: _ram_needed(part, self._computer, self._demands, self._model)
            for part in self._parts
        }

    @property
    def _budget(self) -> int:
        """As a card knows it, since the CPU's wish may be a lower one of its own."""
        return self._on_cards[0].candidate.wishes.ram or 0

    @cached_property
    def _for_the_cpu(self) -> dict[Part, int]:
        """It is served first, since a card can do with less."""
        return {
            part: min(
                part.candidate.wishes.ram or self._budget,
                max(self._least_useful(part), int(self._share(part) * self._budget)),
            )
            for part in self._needs
            if part not in self._on_cards
        }

    def _share(self, part: Part) -> float:
        return self._needs[part] / max(1, sum(self._needs.values()))

    def _least_useful(self, part: Part) -> int:
        """What a stage on the CPU cannot do without, and up to half of the rest for a context."""
        wishes, least = part.candidate.wishes, 1
        nothing = replace(wishes, ram=least, table_in_ram=False)
        try:
            plan_stage(self._model, part.layers, part.candidate.machine, nothing)
        except ShortfallError as error:
            least += error.nbytes
        least += int(wishes.table_in_ram * self._demands.lookups[part.at])
        context = USEFUL_CONTEXT * self._demands.state_per_token[part.at] / (1 - TIER_SHARE)
        more = PROCESS_BYTES + (0 if wishes.context else int(context))
        return least + min(more, max(0, self._budget - least) // 2)


def _ram_needed(part: Part, computer: Computer, demands: Demands, model: Model) -> int:
    """Stages share the RAM in this proportion."""
    candidate, at = part.candidate, part.at
    wishes, is_host = candidate.wishes, candidate.machine.device.is_host
    state = (wishes.context or model.context) * demands.state_per_token[at]
    costs = costs_on(candidate, computer, demands, model.context)
    pages_in_ram, spare = bool(costs.pages_in_ram[at]), costs.fits[at] - demands.experts[at]
    if may_move_pages_to_ram(candidate.machine, wishes) and not pages_in_ram:
        spare -= state
    is_resident = not is_host and wishes.expert_cache is None and spare > _PROMPT_ROOM
    nbytes = demands.embedding[at] + wishes.table_in_ram * demands.lookups[at]
    nbytes += (not is_resident) * demands.experts[at] + is_host * demands.weights[at]
    return aligned(int(nbytes + (is_host or pages_in_ram) * state))
