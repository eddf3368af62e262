"""A reply's events become a response of OpenAI's Responses."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...chat.events import CallArguments, CallOpened, Ended, Event, Logprob, Reasoning, Text
from ..service import Progress
from .accounts import CompletionDetails, Timings, TokenLogprob
from .delivery import frame
from .failures import Failure
from .responses_output import (
    CustomCallItem,
    FunctionCallItem,
    IncompleteDetails,
    InputDetails,
    MessageItem,
    OutputItem,
    ReasoningItem,
    ResponseError,
    ResponseReply,
    ResponseUsage,
    SearchCallItem,
    Status,
    Steps,
)
from .responses_tools import Offer


class ResponseWriter:
    def __init__(
        self,
        reply: ResponseReply,
        offers: Mapping[str, Offer],
        progress: Progress,
        on_end: Callable[[ResponseReply], None],
    ) -> None:
        self._reply, self._offers, self._progress, self._on_end = reply, offers, progress, on_end
        self._numbers = itertools.count()
        self._item: OutputItem | None = None
        self._written = ""

    def opening(self) -> Iterator[str]:
        yield self._state("created")
        yield self._state("in_progress")

    def keep_alive(self) -> Iterator[str]:
        yield self._state("in_progress")

    def fail(self, failure: Failure) -> Iterator[str]:
        # Clients send a request again after any code that they do not know to be final.
        code = failure.code or "invalid_prompt"
        self._reply.status = "failed"
        self._reply.error = ResponseError(code=code, message=failure.message)
        yield self._state("failed")

    def take(self, event: Event) -> Iterator[str]:
        match event:
            case Reasoning(text):
                if not isinstance(self._item, ReasoningItem):
                    yield from self._open(ReasoningItem())
                yield from self._extend(text)
            case Text() | Logprob():
                if not isinstance(self._item, MessageItem):
                    yield from self._open(MessageItem())
                if isinstance(event, Text):
                    yield from self._extend(event.text)
                else:
                    yield from self._extend("", TokenLogprob.of_event(event))
            case CallOpened(_, name):
                yield from self._open(self._call(name))
            case CallArguments(_, text):
                yield from self._extend(text)
            case Ended():
                yield from self._end(event)

    def whole(self) -> ResponseReply:
        return self._reply

    def _call(self, name: str) -> OutputItem:
        match self._offers.get(name):
            case Offer(kind="tool_search"):
                return SearchCallItem()
            case Offer(kind="custom") as offer:
                return CustomCallItem(name=offer.name, namespace=offer.namespace)
            case Offer() as offer:
                return FunctionCallItem(name=offer.name, namespace=offer.namespace)
        return FunctionCallItem(name=name)  # the client tells the model that there is none

    def _open(self, item: OutputItem) -> Iterator[str]:
        yield from self._close("completed")
        self._item, self._written = item, ""
        yield self._item_event("output_item.added", item=item.model_dump())
        yield from self._steps(item, item.begin())

    def _extend(self, text: str, *logprobs: TokenLogprob) -> Iterator[str]:
        if item := self._item:
            self._written += text
            yield from self._steps(item, item.extend(text, list(logprobs)))

    def _close(self, status: Status) -> Iterator[str]:
        if item := self._item:
            item.status = status
            yield from self._steps(item, item.finish(self._written))
            yield self._item_event("output_item.done", item=item.model_dump())
            self._reply.output.append(item)

    def _end(self, end: Ended) -> Iterator[str]:
        reply, progress = self._reply, self._progress
        status: Status = "incomplete" if end.was_cut else "completed"
        yield from self._close(status)
        reply.status = status
        reply.incomplete_details = IncompleteDetails() if status == "incomplete" else None
        reply.timings = Timings.of(progress, end)
        reply.usage = ResponseUsage(
            input_tokens=progress.prompt_tokens,
            input_tokens_details=InputDetails(cached_tokens=progress.cached_tokens),
            output_tokens=end.tokens,
            output_tokens_details=CompletionDetails(reasoning_tokens=end.reasoning_tokens),
            total_tokens=progress.prompt_tokens + end.tokens,
        )
        self._on_end(reply)
        yield self._state(status)

    def _steps(self, item: OutputItem, steps: Steps) -> Iterator[str]:
        return (self._item_event(kind, item_id=item.id, **fields) for kind, fields in steps)

    def _item_event(self, kind: str, **fields: Any) -> str:
        return self._event(kind, output_index=len(self._reply.output), **fields)

    def _state(self, kind: str) -> str:
        return self._event(kind, response=self._reply.model_dump())

    def _event(self, kind: str, **fields: Any) -> str:
        head = {"type": f"response.{kind}", "sequence_number": next(self._numbers)}
        return frame(head | fields, named=True)
