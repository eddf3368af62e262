"""Granite 3: a tag, then a JSON list of calls.

Its template asks for the token <|tool_call|>. Granite 3.1 spells out <tool_call> instead, and
puts the arguments before the name.
"""

from collections.abc import Sequence
from typing import Any

from esker.chat import ChatFormat, Tags, Tool

from .json_calls import call_rule, quoted, read_call
from .scanner import Reading, Scanner

_TOKEN, _SPELLED = "<|tool_call|>", "<tool_call>"


def _read(scan: Scanner) -> Reading[None]:
    yield from scan.take_spaced("[")
    while (yield from read_call(scan)) and (yield from scan.take_spaced(",")):
        pass
    yield from scan.take_spaced("]")


def _frame(name: str) -> tuple[str, str]:
    return '{"arguments": ', f', "name": {quoted(name)}}}'


def _written(function: dict[str, str]) -> str:
    before, after = _frame(function["name"])
    return before + function["written"] + after


def _grammar(tools: Sequence[Tool], tags: Tags, several: bool) -> str:
    more = '(", " call)*' if several else ""
    return f'calls: "[" call {more} "]"\n' + call_rule(tools, _frame)


def _adapt(variables: dict[str, Any]) -> None:
    """The template knows nothing of calls in a history."""
    for message in variables["messages"]:
        if calls := message.pop("tool_calls", None):
            listed = ", ".join(_written(call["function"]) for call in calls)
            message["content"] += f"{_SPELLED}[{listed}]"


GRANITE = ChatFormat(
    name="granite",
    signs=(_TOKEN, "<|start_of_role|>"),
    openers=(_SPELLED, _TOKEN),
    reader=lambda tools, tags: Scanner(_read),
    grammar=_grammar,
    adapt=_adapt,
)
