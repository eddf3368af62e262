"""Keeps a conversation's text from passing for the model's tags."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import EskerError
from ..formats.tokenizer import TokenMatcher, well_formed

_SURROGATES = range(0xD800, 0xDFF0)
CUT, INSTRUCTION = "\udff0", "\udff1"
"""Put in a disguised message, they show where the template placed it."""


class Disguise:
    """Hides tags' text while it passes through a template.

    Its first character is swapped for a lone surrogate, which well-formed text never holds.
    """

    def __init__(self, tags: TokenMatcher) -> None:
        self._pattern = tags.pattern
        self._openings = {text[:end] for text in tags.ids for end in range(1, len(text))}
        self._longest = max(map(len, tags.ids), default=0)
        firsts = sorted({text[0] for text in tags.ids})
        if len(firsts) > len(_SURROGATES):
            raise EskerError("The vocabulary has too many control tokens. Use another model file.")
        self._stand_ins = dict(zip(firsts, map(chr, _SURROGATES), strict=False))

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
        for original, stand_in in self._stand_ins.items():
            text = text.replace(stand_in, original)
        return text

    def _hide_text(self, text: str) -> str:
        if not any(first in text for first in self._stand_ins):
            return text
        starts = set()
        match = self._pattern.search(text)
        while match:
            starts.add(match.start())
            match = self._pattern.search(text, match.start() + 1)
        # A tag begun at the end could be finished by whatever the template puts next.
        for end in {len(text), len(text.rstrip())}:
            tail = range(max(0, end - self._longest), end)
            starts.update(start for start in tail if text[start:end] in self._openings)
        pieces, done = [], 0
        for start in sorted(starts):
            pieces += [text[done:start], self._stand_ins[text[start]]]
            done = start + 1
        return "".join([*pieces, text[done:]])
