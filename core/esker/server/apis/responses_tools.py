"""The tools of OpenAI's Responses, each of which the model sees as a function."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from ...chat.request import Tool

TOOL_SEARCH = "tool_search"
CUSTOM_INPUT = "input"
_CUSTOM_PARAMETERS = {
    "type": "object",
    "properties": {CUSTOM_INPUT: {"type": "string"}},
    "required": [CUSTOM_INPUT],
    "additionalProperties": False,
}


class CustomFormat(BaseModel):
    type: str = "text"
    syntax: str | None = None
    definition: str | None = None


class ResponsesTool(BaseModel):
    """A function, a custom tool, a namespace or the client's tool search. No other is offered."""

    model_config = ConfigDict(extra="allow")

    type: str
    name: str | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None
    format: CustomFormat | None = None
    execution: str | None = None
    tools: "list[ResponsesTool] | None" = None


@dataclass(frozen=True)
class Offer:
    """A tool as the model sees it, and as its calls must reach the client."""

    tool: Tool
    kind: Literal["function", "custom", "tool_search"]
    name: str
    namespace: str | None = None


def full_name(name: str | None, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace else name or ""


def offers_of(tools: Iterable[ResponsesTool], namespace: str | None = None) -> list[Offer]:
    offers = []
    for given in tools:
        name, description = given.name or "", given.description or ""
        shown, listed = full_name(name, namespace), not given.defer_loading
        if given.type == "namespace":
            offers += offers_of(given.tools or (), name)
        elif given.type == "function":
            tool = Tool(shown, description, given.parameters or {}, bool(given.strict), listed)
            offers.append(Offer(tool, "function", name, namespace))
        elif given.type == "custom":
            description += _explanation(given.format)
            tool = Tool(shown, description, _CUSTOM_PARAMETERS, listed=listed)
            offers.append(Offer(tool, "custom", name, namespace))
        elif given.type == TOOL_SEARCH and given.execution == "client":
            tool = Tool(TOOL_SEARCH, description, given.parameters or {})
            offers.append(Offer(tool, "tool_search", TOOL_SEARCH))
    return offers


def _explanation(form: CustomFormat | None) -> str:
    if form is None or not form.definition:
        return ""
    return f"\n\nIts {CUSTOM_INPUT} must follow this {form.syntax} grammar:\n{form.definition}"
