"""Tells an answer's tool calls from its text."""

from collections.abc import Iterator, Sequence
from functools import partial

from .events import CallArguments, CallOpened, Text
from .format import TOKEN_SIGN, CallReader, ChatFormat, Tags
from .lookout import Lookout
from .request import Tool

Piece = Text | CallOpened | CallArguments


class CallSplitter:
    """The spaces around calls belong to the template, and are dropped. What turns out to be no
    call is given back as text."""

    def __init__(self, form: ChatFormat, tools: Sequence[Tool], tags: Tags) -> None:
        self._new_reader = partial(form.reader, tools, tags)
        self._lookout = Lookout([*map(tags.in_reply, form.openers)])
        self._opener = ""
        self._reader: CallReader | None = None
        self._spaces = ""
        self._undecided: str | None = None
        """All since the opener, until it proves to be a call."""
        self._after_call = False
        self._calls = 0

    @property
    def in_call(self) -> bool:
        """Not while it may still turn out to be text."""
        return self._reader is not None and self._undecided is None

    def push(self, text: str, last: bool = False) -> Iterator[Piece]:
        while text or (last and self._reader):
            if self._reader:
                yield from self._read(self._reader, text, last)
                text = self._leave(self._reader)
                if self._reader:
                    return
                if self._undecided is not None:
                    text, self._undecided = self._undecided, None
                    yield from self._text(self._opener)
            else:
                clear, opener, text = self._lookout.push(text)
                yield from self._text(clear)
                if opener:
                    self._reader, self._opener, self._undecided = self._new_reader(), opener, ""

    def flush(self) -> Iterator[Piece]:
        undecided = "" if self._undecided is None else self._opener + self._undecided
        yield from self._text(undecided + self._lookout.flush())
        if self._spaces:
            yield Text(self._spaces)

    def _read(self, reader: CallReader, text: str, last: bool) -> Iterator[Piece]:
        if self._undecided is not None:
            self._undecided += text
        for event in reader.push(text, last):
            if isinstance(event, CallOpened):
                self._undecided, self._spaces, self._after_call = None, "", True
                self._calls += 1
                yield CallOpened(self._calls - 1, _plain(event.name))
            elif arguments := _plain(event.text):
                yield CallArguments(self._calls - 1, arguments)

    def _leave(self, reader: CallReader) -> str:
        if reader.rest is not None:
            self._reader = None
        return reader.rest or ""

    def _text(self, text: str) -> Iterator[Text]:
        text = _plain(text).lstrip() if self._after_call else self._spaces + _plain(text)
        shown = text.rstrip()
        self._spaces = text[len(shown) :]
        if shown:
            self._after_call = False
            yield Text(shown)


def _plain(text: str) -> str:
    return text.replace(TOKEN_SIGN, "")
