"""A request of OpenAI's Responses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, Field

from ...chat.request import Effort, Message, Request, Tool
from .controls import Controls, TokenCount, TopLogprobs
from .formats import ResponseFormat
from .responses_history import Item, messages_of
from .responses_tools import TOOL_SEARCH, Offer, ResponsesTool, full_name, offers_of
from .tools import with_loaded


class ResponsesNamedTool(BaseModel):
    type: Literal["function", "custom"]
    name: str
    namespace: str | None = None


class ResponsesToolSubset(BaseModel):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: list[ResponsesTool]


ResponsesToolChoice = Literal["auto", "none", "required"] | ResponsesNamedTool | ResponsesToolSubset


class ResponsesReasoning(BaseModel):
    effort: Effort | None = None


class TextOptions(BaseModel):
    format: ResponseFormat | None = None


class ResponsesRequest(Controls):
    instructions: str | None = None
    input: str | list[Item] | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    metadata: dict[str, str] | None = None
    max_output_tokens: TokenCount | None = None
    tools: list[ResponsesTool] | None = None
    tool_choice: ResponsesToolChoice | None = None
    parallel_tool_calls: bool | None = None
    reasoning: ResponsesReasoning | None = None
    thinking_budget_tokens: TokenCount | None = None
    text: TextOptions | None = None
    include: list[str] | None = None
    top_logprobs: TopLogprobs | None = None
    prompt: None = Field(None, description="There are no stored prompts.")

    @property
    def items(self) -> list[Item]:
        if isinstance(self.input, str):
            return [Item(role="user", content=self.input)]
        return self.input or []

    def offers(self, history: Sequence[Item]) -> dict[str, Offer]:
        loaded = [tool for item in history for tool in item.loaded_tools]
        return {offer.tool.name: offer for offer in offers_of([*loaded, *(self.tools or ())])}

    def request(self, history: Sequence[Item]) -> Request:
        """`history` is all of the conversation, this request's items included."""
        system = [Message("system", self.instructions)] if self.instructions else []
        shape = self.text and self.text.format
        wants_logprobs = self.top_logprobs or "message.output_text.logprobs" in (self.include or ())
        return Request(
            messages=[*system, *messages_of(history)],
            parallel_tool_calls=self.parallel_tool_calls is not False,
            json_schema=shape.enforced() if shape else None,
            max_tokens=self.max_output_tokens,
            top_logprobs=(self.top_logprobs or 0) if wants_logprobs else None,
            effort=self.reasoning.effort if self.reasoning else None,
            thinking_budget=self.thinking_budget_tokens,
            **self._choice(self._tools(history)),
            **self.controls(),
        )

    def _tools(self, history: Sequence[Item]) -> list[Tool]:
        declared = [offer.tool for offer in offers_of(self.tools or ())]
        if all(tool.name != TOOL_SEARCH for tool in declared):  # so nothing could load the rest
            declared = [replace(tool, listed=True) for tool in declared]
        return with_loaded(declared, (offer.tool for offer in self.offers(history).values()))

    def _choice(self, tools: list[Tool]) -> dict[str, Any]:
        match self.tool_choice:
            case ResponsesNamedTool(name=name, namespace=namespace):
                named = full_name(name, namespace)
                return {"tools": tools, "tool_choice": "required", "named_tool": named}
            case ResponsesToolSubset(mode=mode, tools=allowed):
                names = {offer.tool.name for offer in offers_of(allowed)}
                return {"tools": [t for t in tools if t.name in names], "tool_choice": mode}
        return {"tools": tools, "tool_choice": self.tool_choice or "auto"}
