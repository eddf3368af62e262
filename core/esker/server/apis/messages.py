"""Anthropic's Messages: the routes, and the reply."""

from collections.abc import Iterator
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from ...chat.events import CallArguments, CallOpened, Ended, Event, Reasoning, Text
from ..service import Progress, Service
from .accounts import Timings
from .delivery import ALSO_STREAMS, Delivery, frame, new_id
from .failures import AnthropicErrorReply, Failure
from .messages_request import MessagesRequest
from .route import api_router
from .tools import arguments_of

StopReason = Literal[
    "end_turn", "stop_sequence", "max_tokens", "model_context_window_exceeded", "tool_use"
]
_STOP_REASONS: dict[str, StopReason] = {
    "stop": "end_turn",
    "stop_string": "stop_sequence",
    "length": "max_tokens",
    "context": "model_context_window_exceeded",
    "tool_calls": "tool_use",
}
_SIGNATURE = "unsigned"  # clients take a thinking block with none for a broken one


class TextBlock(BaseModel):
    type: Literal["text"] = "text"
    text: str = ""


class ThinkingBlock(BaseModel):
    type: Literal["thinking"] = "thinking"
    thinking: str = ""
    signature: str = ""


class ToolUseBlock(BaseModel):
    type: Literal["tool_use"] = "tool_use"
    id: str
    name: str
    input: dict[str, Any] = {}


ReplyBlock = TextBlock | ThinkingBlock | ToolUseBlock


class ThinkingTokens(BaseModel):
    thinking_tokens: int


class MessageUsage(BaseModel):
    input_tokens: int = Field(description="Those that were not cached.")
    cache_read_input_tokens: int
    cache_creation_input_tokens: int = 0
    output_tokens: int
    output_tokens_details: ThinkingTokens


class MessageReply(BaseModel):
    id: str
    type: Literal["message"] = "message"
    role: Literal["assistant"] = "assistant"
    model: str
    content: list[ReplyBlock] = []
    stop_reason: StopReason | None = None
    stop_sequence: str | None = None
    usage: MessageUsage
    timings: Timings | None = None


class TokenTotal(BaseModel):
    input_tokens: int


class MessageWriter:
    def __init__(self, model: str, progress: Progress) -> None:
        self._progress = progress
        self._reply = MessageReply(id=new_id("msg_"), model=model, usage=self._usage(Ended("stop")))
        self._block: ReplyBlock | None = None
        self._written = ""

    def opening(self) -> Iterator[str]:
        yield _event("message_start", message=self._reply.model_dump(exclude={"timings"}))

    def keep_alive(self) -> Iterator[str]:
        yield _event("ping")

    def fail(self, failure: Failure) -> Iterator[str]:
        yield frame(failure.for_anthropic().model_dump(), named=True)

    def take(self, event: Event) -> Iterator[str]:
        match event:
            case Reasoning(text):
                if not isinstance(self._block, ThinkingBlock):
                    yield from self._open(ThinkingBlock())
                self._written += text
                yield self._delta("thinking_delta", thinking=text)
            case Text(text):
                if not isinstance(self._block, TextBlock):
                    yield from self._open(TextBlock())
                self._written += text
                yield self._delta("text_delta", text=text)
            case CallOpened(_, name):
                yield from self._open(ToolUseBlock(id=new_id("toolu_"), name=name))
            case CallArguments(_, text):
                self._written += text
                yield self._delta("input_json_delta", partial_json=text)
            case Ended():
                yield from self._close(event.was_cut)
                yield from self._end(event)

    def whole(self) -> MessageReply:
        return self._reply

    def _open(self, block: ReplyBlock) -> Iterator[str]:
        yield from self._close()
        self._block, self._written = block, ""
        yield self._block_event("start", content_block=block.model_dump())

    def _close(self, was_cut: bool = False) -> Iterator[str]:
        match block := self._block:
            case None:
                return
            case TextBlock():
                block.text = self._written
            case ThinkingBlock():
                block.thinking, block.signature = self._written, _SIGNATURE
                yield self._delta("signature_delta", signature=_SIGNATURE)
            case ToolUseBlock():
                block.input = arguments_of(self._written, was_cut)
        yield self._block_event("stop")
        self._reply.content.append(block)

    def _end(self, end: Ended) -> Iterator[str]:
        reply = self._reply
        reply.stop_reason, reply.stop_sequence = _STOP_REASONS[end.reason], end.stop_string
        reply.usage, reply.timings = self._usage(end), Timings.of(self._progress, end)
        delta = reply.model_dump(include={"stop_reason", "stop_sequence"})
        yield _event("message_delta", delta=delta, **reply.model_dump(include={"usage", "timings"}))
        yield _event("message_stop")

    def _delta(self, kind: str, **fields: str) -> str:
        return self._block_event("delta", delta={"type": kind, **fields})

    def _block_event(self, kind: str, **fields: Any) -> str:
        return _event(f"content_block_{kind}", index=len(self._reply.content), **fields)

    def _usage(self, end: Ended) -> MessageUsage:
        return MessageUsage(
            input_tokens=self._progress.prompt_tokens - self._progress.cached_tokens,
            cache_read_input_tokens=self._progress.cached_tokens,
            output_tokens=end.tokens,
            output_tokens_details=ThinkingTokens(thinking_tokens=end.reasoning_tokens),
        )


def _event(kind: str, **fields: Any) -> str:
    return frame({"type": kind, **fields}, named=True)


def messages_router(service: Service) -> APIRouter:
    router = api_router("Anthropic", AnthropicErrorReply)

    @router.post("/messages", response_model=MessageReply, responses=ALSO_STREAMS)
    async def create_message(body: MessagesRequest) -> Response:
        generation = await service.generate(body.request())
        writer = MessageWriter(service.model_name, generation.progress)
        return Delivery(generation, writer, body.stream)

    @router.post("/messages/count_tokens")
    async def count_message_tokens(body: MessagesRequest) -> TokenTotal:
        return TokenTotal(input_tokens=await service.count_tokens(body.request()))

    return router
