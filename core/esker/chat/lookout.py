"""Finds strings in text that comes in pieces."""

from collections.abc import Sequence


class Lookout:
    """Holds back what may be the start of one. The first to end is found, however text is cut."""

    def __init__(self, strings: Sequence[str]) -> None:
        self._strings = [string for string in strings if string]
        self._held = ""

    def push(self, text: str) -> tuple[str, str | None, str]:
        """The text that is clear, the string if one was found, and what came after it."""
        text, self._held = self._held + text, ""
        found = [(at + len(s), at, s) for s in self._strings if (at := text.find(s)) >= 0]
        if found:
            end, start, string = min(found)
            return text[:start], string, text[end:]
        clear = min((_unfinished(text, string) for string in self._strings), default=len(text))
        self._held = text[clear:]
        return text[:clear], None, ""

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def _unfinished(text: str, string: str) -> int:
    """Where the longest end of `text` that begins `string` starts."""
    at = text.find(string[0], max(0, len(text) - len(string) + 1))
    while at >= 0 and not string.startswith(text[at:]):
        at = text.find(string[0], at + 1)
    return len(text) if at < 0 else at
