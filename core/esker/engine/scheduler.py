"""Decides which rows each step runs. It holds no tensors."""

import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

from ..errors import ContextLengthError, DeviceError, EskerError
from ..tensor import WINDOW_ROWS
from .drafter import Drafter
from .guide import mask_of
from .job import FinishReason, Job
from .messages import Batch, Draw, Result, Span
from .pipeline import Pipeline
from .reading import chunk_ends
from .relay import Passage
from .seating import Seat, Seating
from .speculation import Speculation
from .staggering import Staggering
from .taking import take_tokens

_CHECK = Draw()
"""Its token is thrown away. It shows a fault before a chunk's state is kept."""


class Scheduler:
    """Each round runs one window for all that fit in it, then one chunk of one prompt, in turn.

    Where there are only replies, they may go through the stages in groups: a round then ends with
    the oldest group's tokens, and leaves the others under way.

    When jobs together outgrow the context, the youngest is suspended until there is room.
    """

    def __init__(
        self, pipeline: Pipeline, seating: Seating, vocabulary: int, drafter: Drafter | None = None
    ) -> None:
        self._speculation = Speculation(drafter, vocabulary) if drafter else None
        self._pipeline, self.seating, self._vocabulary = pipeline, seating, vocabulary
        self._waiting: deque[Job] = deque()
        self._suspended: deque[Seat] = deque()
        self._running: list[Seat] = []
        self._turns: deque[Seat] = deque()
        self._staggering = Staggering()
        self._under_way: deque[tuple[dict[Seat, Span], Future[Passage]]] = deque()

    def new_sequence(self) -> int:
        """For work outside any job, while idle. It has the whole context to itself."""
        self.seating.park_all()
        return self.seating.slots.new_sequence()

    @property
    def idle(self) -> bool:
        return not (self._running or self._suspended or self._waiting)

    @property
    def longest_job(self) -> int:
        return max((len(job.tokens) for job in self._jobs()), default=0)

    @contextmanager
    def replacing_stages(self, context: int) -> Iterator[None]:
        """The block gives `seating` new limits. `context` holds `longest_job`, and fits them."""
        self.seating.limits = replace(self.seating.limits, context=context)
        self._make_room()
        try:
            with self._failing(self._running), self.seating.set_aside():
                yield
        finally:  # those that were not running outlast a failure
            for job in self._jobs():
                job.fit(self._context)
            for seat in (seat for seat in (*self._running, *self._suspended) if seat.ends):
                job, chunk = seat.job, self.seating.limits.chunk
                seat.ends = chunk_ends(job.processed, job.prompt_length, chunk, seat.ends)

    def check_length(self, tokens: int) -> None:
        if tokens > self._context:
            raise ContextLengthError(tokens, self._context)

    def submit(self, job: Job) -> None:
        self.check_length(job.prompt_length)
        job.sampling.check_tokens(self._vocabulary)
        job.fit(self._context)
        self._waiting.append(job)

    def run_round(self) -> None:
        if self._pipeline.windows_at_once > 1 and self._has_only_replies():
            self._run_replies()
        else:
            self.catch_up()
            self._run_everything()

    def catch_up(self) -> None:
        """Ends the windows that are under way, whose state is a token ahead of their jobs."""
        while self._under_way:
            self._end_oldest_group()

    def cancel_all(self) -> None:
        self.catch_up()
        for job in self._jobs():
            job.cancelled = True
        self._drop_cancelled()

    @property
    def _context(self) -> int:
        return self.seating.limits.context

    @property
    def _short(self) -> int:
        return max(WINDOW_ROWS, self._pipeline.short_prompt_rows)

    def _jobs(self) -> list[Job]:
        return [*self._waiting, *(seat.job for seat in (*self._suspended, *self._running))]

    def _run_everything(self) -> None:
        self._drop_cancelled()
        self._make_room()
        self._admit()
        window = self._window()
        reader = self._next_reader()
        if window:
            self._run(window)
        if reader:
            self._run({reader: reader.ends[0]})

    def _has_only_replies(self) -> bool:
        """Several, and nobody has to come or go."""
        next_in_line = [seat.job for seat in self._suspended] or self._waiting
        return (
            len(self._running) > 1
            and self._room() >= 0
            and not any(seat.ends for seat in self._running)
            and not any(job.cancelled for job in self._jobs())
            and not (next_in_line and self._fits(next_in_line[0]))
        )

    def _run_replies(self) -> None:
        replies = len(self._running)
        staggers = self._staggering.pays(replies)
        if self._under_way and not staggers:
            self.catch_up()
            return
        started = time.perf_counter()
        self._make_room()
        if staggers:
            self._start_groups()
            tokens = self._end_oldest_group() if self._under_way else 0
        else:
            self._run(self._window())
            tokens = replies
        self._staggering.note(replies, tokens, time.perf_counter() - started)

    def _start_groups(self) -> None:
        if not self._under_way:
            with self._failing(self._running):
                self._pipeline.settle()
        size = -(-len(self._running) // self._pipeline.windows_at_once)
        started = {seat for spans, _ in self._under_way for seat in spans}
        ready = [seat for seat in self._running if seat not in started]
        for at in range(0, len(ready), size):
            if spans := self._spans({seat: len(seat.job.tokens) for seat in ready[at : at + size]}):
                self._under_way.append((spans, self._pipeline.start(self._batch(spans))))

    def _end_oldest_group(self) -> int:
        """Says how many tokens it gave."""
        spans, under_way = self._under_way.popleft()
        with self._failing(spans):
            passage = under_way.result()
            assert passage.result
            self._take(spans, passage.result)
        for seat in spans:
            seat.job.charge(passage.times.total, passage.counts, passage.times, reading=False)
        return len(spans)

    def _drop_cancelled(self) -> None:
        for job in [job for job in self._waiting if job.cancelled]:
            self._waiting.remove(job)
            job.finish_reason = "cancelled"
        for seat in [seat for seat in self._suspended if seat.job.cancelled]:
            self._suspended.remove(seat)
            seat.job.finish_reason = "cancelled"
        for seat in [seat for seat in self._running if seat.job.cancelled]:
            self._end(seat, "cancelled")

    def _room(self) -> int:
        return self._context - sum(len(seat.job.tokens) for seat in self._running)

    def _make_room(self) -> None:
        if self.seating.spare_tokens() >= 0:
            return
        with self._failing(self._running):
            self.seating.make_room()
            while self._room() < 0:
                self.seating.suspend(youngest := self._running[-1])
                self._running.pop()
                if youngest.parked:
                    self._suspended.appendleft(youngest)
                else:
                    self._waiting.appendleft(youngest.job)

    def _fits(self, job: Job) -> bool:
        return len(self._running) < len(self.seating.slots) and len(job.tokens) <= self._room()

    def _admit(self) -> None:
        while self._suspended:
            if not self._fits(self._suspended[0].job):
                return
            self._running.append(seat := self._suspended.popleft())
            with self._failing([seat]):
                self.seating.resume(seat)
        for job in list(self._waiting):
            if not self._fits(job):
                return
            readers = (seat.job for seat in self._running if seat.ends)
            if not any(self.seating.gains_by_waiting(job, reader) for reader in readers):
                self._waiting.remove(job)
                self._begin(job)

    def _begin(self, job: Job) -> None:
        started = time.perf_counter()
        try:
            self._running.append(self.seating.seat(job))
        except BaseException as error:
            job.error, job.finish_reason = _as_exception(error), "error"
            if job.slot is not None:
                self.seating.slots.clear(self.seating.slots[job.slot])
            raise
        job.prefill_seconds += time.perf_counter() - started

    def _window(self) -> dict[Seat, int]:
        """Where each one's rows end: every reply's next token, then what is short of prompts."""
        window = {seat: len(seat.job.tokens) for seat in self._running if not seat.ends}
        room = WINDOW_ROWS - len(window)
        for seat in self._running:
            if room and seat.ends and self._is_short(seat):
                window[seat] = min(seat.ends[0], seat.job.processed + room)
                room -= window[seat] - seat.job.processed
        return window

    def _is_short(self, seat: Seat) -> bool:
        return seat.ends[0] - seat.job.processed <= self._short

    def _next_reader(self) -> Seat | None:
        readers = [seat for seat in self._running if seat.ends and not self._is_short(seat)]
        if not readers and not self._turns:
            return None
        newcomers = [seat for seat in readers if seat not in self._turns]
        self._turns = deque(newcomers + [seat for seat in self._turns if seat in readers])
        self._turns.rotate(-1)
        return self._turns[-1] if readers else None

    @contextmanager
    def _failing(self, seats: Collection[Seat]) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            failed = [seat for seat in seats if seat in self._running]
            while self._under_way:  # they may be among those, and cannot outlast a stage anyway
                failed += (seat for seat in self._under_way.pop()[0] if seat not in failed)
            for seat in failed:
                self._fail(seat, _as_exception(error))
            raise

    def _span(self, seat: Seat, end: int) -> Span:
        job = seat.job
        draws: tuple[Draw, ...] = () if job.marks is None else (_CHECK,)
        if end == len(job.tokens):
            draw = job.sampling.draw(job.seed, job.tokens)
            if job.guide:
                draw = replace(draw, mask=mask_of(job.guide, self._vocabulary))
            draws = (draw,)
        span = Span.of(seat.slot.sequence, job.tokens, job.processed, end, draws)
        return job.image_feed.fill(span) if job.image_feed else span

    def _spans(self, ends: Mapping[Seat, int]) -> dict[Seat, Span]:
        spans = {}
        for seat, end in ends.items():
            try:
                spans[seat] = self._span(seat, end)
            except EskerError as error:
                self._fail(seat, error)
        return spans

    def _run(self, ends: Mapping[Seat, int]) -> None:
        pipeline, started = self._pipeline, time.perf_counter()
        counts, times = pipeline.counts(), pipeline.times()
        if not (spans := self._spans(ends)):
            return
        reading = [seat.job.reading for seat in spans]
        with self._failing(spans):
            if self._speculation:
                spans = self._speculation.with_drafts(spans, self.seating.spare_tokens())
            self._take(spans, pipeline.step(self._batch(spans)))
            if not any(map(self._has_a_chunk_left, self._running)):
                pipeline.settle()
        seconds = time.perf_counter() - started
        if self._speculation:
            self._speculation.note_seconds(seconds)
        counts, times = pipeline.counts() - counts, (pipeline.times() - times).within(seconds)
        for seat, was_reading in zip(spans, reading, strict=True):
            seat.job.charge(seconds, counts, times, was_reading)

    def _has_a_chunk_left(self, seat: Seat) -> bool:
        edges = pairwise([seat.job.processed, *seat.ends])
        return bool(seat.ends) and any(end - start > self._short for start, end in edges)

    def _batch(self, spans: Mapping[Seat, Span]) -> Batch:
        keep_logits = any(seat.job.top_logprobs is not None for seat in spans)
        wanted = self._speculation.hidden_rows if self._speculation else 0
        is_near = wanted and any(span.end + wanted > len(s.job.tokens) for s, span in spans.items())
        return Batch(tuple(spans.values()), keep_logits, keep_hidden=wanted if is_near else 0)

    def _take(self, spans: dict[Seat, Span], result: Result) -> None:
        row, accepted, at_chunk_end = 0, {}, []
        for seat, span in spans.items():
            if seat.ends[:1] == [span.end]:
                del seat.ends[0]
                at_chunk_end.append(seat)
            take_tokens(seat.job, span, result, row)
            row, seat.slot.length = row + len(span.draws), seat.job.processed
            if span.tentative:
                accepted[span.sequence] = seat.job.processed - span.end + span.tentative
        if accepted:
            self._pipeline.commit(accepted)
        if self._speculation:
            self._speculation.observe(spans, result)
        for seat in spans:
            if seat.job.finish_reason:
                self._end(seat, seat.job.finish_reason)
            elif seat.ends and seat in at_chunk_end:
                self.seating.note_chunk_end(seat)

    def _fail(self, seat: Seat, error: Exception) -> None:
        seat.job.error = error
        self._end(seat, "error")

    def _end(self, seat: Seat, reason: FinishReason) -> None:
        seat.job.finish_reason = reason
        self._running.remove(seat)
        self.seating.leave(seat)


def _as_exception(error: BaseException) -> Exception:
    """The other jobs' threads were not interrupted themselves."""
    interrupted = DeviceError("A step was interrupted half way. Load the model again.")
    return error if isinstance(error, Exception) else interrupted
