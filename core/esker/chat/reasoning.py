"""Tells a model's reasoning from its answer."""

from collections.abc import Collection, Sequence

from ..formats import Tokenizer

OPEN, CLOSE = "<think>", "</think>"
GAP = "\n\n"
"""What templates put between the reasoning and the answer."""


def thinking_after(prompt: Sequence[int], tokenizer: Tokenizer) -> bool | None:
    """Whether the prompt ends by opening or closing a block of reasoning. None if by neither."""
    tags = {tokenizer.tags.get(OPEN): True, tokenizer.tags.get(CLOSE): False}
    for token in reversed(prompt):
        if token in tags or not tokenizer.token_bytes(token).isspace():
            return tags.get(token)
    return None


class Phase:
    """Goes by the tags' tokens, so an answer may spell them out, or quote them once begun."""

    def __init__(
        self, tokenizer: Tokenizer, thinking: bool | None, openers: Collection[int]
    ) -> None:
        """`openers` begin a tool call. Models do begin one without closing their reasoning."""
        self._tokenizer, self._openers = tokenizer, openers
        self.open, self.close = tokenizer.tags.get(OPEN), tokenizer.tags.get(CLOSE)
        self.reasoning = bool(thinking) and self.close is not None
        self.may_open = thinking is None and None not in (self.open, self.close)
        self.at_line_start = True
        self.reasoning_tokens = 0

    def push(self, token: int) -> bool:
        """Whether it is the tag that opens or closes the reasoning."""
        opens, self.may_open = self.may_open and token == self.open, False
        closes = self.reasoning and token == self.close
        calls = token in self._openers and self.at_line_start
        self.reasoning = opens or (self.reasoning and not closes and not calls)
        self.reasoning_tokens += self.reasoning or closes
        if self.reasoning:
            self.at_line_start = self._tokenizer.token_bytes(token).endswith(b"\n")
        return opens or closes
