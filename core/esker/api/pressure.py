"""`--vram auto`: when a card's budget should follow its free memory."""

import time

from ..placement.budget import VRAM_RESERVE
from ..placement.plan import Plan
from .resizing import Budgets, Resizer

LOOK_SECONDS = 2.0
CALM_SECONDS = 30.0
"""Memory must have been free for this long, so that a game between two levels keeps its own."""
_WORTH_GROWING = 1 << 30


class Pressure:
    def __init__(self, resizer: Resizer) -> None:
        self._resizer, self._clock = resizer, time.monotonic
        self._next_look = 0.0
        self._free_since: dict[int, float] = {}

    def advice(self, plan: Plan) -> Budgets:
        """Empty while all is well. It is cheap enough for every step."""
        if (now := self._clock()) < self._next_look:
            return {}
        self._next_look = now + LOOK_SECONDS
        budgets = {}
        for index in self._resizer.cards():
            stage, free = plan.stages[index], self._resizer.used[index].device.status().free_memory
            if free is None:
                continue
            most = stage.held_bytes + free - VRAM_RESERVE
            taken = sum(stage.bytes.values())
            could_use_more = stage.budget - taken < _WORTH_GROWING
            if could_use_more and most > taken + _WORTH_GROWING:
                is_due = now - self._free_since.setdefault(index, now) >= CALM_SECONDS
            else:
                self._free_since.pop(index, None)
                is_due = free < VRAM_RESERVE // 2
            if is_due:
                self._free_since.pop(index, None)
                budgets[index] = max(1, most)
        return budgets

    def back_off(self) -> None:
        self._next_look = self._clock() + CALM_SECONDS
