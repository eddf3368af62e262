"""One reply in the front: the worker's tokens become events, whether or not anybody reads them."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable, Iterable
from itertools import zip_longest

from ..chat.events import Ended, Event
from ..chat.order import Order
from ..chat.parser import ReplyParser
from ..errors import EskerError
from .bugs import report_bug
from .service import Progress, WorkerError
from .wire import Outcome, Update


class QueuedGeneration:
    def __init__(
        self,
        client: Hashable,
        order: Order,
        parser: ReplyParser,
        withdraw: Callable[["QueuedGeneration"], None],
    ) -> None:
        self.client, self.order, self._parser, self._withdraw = client, order, parser, withdraw
        self.progress = Progress(len(order.tokens))
        self.number: int | None = None
        """By which the worker knows it, once it has left the queue."""
        self.tokens = self._processed = 0
        self.queue_seconds = 0.0
        self.first_token_seconds: float | None = None
        self.ending: str | None = None
        """Why no more events will come."""
        self.outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        """Set once it holds no place any more, which may be after its last event."""
        self._created = time.monotonic()
        self._events: deque[Event] = deque()
        self._error: EskerError | None = None
        self._news = asyncio.Event()

    @property
    def tokens_read(self) -> int:
        """Of the prompt."""
        progress = self.progress
        return max(0, min(self._processed, progress.prompt_tokens) - progress.cached_tokens)

    async def events(self, quiet_seconds: float) -> AsyncIterator[Event | None]:
        while True:
            while self._events:
                yield self._events.popleft()
            if self._error:
                raise self._error
            if self.ending:
                return
            self._news.clear()
            alarm = asyncio.get_running_loop().call_later(quiet_seconds, self._news.set)
            try:
                await self._news.wait()
            finally:
                alarm.cancel()
            if not self._events and not self.ending:
                yield None

    def cancel(self) -> None:
        self._end("cancelled", WorkerError("The request was cancelled."))

    def fail(self, error: EskerError) -> None:
        self._end("error", error)

    def leave_queue(self, number: int | None) -> None:
        self.number, self.queue_seconds = number, time.monotonic() - self._created

    def take(self, update: Update) -> None:
        progress = self.progress
        progress.cached_tokens, self._processed = update.cached, update.processed
        progress.prefill_seconds = update.prefill_seconds
        progress.decode_seconds = update.decode_seconds
        self.tokens += len(update.tokens)
        if update.tokens and self.first_token_seconds is None:
            self.first_token_seconds = time.monotonic() - self._created
        if update.outcome:
            self.outcome.set_result(update.outcome)
        try:
            self._parse(update)
        except EskerError as error:
            self.fail(error)
        except Exception as error:
            self.fail(WorkerError(report_bug(error)))

    def _parse(self, update: Update) -> None:
        for token, logprobs in zip_longest(update.tokens, update.logprobs):
            if not self.ending:
                self._add(self._parser.push(token, logprobs))
        if update.outcome and not self.ending:
            if (reason := update.outcome.reason) == "stop" or reason == "length":
                self._add(self._parser.finish(reason))
            else:
                self.fail(update.outcome.error or WorkerError("The engine dropped the request."))

    def _add(self, events: Iterable[Event]) -> None:
        for event in events:
            self._events.append(event)
            self._news.set()
            if isinstance(event, Ended):
                self._end(event.reason, None)

    def _end(self, ending: str, error: EskerError | None) -> None:
        if not self.ending:
            self.ending, self._error = ending, error
            self._news.set()
            if not self.outcome.done():
                self._withdraw(self)
