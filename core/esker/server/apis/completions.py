"""OpenAI's Completions: text or token ids, continued with no template."""

from collections.abc import Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, StrictInt

from ...chat.events import Ended, Event, Logprob, Text
from ...chat.request import Request
from ..service import Progress, Service
from .accounts import TokenLogprob
from .chunks import Accounted, ChunkWriter, CompletionControls
from .controls import TopLogprobs
from .delivery import ALSO_STREAMS, Delivery
from .failures import FieldError, OpenAIErrorReply
from .route import api_router

TokenIds = list[Annotated[StrictInt, Field(ge=0, lt=2**31)]]


class CompletionRequest(CompletionControls):
    prompt: str | TokenIds | list[str | TokenIds]
    parse_special: bool = Field(False, description="Reads a control token's text as that token.")
    logprobs: TopLogprobs | None = None

    def request(self) -> Request:
        return Request(
            prompt=self._only_prompt(),
            prompt_has_controls=self.parse_special,
            top_logprobs=self.logprobs,
            **self.controls(),
        )

    def _only_prompt(self) -> str | list[int]:
        if isinstance(self.prompt, str):
            return self.prompt
        prompts = [prompt for prompt in self.prompt if not isinstance(prompt, int)]
        if len(prompts) > 1:
            raise FieldError("prompt", "prompt holds several prompts. Send a request for each.")
        return prompts[0] if prompts else [t for t in self.prompt if isinstance(t, int)]


class CompletionLogprobs(BaseModel):
    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]
    text_offset: list[int] = Field(description="In characters, from the start of the reply.")

    @classmethod
    def of(cls, entries: list[TokenLogprob], offsets: list[int]) -> "CompletionLogprobs":
        return cls(
            tokens=[entry.token for entry in entries],
            token_logprobs=[entry.logprob for entry in entries],
            top_logprobs=[{c.token: c.logprob for c in [*e.top_logprobs, e]} for e in entries],
            text_offset=offsets,
        )


class CompletionChoice(BaseModel):
    index: int = 0
    text: str
    logprobs: CompletionLogprobs | None
    finish_reason: Literal["stop", "length"]


class Completion(Accounted):
    object: Literal["text_completion"] = "text_completion"
    choices: list[CompletionChoice]


class CompletionWriter(ChunkWriter):
    id_prefix = "cmpl-"
    chunk_object = "text_completion"

    def __init__(self, body: CompletionRequest, model: str, progress: Progress) -> None:
        super().__init__(body, model, progress)
        self._gives_logprobs = body.logprobs is not None
        self._text = ""
        self._entries: list[TokenLogprob] = []
        self._offsets: list[int] = []
        self._spelt = b""

    def opening(self) -> Iterator[str]:
        # Benchmarks take the first chunk for the first token, so only the headers go at once.
        return iter(())

    def keep_alive(self) -> Iterator[str]:
        yield self._chunk({"text": ""})

    def take(self, event: Event) -> Iterator[str]:
        match event:
            case Text(text):
                self._text += text
                yield self._chunk({"text": text})
            case Logprob():
                self._entries.append(TokenLogprob.of_event(event))
                self._offsets.append(len(self._spelt.decode(errors="ignore")))
                self._spelt += event.chosen.spelling
                latest = CompletionLogprobs.of(self._entries[-1:], self._offsets[-1:])
                yield self._chunk({"text": "", "logprobs": latest.model_dump()})
            case Ended():
                self._end = event
                yield from self._closing({"text": "", "finish_reason": self._finish_reason()})

    def whole(self) -> Completion:
        logprobs = CompletionLogprobs.of(self._entries, self._offsets)
        choice = CompletionChoice(
            text=self._text,
            logprobs=logprobs if self._gives_logprobs else None,
            finish_reason=self._finish_reason(),
        )
        return Completion(choices=[choice], **self._accounted())

    def _finish_reason(self) -> Literal["stop", "length"]:
        return "length" if self._end.was_cut else "stop"


def completions_router(service: Service) -> APIRouter:
    router = api_router("OpenAI", OpenAIErrorReply)

    @router.post("/completions", response_model=Completion, responses=ALSO_STREAMS)
    async def create_completion(body: CompletionRequest) -> Response:
        generation = await service.generate(body.request())
        writer = CompletionWriter(body, service.model_name, generation.progress)
        return Delivery(generation, writer, body.stream)

    return router
