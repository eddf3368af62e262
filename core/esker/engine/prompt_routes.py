"""The experts that a prompt's chunk chose, gathered while the card is on later layers."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from ..device import Device, Event
from ..experts.cache import ExpertCache
from ..tensor import ExpertBank


class PromptRoutes:
    def __init__(self, device: Device, cache: ExpertCache, landing: NDArray[np.int32]) -> None:
        """`landing` is pinned: [layer, row, choice]."""
        self._device, self._resident, self._landing = device, cache.resident, landing
        self._by_row = np.empty_like(landing.swapaxes(0, 1), order="C")
        self._under_way: deque[tuple[ExpertBank, Event]] = deque()
        self.hits = 0

    def fetch(self, bank: ExpertBank, address: int) -> None:
        self._device.download(self._landing[bank.layer], address)
        self._under_way.append((bank, self._device.record()))

    def gather_arrived(self) -> None:
        while self._under_way and self._under_way[0][1].done():
            self._gather_oldest()

    def experts(self) -> NDArray[np.int32]:
        """[row, choices of all layers], once the card has finished."""
        while self._under_way:
            self._gather_oldest()
        return self._by_row.reshape(len(self._by_row), -1)

    def _gather_oldest(self) -> None:
        bank, _ = self._under_way.popleft()
        self._by_row[:, bank.layer] = experts = self._landing[bank.layer] + bank.first
        self.hits += int(np.count_nonzero(self._resident.take(experts)))
