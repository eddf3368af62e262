"""Qwen2.5 and Qwen3: each call is a JSON object between <tool_call> and </tool_call>."""

from collections.abc import Sequence
from typing import Any

from esker.chat import ChatFormat, Tags, Tool, Verbatim

from .json_calls import call_rule, quoted, read_call
from .scanner import Reading, Scanner

OPEN, CLOSE = "<tool_call>", "</tool_call>"


def blocks_rule(tags: Tags, several: bool) -> str:
    more = f'("\\n" {tags.in_grammar(OPEN)} block)*' if several else ""
    return f'calls: block {more}\nblock: "\\n" call "\\n" {tags.in_grammar(CLOSE)}\n'


def read_close(scan: Scanner, tags: Tags) -> Reading[None]:
    if not (yield from scan.take_spaced(tags.in_reply(CLOSE))):
        yield from scan.take_spaced(CLOSE)


def _reader(tools: Sequence[Tool], tags: Tags) -> Scanner:
    def read(scan: Scanner) -> Reading[None]:
        while (yield from read_call(scan)):
            pass
        yield from read_close(scan, tags)

    return Scanner(read)


def _frame(name: str) -> tuple[str, str]:
    return f'{{"name": {quoted(name)}, "arguments": ', "}"


def _grammar(tools: Sequence[Tool], tags: Tags, several: bool) -> str:
    return blocks_rule(tags, several) + call_rule(tools, _frame)


def _adapt(variables: dict[str, Any]) -> None:
    for message in variables["messages"]:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = Verbatim(call["function"].pop("written"))


QWEN_JSON = ChatFormat(
    name="qwen-json",
    signs=(OPEN, '"arguments": '),
    openers=(OPEN,),
    reader=_reader,
    grammar=_grammar,
    adapt=_adapt,
)
