"""Lets a reader be written as if it had the whole text: it is a generator, paused for more."""

import re
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

from esker.chat import CallArguments, CallOpened

Result = TypeVar("Result")
Reading = Generator[CallOpened | CallArguments | None, None, Result]
"""It yields None to wait for more text."""

_NOT_SPACE = re.compile(r"[^ \t\r\n]")


class Scanner:
    """A `CallReader`. To look ahead, keep `position` and set it back."""

    def __init__(self, read: Callable[["Scanner"], Reading[object]]) -> None:
        self.rest: str | None = None
        self.position = 0
        self._text, self._complete = "", False
        self._index = -1
        self._reading = read(self)

    def push(self, text: str, last: bool) -> Iterator[CallOpened | CallArguments]:
        self._text += text
        self._complete = last
        for event in self._reading:
            if event is None:
                return
            yield event
        self.rest = self._text[self.position :]

    def call(self, name: str) -> CallOpened:
        self._index += 1
        return CallOpened(self._index, name)

    def arguments(self, text: str) -> CallArguments:
        return CallArguments(self._index, text)

    def peek(self) -> Reading[str]:
        """The next character, or nothing at the end of the turn."""
        while self.position == len(self._text) and not self._complete:
            yield None
        return self._text[self.position : self.position + 1]

    def next(self) -> Reading[str]:
        character = yield from self.peek()
        self.position += len(character)
        return character

    def take(self, literal: str) -> Reading[bool]:
        """Moves on only if it comes next."""
        while (seen := self._text[self.position : self.position + len(literal)]) != literal:
            if self._complete or not literal.startswith(seen):
                return False
            yield None
        self.position += len(literal)
        return True

    def take_spaced(self, literal: str) -> Reading[bool]:
        start = self.position
        yield from self.until(_NOT_SPACE)
        if (yield from self.take(literal)):
            return True
        self.position = start
        return False

    def spaces(self) -> Reading[str]:
        return (yield from self.until(_NOT_SPACE))

    def some(self, stop: re.Pattern[str]) -> Reading[str]:
        """What has come so far, up to a character that `stop` matches."""
        yield from self.peek()
        start, match = self.position, stop.search(self._text, self.position)
        self.position = match.start() if match else len(self._text)
        return self._text[start : self.position]

    def until(self, stop: re.Pattern[str]) -> Reading[str]:
        pieces = []
        while piece := (yield from self.some(stop)):
            pieces.append(piece)
        return "".join(pieces)
