"""Tells a model's reasoning from its answer."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ..formats import Tokenizer

Kind = Literal["reasoning", "text"]
Part = tuple[Kind, str]

_OPEN, _CLOSE = "<think>", "</think>"


def thinking_after(prompt: Sequence[int], tokenizer: Tokenizer) -> bool | None:
    """Whether the prompt ends by opening or closing a block of reasoning. None if by neither."""
    marks = {tokenizer.added_token(_OPEN): True, tokenizer.added_token(_CLOSE): False}
    for token in reversed(prompt):
        if token in marks or not tokenizer.token_bytes(token).isspace():
            return marks.get(token)
    return None


class ReplyDecoder:
    """Goes by the marks' tokens, so an answer may spell them out, or quote them once it has begun.

    The line breaks around the marks belong to the template, and are dropped.
    """

    def __init__(self, tokenizer: Tokenizer, chat_prompt: Sequence[int] | None) -> None:
        """Without `chat_prompt`, everything is text."""
        self._stream = tokenizer.stream()
        self._open, self._close = tokenizer.added_token(_OPEN), tokenizer.added_token(_CLOSE)
        thinking = thinking_after(chat_prompt, tokenizer) if chat_prompt else False
        self._kind: Kind = "reasoning" if thinking else "text"
        self._may_open = thinking is None
        self._after_mark = bool(thinking)
        self._held = ""

    def push(self, token: int) -> Iterator[Part]:
        if token == self._open and self._may_open:
            self._kind, self._after_mark = "reasoning", True
        elif token == self._close and self._kind == "reasoning":
            yield from self.flush()
            self._kind, self._after_mark, self._held = "text", True, ""
        else:
            yield from self._parts(self._stream.push(token))
        self._may_open = False

    def flush(self) -> Iterator[Part]:
        return self._parts(self._stream.flush())

    def _parts(self, text: str) -> Iterator[Part]:
        text = text.lstrip("\n") if self._after_mark else self._held + text
        shown = text.rstrip("\n") if self._kind == "reasoning" else text
        self._held = text[len(shown) :]
        if shown:
            self._after_mark = False
            yield self._kind, shown
