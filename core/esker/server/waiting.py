"""The requests that wait for a slot."""

from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

from .service import QueueFullError

Item = TypeVar("Item")
FULL_SHARES = 4
"""All clients together may fill this many shares."""


class FairQueue(Generic[Item]):
    """Clients take turns, and each one's requests keep their order."""

    def __init__(self, share: int) -> None:
        self._share = share
        self._lines: dict[Hashable, deque[Item]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    def check_room(self, client: Hashable) -> None:
        if len(self._lines.get(client, ())) >= self._share:
            whose = f"{self._share} of your requests"
        elif len(self) >= FULL_SHARES * self._share:
            whose = f"{len(self)} requests"
        else:
            return
        raise QueueFullError(f"{whose} are waiting already. Try again shortly, or raise --queue.")

    def add(self, client: Hashable, item: Item) -> None:
        self.check_room(client)
        self._lines.setdefault(client, deque()).append(item)

    def take(self) -> Item:
        client = next(iter(self._lines))
        line = self._lines.pop(client)
        item = line.popleft()
        if line:
            self._lines[client] = line
        return item

    def remove(self, client: Hashable, item: Item) -> None:
        self._lines[client].remove(item)
        if not self._lines[client]:
            del self._lines[client]
