"""Tools that a client loads in mid-conversation, and the arguments of calls."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

from pydantic_core import from_json

from ...chat.conversation import template_tool
from ...chat.request import Tool


def announcement(tools: Iterable[Tool]) -> str:
    """It stands where the tools were loaded. Listing them at the top would spoil the prefix."""
    lines = [json.dumps(template_tool(tool), ensure_ascii=False) for tool in tools]
    return "\n".join(["You can now call these tools:", *lines]) if lines else "No tools were found."


def with_loaded(declared: Iterable[Tool], loaded: Iterable[Tool]) -> list[Tool]:
    tools = list(declared)
    names = {tool.name for tool in tools}
    tools += {t.name: replace(t, listed=False) for t in loaded if t.name not in names}.values()
    if any(tool.listed for tool in tools):
        return tools
    # A template explains how to call tools only beside a list of them.
    return [replace(tool, listed=True) for tool in tools]


def arguments_of(text: str, was_cut: bool) -> dict[str, Any]:
    """Of a call that was cut short, as much as there is. Bad JSON is given whole, as one string.

    Partial parsing also stops at a stray quote, and the tool would run with what came before it.
    """
    partial: Literal["trailing-strings", "off"] = "trailing-strings" if was_cut else "off"
    try:
        arguments = from_json(text or "{}", allow_partial=partial, allow_inf_nan=False)
    except ValueError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {"arguments": text}
