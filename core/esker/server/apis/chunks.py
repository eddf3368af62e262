"""What Chat Completions and Completions share: their limits, and a stream of chunks."""

import time
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, Field

from ...chat.events import Ended
from ..service import Progress
from .accounts import Timings, Usage
from .controls import Controls, Stops, first_given
from .delivery import frame, new_id
from .failures import Failure
from .formats import ResponseFormat


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class CompletionControls(Controls):
    max_tokens: int | None = Field(None, ge=-1, lt=2**31, description="-1 sets no limit.")
    max_completion_tokens: int | None = Field(None, ge=-1, lt=2**31)
    n_predict: int | None = Field(None, ge=-1, lt=2**31)
    stop: str | Stops | None = None
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    json_schema: dict[str, Any] | None = None

    def controls(self) -> dict[str, Any]:
        limit = first_given(self.max_completion_tokens, self.max_tokens, self.n_predict)
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        schema = self.response_format.enforced() if self.response_format else None
        return super().controls() | {
            "max_tokens": None if limit == -1 else limit,
            "stop": [stop for stop in stops if stop],
            "json_schema": first_given(schema, self.json_schema),
        }


class Accounted(BaseModel):
    id: str
    created: int
    model: str
    usage: Usage
    timings: Timings


class ChunkWriter:
    id_prefix: str
    chunk_object: str

    def __init__(self, body: CompletionControls, model: str, progress: Progress) -> None:
        self._head = {"id": new_id(self.id_prefix), "created": int(time.time()), "model": model}
        self._usage_apart = bool(body.stream_options and body.stream_options.include_usage)
        self._progress = progress
        self._end = Ended("stop")

    def fail(self, failure: Failure) -> Iterator[str]:
        yield frame(failure.for_openai().model_dump())

    def _chunk(self, choice: dict[str, Any] | None, **more: Any) -> str:
        choices = [{"index": 0, "finish_reason": None, **choice}] if choice else []
        return frame({**self._head, "object": self.chunk_object, "choices": choices, **more})

    def _closing(self, choice: dict[str, Any]) -> Iterator[str]:
        accounts = Accounted(**self._accounted()).model_dump(include={"usage", "timings"})
        if self._usage_apart:
            yield self._chunk(choice)
            yield self._chunk(None, **accounts)
        else:
            yield self._chunk(choice, timings=accounts["timings"])
        yield "data: [DONE]\n\n"

    def _accounted(self) -> dict[str, Any]:
        return self._head | {
            "usage": Usage.of(self._progress, self._end),
            "timings": Timings.of(self._progress, self._end),
        }
