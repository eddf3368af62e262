"""A response, and the events by which each kind of its items is streamed."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field

from .accounts import CompletionDetails, Timings, TokenLogprob
from .delivery import new_id
from .responses_tools import CUSTOM_INPUT
from .tools import arguments_of

Status = Literal["in_progress", "completed", "incomplete"]
Steps = Iterator[tuple[str, dict[str, Any]]]
"""Events, each as its type and the fields that are its own."""


class _Item(BaseModel):
    status: Status = "in_progress"

    def begin(self) -> Steps:
        return iter(())

    def extend(self, text: str, logprobs: list[TokenLogprob]) -> Steps:
        """Some items show nothing until they are whole."""
        return iter(())

    def finish(self, written: str) -> Steps:
        raise NotImplementedError


class ReasoningText(BaseModel):
    type: Literal["reasoning_text"] = "reasoning_text"
    text: str = ""


class ReasoningItem(_Item):
    type: Literal["reasoning"] = "reasoning"
    id: str = Field(default_factory=lambda: new_id("rs_"))
    summary: list[str] = []
    content: list[ReasoningText] = []

    def begin(self) -> Steps:
        self.content.append(part := ReasoningText())
        yield "content_part.added", {"content_index": 0, "part": part.model_dump()}

    def extend(self, text: str, logprobs: list[TokenLogprob]) -> Steps:
        yield "reasoning_text.delta", {"content_index": 0, "delta": text}

    def finish(self, written: str) -> Steps:
        self.content[0].text = written
        yield "reasoning_text.done", {"content_index": 0, "text": written}
        yield "content_part.done", {"content_index": 0, "part": self.content[0].model_dump()}


class OutputText(BaseModel):
    type: Literal["output_text"] = "output_text"
    text: str = ""
    annotations: list[str] = []
    logprobs: list[TokenLogprob] = []


class MessageItem(_Item):
    type: Literal["message"] = "message"
    id: str = Field(default_factory=lambda: new_id("msg_"))
    role: Literal["assistant"] = "assistant"
    content: list[OutputText] = []

    def begin(self) -> Steps:
        self.content.append(part := OutputText())
        yield "content_part.added", {"content_index": 0, "part": part.model_dump()}

    def extend(self, text: str, logprobs: list[TokenLogprob]) -> Steps:
        self.content[0].logprobs += logprobs
        entries = [entry.model_dump() for entry in logprobs]
        yield "output_text.delta", {"content_index": 0, "delta": text, "logprobs": entries}

    def finish(self, written: str) -> Steps:
        self.content[0].text = written
        part = self.content[0].model_dump()
        done = {"content_index": 0, "text": written, "logprobs": part["logprobs"]}
        yield "output_text.done", done
        yield "content_part.done", {"content_index": 0, "part": part}


class _CallItem(_Item):
    call_id: str = Field(default_factory=lambda: new_id("call_"))

    def _arguments_in(self, written: str) -> dict[str, Any]:
        return arguments_of(written, was_cut=self.status == "incomplete")


class _NamedCallItem(_CallItem):
    name: str
    namespace: str | None = Field(default=None, exclude_if=lambda namespace: namespace is None)


class FunctionCallItem(_NamedCallItem):
    type: Literal["function_call"] = "function_call"
    id: str = Field(default_factory=lambda: new_id("fc_"))
    arguments: str = ""

    def extend(self, text: str, logprobs: list[TokenLogprob]) -> Steps:
        yield "function_call_arguments.delta", {"delta": text}

    def finish(self, written: str) -> Steps:
        self.arguments = written
        yield "function_call_arguments.done", {"arguments": written}


class CustomCallItem(_NamedCallItem):
    type: Literal["custom_tool_call"] = "custom_tool_call"
    id: str = Field(default_factory=lambda: new_id("ctc_"))
    input: str = ""

    def finish(self, written: str) -> Steps:
        given = self._arguments_in(written).get(CUSTOM_INPUT)
        self.input = given if isinstance(given, str) else written
        yield "custom_tool_call_input.delta", {"delta": self.input}
        yield "custom_tool_call_input.done", {"input": self.input}


class SearchCallItem(_CallItem):
    type: Literal["tool_search_call"] = "tool_search_call"
    id: str = Field(default_factory=lambda: new_id("tsc_"))
    execution: Literal["client"] = "client"
    arguments: dict[str, Any] = {}

    def finish(self, written: str) -> Steps:
        self.arguments = self._arguments_in(written)
        return iter(())


OutputItem = ReasoningItem | MessageItem | FunctionCallItem | CustomCallItem | SearchCallItem


class InputDetails(BaseModel):
    cached_tokens: int
    cache_write_tokens: int = 0


class ResponseUsage(BaseModel):
    input_tokens: int
    input_tokens_details: InputDetails
    output_tokens: int
    output_tokens_details: CompletionDetails
    total_tokens: int


class ResponseError(BaseModel):
    code: str
    message: str


class IncompleteDetails(BaseModel):
    reason: Literal["max_output_tokens"] = "max_output_tokens"


class ResponseReply(BaseModel):
    id: str = Field(default_factory=lambda: new_id("resp_"))
    object: Literal["response"] = "response"
    created_at: int
    model: str
    status: Status | Literal["failed"] = "in_progress"
    error: ResponseError | None = None
    incomplete_details: IncompleteDetails | None = None
    output: list[OutputItem] = []
    usage: ResponseUsage | None = None
    timings: Timings | None = None

    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    metadata: dict[str, str] = {}
    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    tools: list[dict[str, Any]] = []
    tool_choice: str | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    reasoning: dict[str, Any] | None = None
