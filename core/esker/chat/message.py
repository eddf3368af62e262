"""Checks a conversation, and keeps its text from passing for the model's control tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import EskerError
from ..formats.tokenizer import TokenMatcher, well_formed

_SHAPE = 'Write each as {"role": "user", "content": "text"}.'
_SURROGATES = range(0xD800, 0xE000)


def check_messages(messages: object) -> None:
    if isinstance(messages, str | bytes) or not isinstance(messages, Sequence) or not messages:
        raise EskerError(f"The messages must be a list of one or more. {_SHAPE}")
    for number, message in enumerate(messages, 1):
        if not isinstance(message, Mapping):
            raise EskerError(f"Message {number} is a {type(message).__name__}. {_SHAPE}")
        if not isinstance(message.get("role"), str) or not message["role"]:
            raise EskerError(f"Message {number} has no role. {_SHAPE}")
        if not isinstance(message.get("content"), str):
            raise EskerError(f"The content of message {number} is not a string. {_SHAPE}")


class Disguise:
    """Hides control tokens' text while it passes through a template.

    Its first character is swapped for a lone surrogate, which well-formed text never holds.
    """

    def __init__(self, controls: TokenMatcher) -> None:
        self._pattern = controls.pattern
        self._openings = {text[:end] for text in controls.ids for end in range(1, len(text))}
        self._longest = max(map(len, controls.ids), default=0)
        firsts = sorted({text[0] for text in controls.ids})
        if len(firsts) > len(_SURROGATES):
            raise EskerError("The vocabulary has too many control tokens. Use another model file.")
        self._stand_ins = dict(zip(firsts, map(chr, _SURROGATES), strict=False))
        self._originals = dict(zip(_SURROGATES, firsts, strict=False))

    def hide(self, value: Any) -> Any:
        """Every string in `value`, however deep."""
        if isinstance(value, str):
            return self._hide_text(well_formed(value))
        if isinstance(value, Mapping):
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        if isinstance(value, Sequence) and not isinstance(value, bytes):
            return [self.hide(item) for item in value]
        return value

    def reveal(self, text: str) -> str:
        return text.translate(self._originals)

    def _hide_text(self, text: str) -> str:
        starts = set()
        match = self._pattern.search(text)
        while match:
            starts.add(match.start())
            match = self._pattern.search(text, match.start() + 1)
        # A token begun at the end could be finished by whatever the template puts next.
        for end in {len(text), len(text.rstrip())}:
            tail = range(max(0, end - self._longest), end)
            starts.update(start for start in tail if text[start:end] in self._openings)
        characters = list(text)
        for start in starts:
            characters[start] = self._stand_ins[text[start]]
        return "".join(characters)
