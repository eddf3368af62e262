"""Granite 3: <|tool_call|>, then a JSON list of calls."""

from collections.abc import Sequence
from typing import Any

from esker.chat import ChatFormat, Tags, Tool

from .json_calls import call_rule, read_call, written_call
from .scanner import Reading, Scanner

_OPEN = "<|tool_call|>"


def _read(scan: Scanner) -> Reading[None]:
    yield from scan.take_spaced("[")
    while (yield from read_call(scan)) and (yield from scan.take_spaced(",")):
        pass
    yield from scan.take_spaced("]")


def _grammar(tools: Sequence[Tool], tags: Tags, several: bool) -> str:
    more = '(", " call)*' if several else ""
    return f'calls: "[" call {more} "]"\n' + call_rule(tools)


def _adapt(variables: dict[str, Any]) -> None:
    """The template knows nothing of calls in a history."""
    for message in variables["messages"]:
        if calls := message.pop("tool_calls", None):
            listed = ", ".join(written_call(call["function"]) for call in calls)
            message["content"] += f"{_OPEN}[{listed}]"


GRANITE = ChatFormat(
    name="granite",
    signs=(_OPEN, "<|start_of_role|>"),
    opener=_OPEN,
    reader=lambda tools, tags: Scanner(_read),
    grammar=_grammar,
    adapt=_adapt,
)
