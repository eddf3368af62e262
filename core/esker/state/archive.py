"""Conversations that lost their slot: the latest in RAM, and older ones on a shelf."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from .conversation import Conversation, Outline, Tokens
from .shelf import Shelf

log = logging.getLogger(__name__)

Key = Conversation | Path

_LEAST_BACKLOG = 1 << 30
"""This much may wait for the disk, or the budget if that is more. The rest is dropped."""
_CLOSING_SECONDS = 60


class Archive:
    def __init__(self, budget: int, shelf: Shelf | None = None) -> None:
        self.budget = budget
        """For RAM. The slots' checkpoints come out of it too."""
        self._shelf = shelf
        self._in_ram: list[Conversation] = []
        self._leaving: dict[Conversation, Future[None]] = {}
        self._writer = ThreadPoolExecutor(1, "parking")

    @property
    def keeps_anything(self) -> bool:
        return bool(self.budget or self._shelf)

    @property
    def nbytes(self) -> int:
        return sum(conversation.nbytes for conversation in self._in_ram)

    def outlines(self) -> dict[Key, Outline]:
        """Those in RAM first."""
        self._forget_written()
        found: dict[Key, Outline] = {each: each.outline for each in (*self._in_ram, *self._leaving)}
        found.update(self._shelf.outlines().items() if self._shelf else ())
        return found

    def read(self, key: Key) -> Conversation | None:
        if isinstance(key, Conversation):
            if key in self._in_ram:
                self._in_ram.append(self._in_ram.pop(self._in_ram.index(key)))
            return key
        return self._shelf.read(key) if self._shelf else None

    def add(self, conversation: Conversation) -> None:
        """`trim` should follow."""
        self.forget_earlier_turns(conversation.outline.tokens)
        self._in_ram.append(conversation)

    def forget_earlier_turns(self, tokens: Tokens) -> None:
        """Those on the shelf stay until their sequel is there too."""
        self._in_ram = [each for each in self._in_ram if not each.outline.goes_on_in(tokens)]

    def trim(self, taken: int) -> None:
        """To what is left of the budget beside `taken` bytes."""
        self._forget_written()
        while self._in_ram and self.nbytes + taken > self.budget:
            oldest = self._in_ram.pop(0)
            if sum(each.nbytes for each in self._leaving) < max(self.budget, _LEAST_BACKLOG):
                self._shelve(oldest)

    def close(self) -> None:
        """Shelves what is in RAM."""
        for conversation in self._in_ram:
            self._shelve(conversation)
        self._in_ram = []
        if late := wait(self._leaving.values(), _CLOSING_SECONDS).not_done:
            log.warning("The disk is too slow: %d conversations were not parked.", len(late))
        self._writer.shutdown(wait=False, cancel_futures=True)
        self._leaving = {}

    def _shelve(self, conversation: Conversation) -> None:
        if self._shelf:
            self._leaving[conversation] = self._writer.submit(self._shelf.store, conversation)

    def _forget_written(self) -> None:
        self._leaving = {each: job for each, job in self._leaving.items() if not job.done()}
