"""Qwen3-Coder, Qwen3.5 and later: XML-like tags between <tool_call> and </tool_call>."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from esker.chat import ChatFormat, Tags, Tool

from .qwen_json import OPEN, blocks_rule
from .scanner import Scanner
from .xml_calls import XmlCalls
from .xml_grammar import call_rule


def _reader(tools: Sequence[Tool], tags: Tags) -> Scanner:
    return Scanner(lambda scan: XmlCalls(scan, tools, tags).read())


def _grammar(tools: Sequence[Tool], tags: Tags, several: bool) -> str:
    return blocks_rule(tags, several) + call_rule(tools)


def _adapt(variables: dict[str, Any]) -> None:
    """Numbers, lists and objects keep their spelling. The template spells the rest its own way."""
    for message in variables["messages"]:
        for call in message.get("tool_calls", ()):
            arguments = call["function"]["arguments"]
            spellings = list(_spellings(call["function"].pop("written")))
            if len(spellings) == len(arguments):
                for key, spelling in zip(arguments, spellings, strict=True):
                    if not isinstance(arguments[key], str | bool | None):
                        arguments[key] = spelling


def _spellings(text: str) -> Iterator[str]:
    """The text of each value in a JSON object, as far as it is spaced like our own."""
    decoder, end = json.JSONDecoder(), 0
    try:
        while text.startswith(", " if end else "{", end):
            _, colon = decoder.raw_decode(text, end + (2 if end else 1))
            if not text.startswith(": ", colon):
                return
            _, end = decoder.raw_decode(text, colon + 2)
            yield text[colon + 2 : end]
    except (ValueError, RecursionError):
        return


QWEN_XML = ChatFormat(
    name="qwen-xml",
    signs=(OPEN, "<function=", "<parameter="),
    openers=(OPEN,),
    reader=_reader,
    grammar=_grammar,
    adapt=_adapt,
)
