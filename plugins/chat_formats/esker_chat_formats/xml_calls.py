"""Calls that are written as <function=NAME>, with a <parameter=KEY> for each argument."""

import json
import re
from collections.abc import Sequence
from typing import NoReturn

from esker.chat import Tags, Tool

from .json_calls import quoted
from .qwen_json import CLOSE, OPEN, read_close
from .scanner import Reading, Scanner
from .schemas import kind_of, kinds_of, properties_of

_NAME_END = re.compile(r"[>\n]")
_MAY_END_VALUE = re.compile(r"[\n<]")
# Some templates print these as Python does, and their models have learnt it.
_PYTHONIC = {"True": "true", "False": "false", "None": "null"}


class XmlCalls:
    """Nothing in a value is escaped, so a closing tag counts only where the call can go on."""

    def __init__(self, scan: Scanner, tools: Sequence[Tool], tags: Tags) -> None:
        self._scan, self._tags = scan, tags
        self._schemas = {tool.name: tool.parameters for tool in tools}
        self._keys: set[str] = set()

    def read(self) -> Reading[None]:
        while name := (yield from self._heading("<function=")):
            yield self._scan.call(name)
            yield from self._read_arguments(name)
            yield from self._scan.take_spaced("</function>")
        yield from read_close(self._scan, self._tags)

    def _heading(self, opening: str) -> Reading[str | None]:
        scan, start = self._scan, self._scan.position
        if (yield from scan.take_spaced(opening)):
            name = (yield from scan.until(_NAME_END)).strip()
            if name and (yield from scan.take(">")):
                return name
        scan.position = start
        return None

    def _read_arguments(self, name: str) -> Reading[None]:
        scan, schema = self._scan, self._schemas.get(name, {})
        properties, self._keys = properties_of(schema), set()
        yield scan.arguments("{")
        while key := (yield from self._heading("<parameter=")):
            yield scan.arguments(", " * bool(self._keys) + quoted(key) + ": ")
            self._keys.add(key)
            declared = properties.get(key, schema.get("additionalProperties"))
            yield from self._read_value(kinds_of(declared, schema))
        yield scan.arguments("}")

    def _read_value(self, kinds: frozenset[str]) -> Reading[None]:
        """A string is streamed. Any other value must be whole before its kind is known."""
        scan, streams, pieces = self._scan, kinds == {"string"}, []
        if streams:
            yield scan.arguments('"')
        yield from scan.take("\n")
        while not (yield from self._value_ends()):
            piece = (yield from scan.some(_MAY_END_VALUE)) or (yield from scan.next())
            if streams:
                yield scan.arguments(quoted(piece)[1:-1])
            else:
                pieces.append(piece)
        yield scan.arguments('"' if streams else _typed("".join(pieces), kinds))

    def _value_ends(self) -> Reading[bool]:
        scan, start = self._scan, self._scan.position
        yield from scan.take("\n")
        closed = yield from scan.take("</parameter>")
        end = scan.position
        if closed:
            key = yield from self._heading("<parameter=")
            ends = key not in self._keys if key else (yield from self._call_ends(closed))
        else:
            ends = (yield from scan.peek()) != "\n" and (yield from self._call_ends(closed))
        scan.position = end if ends else start
        return ends

    def _call_ends(self, closed: bool) -> Reading[bool]:
        """`closed` says that the value had its closing tag."""
        scan, tags = self._scan, self._tags
        if not (yield from scan.peek()):
            return True
        take = scan.take_spaced if closed else scan.take
        function_closed = yield from take("</function>")
        if not (closed or function_closed):
            return False
        for follower in (tags.in_reply(CLOSE), tags.in_reply(OPEN), "<function="):
            if (yield from scan.take_spaced(follower)):
                return True
        yield from scan.take_spaced(CLOSE)
        yield from scan.spaces()
        return not (yield from scan.peek())


def _typed(text: str, kinds: frozenset[str]) -> str:
    """JSON keeps the model's spelling. What fits no kind is left for the tool to complain of."""
    spelled = _PYTHONIC.get(text.strip(), text.strip())
    try:
        kind = kind_of(json.loads(spelled, parse_constant=_refuse))
    except (ValueError, RecursionError):
        return quoted(text)
    return quoted(text) if "string" in kinds and kind not in kinds - {"string"} else spelled


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)
