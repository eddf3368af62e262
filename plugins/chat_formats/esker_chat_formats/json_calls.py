"""Calls that are written as {"name": ..., "arguments": {...}}."""

import json
import re
from collections.abc import Callable, Sequence

from esker.chat import CallArguments, Tool, json_term

from .scanner import Reading, Scanner

_IN_STRING = re.compile(r'["\\\0-\x1f]')
_SCALAR_END = re.compile(r"[^\w.+-]")
_ESCAPE = re.compile(r'["\\/bfnrt]|u[0-9a-fA-F]{4}')
_CLOSERS = {"{": "}", "[": "]"}

Sink = Callable[[str], CallArguments | None]


def read_call(scan: Scanner) -> Reading[bool]:
    """Whether there was one. Its arguments are streamed if its name came first."""
    start, named, argued = scan.position, False, False
    arguments: list[str] = []
    more = yield from scan.take_spaced("{")
    while more:
        key = yield from _read_string(scan)
        if key is None or not (yield from scan.take_spaced(":")):
            break
        yield from scan.spaces()
        if key == "name" and not named:
            if not (name := (yield from _read_string(scan))):
                break
            named = True
            yield scan.call(name)
        elif key in ("arguments", "parameters") and not argued:
            argued = True
            streams = named and (yield from scan.peek()) == "{"
            yield from _copy_value(scan, scan.arguments if streams else arguments.append)
        else:
            yield from _copy_value(scan, lambda _: None)
        more = yield from scan.take_spaced(",")
    if not named:
        scan.position = start
        return False
    if arguments or not argued:
        yield scan.arguments(_unwrapped("".join(arguments)))
    while (yield from scan.take_spaced("}")):  # small models write one too many
        pass
    return True


def call_rule(tools: Sequence[Tool], frame: Callable[[str], tuple[str, str]]) -> str:
    """`frame` gives the text before and after the arguments, for a tool's name."""
    alternatives = []
    for tool in tools:
        before, after = frame(tool.name)
        schema = {**(tool.parameters if tool.strict else {}), "type": "object"}
        alternatives.append(f"{quoted(before)} {json_term(schema)} {quoted(after)}")
    return "call: " + " | ".join(alternatives)


def quoted(text: str) -> str:
    """For JSON, and for a grammar."""
    return json.dumps(text, ensure_ascii=False)


def _unwrapped(text: str) -> str:
    """Models also give arguments as null, or as a string of JSON."""
    if text in ("", "null"):
        return "{}"
    return _decoded(text) or text


def _decoded(text: str) -> str | None:
    """A string's content, without surrogates."""
    try:
        content: str | None = json.loads(text) if text.startswith('"') else None
    except ValueError:
        return None
    return content and content.encode(errors="ignore").decode()


def _read_string(scan: Scanner) -> Reading[str | None]:
    pieces: list[str] = []
    if (yield from scan.take_spaced('"')):
        yield from _copy_string(scan, pieces.append)
    return _decoded("".join(pieces))


def _put(sink: Sink, text: str) -> Reading[None]:
    if text and (event := sink(text)):
        yield event


def _copy_string(scan: Scanner, sink: Sink) -> Reading[None]:
    """From after its quote. Raw line breaks and stray backslashes get the escapes they lack."""
    yield from _put(sink, '"')
    while True:
        while text := (yield from scan.some(_IN_STRING)):
            yield from _put(sink, text)
        character = yield from scan.next()
        if character in ('"', ""):
            yield from _put(sink, character)
            return
        escape = (yield from _read_escape(scan)) if character == "\\" else ""
        yield from _put(sink, character + escape if escape else json.dumps(character)[1:-1])


def _read_escape(scan: Scanner) -> Reading[str]:
    """From after its backslash. Nothing, if JSON has no such escape."""
    start, text = scan.position, (yield from scan.next())
    for _ in range(4 * (text == "u")):
        text += yield from scan.next()
    if _ESCAPE.fullmatch(text):
        return text
    scan.position = start
    return ""


def _is_at_the_end(scan: Scanner) -> Reading[bool]:
    """Of the turn or the call. A tag that is a token comes as a mark that cannot be printed."""
    start, character = scan.position, (yield from scan.peek())
    is_tag = (yield from scan.take("</tool_call>")) or (yield from scan.take("<tool_call>"))
    scan.position = start
    return is_tag or not character or not (character.isprintable() or character.isspace())


def _copy_value(scan: Scanner, sink: Sink) -> Reading[None]:
    """Brackets that are still open where the JSON stops are closed."""
    closers: list[str] = []
    while True:
        spaces = yield from scan.spaces()
        character = yield from scan.peek()
        if character == '"':
            scan.position += 1
            yield from _put(sink, spaces)
            yield from _copy_string(scan, sink)
        elif character in _CLOSERS or (closers and character in tuple("]},:")):
            if character in _CLOSERS:
                closers.append(_CLOSERS[character])
            elif character in "]}":
                closers.pop()
            yield from _put(sink, spaces + (yield from scan.next()))
        elif scalar := (yield from scan.until(_SCALAR_END)):
            yield from _put(sink, spaces + scalar)
        elif closers and not (yield from _is_at_the_end(scan)):
            yield from _put(sink, spaces + (yield from scan.next()))  # bad JSON stays bad
        else:
            yield from _put(sink, "".join(reversed(closers)))
            return
        if not closers:
            return
