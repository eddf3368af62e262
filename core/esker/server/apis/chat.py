"""OpenAI's Chat Completions: the route, and the reply."""

from collections.abc import Iterator
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel

from ...chat.events import CallArguments, CallOpened, Ended, Event, Logprob, Reasoning, Text
from ..service import Progress, Service
from .accounts import TokenLogprob
from .chat_request import ChatRequest
from .chunks import Accounted, ChunkWriter
from .delivery import ALSO_STREAMS, Delivery, new_id
from .failures import OpenAIErrorReply
from .route import api_router

FinishReason = Literal["stop", "length", "tool_calls"]


class ChatFunctionCall(BaseModel):
    name: str
    arguments: str = ""


class ChatToolCall(BaseModel):
    id: str
    type: Literal["function"] = "function"
    function: ChatFunctionCall


class ChatAnswer(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str | None
    reasoning_content: str | None
    tool_calls: list[ChatToolCall] | None


class ChatLogprobs(BaseModel):
    content: list[TokenLogprob]


class ChatChoice(BaseModel):
    index: int = 0
    message: ChatAnswer
    logprobs: ChatLogprobs | None
    finish_reason: FinishReason


class ChatCompletion(Accounted):
    object: Literal["chat.completion"] = "chat.completion"
    choices: list[ChatChoice]


class ChatWriter(ChunkWriter):
    id_prefix = "chatcmpl-"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: ChatRequest, model: str, progress: Progress) -> None:
        super().__init__(body, model, progress)
        self._text = self._reasoning = ""
        self._calls: list[ChatToolCall] = []
        self._logprobs = ChatLogprobs(content=[]) if body.logprobs or body.top_logprobs else None

    def opening(self) -> Iterator[str]:
        yield self._delta(role="assistant", content="")

    def keep_alive(self) -> Iterator[str]:
        yield self._delta()

    def take(self, event: Event) -> Iterator[str]:
        match event:
            case Reasoning(text):
                self._reasoning += text
                yield self._delta(reasoning_content=text)
            case Text(text):
                self._text += text
                yield self._delta(content=text)
            case CallOpened(index, name):
                call = ChatToolCall(id=new_id("call_"), function=ChatFunctionCall(name=name))
                self._calls.append(call)
                yield self._delta(tool_calls=[{"index": index, **call.model_dump()}])
            case CallArguments(index, text):
                self._calls[index].function.arguments += text
                yield self._delta(tool_calls=[{"index": index, "function": {"arguments": text}}])
            case Logprob() if self._logprobs:
                self._logprobs.content.append(entry := TokenLogprob.of_event(event))
                yield self._chunk({"delta": {}, "logprobs": {"content": [entry.model_dump()]}})
            case Ended():
                self._end = event
                yield from self._closing({"delta": {}, "finish_reason": self._finish_reason()})

    def whole(self) -> ChatCompletion:
        answer = ChatAnswer(
            content=self._text or (None if self._calls else ""),
            reasoning_content=self._reasoning or None,
            tool_calls=self._calls or None,
        )
        choice = ChatChoice(
            message=answer, logprobs=self._logprobs, finish_reason=self._finish_reason()
        )
        return ChatCompletion(choices=[choice], **self._accounted())

    def _delta(self, **delta: Any) -> str:
        return self._chunk({"delta": delta})

    def _finish_reason(self) -> FinishReason:
        return "length" if self._end.was_cut else "tool_calls" if self._calls else "stop"


def chat_router(service: Service) -> APIRouter:
    router = api_router("OpenAI", OpenAIErrorReply)

    @router.post("/chat/completions", response_model=ChatCompletion, responses=ALSO_STREAMS)
    async def create_chat_completion(body: ChatRequest) -> Response:
        generation = await service.generate(body.request())
        writer = ChatWriter(body, service.model_name, generation.progress)
        return Delivery(generation, writer, body.stream)

    return router
