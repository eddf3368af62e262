"""llama.cpp's grammars, in llguidance's dialect.

llguidance's own converter misreads \\u escapes and `.`, and cuts every grammar into greedy words.
Here a rule that does not lead to recursion becomes one regular expression, which is exact.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

_CHARACTER = r"""\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[tnr\\"\[\]-])|[^\\]"""
_WORD = re.compile(
    rf"""(?P<space>\s+|\#[^\r\n]*)
    |(?P<rule>[\w-]+)\s*::=
    |(?P<name>[\w-]+)
    |"(?P<string>(?:(?!")(?:{_CHARACTER}))*)"
    |\[(?P<set>(?:(?!\])(?:{_CHARACTER}))+)\]
    |(?P<repeat>[*+?]|\{{\s*\d+\s*(?:,\s*\d*\s*)?\}})
    |(?P<sign>[.()|])""",
    re.VERBOSE,
)
_NEVER = re.compile(r"\{0+(,0+)?\}")  # a count that llguidance refuses
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r"}

Word = tuple[str, str]


def gbnf_as_lark(gbnf: str) -> str:
    """A ValueError says what is wrong with it."""
    rules = _rules(gbnf)
    uses = {name: {text for kind, text in words if kind == "name"} for name, words in rules.items()}
    if missing := {"root"}.union(*uses.values()) - rules.keys():
        raise ValueError(f"the rule {min(missing)} is missing")
    regular = set(_without_recursion(uses))
    names = {name: f"{'R' if name in regular else 'r'}{n}" for n, name in enumerate(rules)}
    lines = [f"{names[name]}: {_body(name, words, names)}" for name, words in rules.items()]
    return "\n".join([f"start: {names['root']}", *lines])


def _rules(gbnf: str) -> dict[str, list[Word]]:
    rules: dict[str, list[Word]] = {}
    words: list[Word] | None = None
    position = 0
    while position < len(gbnf):
        match = _WORD.match(gbnf, position)
        kind = match and match.lastgroup
        if not match or not kind or (words is None and kind not in ("rule", "space")):
            line = gbnf.count("\n", 0, position) + 1
            raise ValueError(f"line {line} is not GBNF, from {gbnf[position : position + 20]!r}")
        if kind == "rule":
            words = rules[match[kind]] = []
        elif words is not None and kind != "space":
            words.append((kind, match[kind]))
        position = match.end()
    return rules


def _without_recursion(uses: dict[str, set[str]]) -> Iterator[str]:
    sorter = TopologicalSorter(uses)
    with suppress(CycleError):  # it still gives all that no cycle holds up
        sorter.prepare()
    while ready := sorter.get_ready():
        yield from ready
        sorter.done(*ready)


def _body(rule: str, words: list[Word], names: dict[str, str]) -> str:
    groups: list[list[list[str]]] = [[[]]]  # those open, each with its alternatives' items
    for kind, text in words:
        items = groups[-1][-1]
        if kind == "repeat":
            if not items:
                raise ValueError(f"{text} repeats nothing in the rule {rule}")
            count = "".join(text.split())
            items[-1] = '""' if _NEVER.fullmatch(count) else f"({items[-1]}){count}"
        elif kind != "sign" or text == ".":
            items.append(names[text] if kind == "name" else _terminal(kind, text))
        elif text == "|":
            groups[-1].append([])
        elif text == "(":
            groups.append([[]])
        elif len(groups) > 1:
            group = _alternatives(groups.pop())
            groups[-1][-1].append(f"({group})")
        else:
            raise ValueError(f"a bracket closes nothing in the rule {rule}")
    if len(groups) > 1:
        raise ValueError(f"a bracket is left open in the rule {rule}")
    return _alternatives(groups[0])


def _alternatives(group: list[list[str]]) -> str:
    return " | ".join(" ".join(items) or '""' for items in group)


def _terminal(kind: str, text: str) -> str:
    if kind == "sign":
        return "/(?s:.)/"
    if kind == "string":
        return json.dumps("".join(map(_decoded, re.findall(_CHARACTER, text))), ensure_ascii=False)
    negated = text.startswith("^")
    spans = re.findall(f"({_CHARACTER})(?:-({_CHARACTER}))?", text[negated:])
    listed = "".join(
        "-".join(f"\\U{ord(_decoded(end)):08x}" for end in span if end) for span in spans
    )
    return f"/[{'^' * negated}{listed}]/" if spans else "/(?s:.)/"


def _decoded(character: str) -> str:
    if len(character) <= 2:
        return _ESCAPES.get(character[1:], character[-1])
    return chr(min(int(character[2:], 16), 0x10FFFF))
