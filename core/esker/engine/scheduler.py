"""Decides which rows each step runs. It holds no tensors."""

import itertools
import secrets
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from ..errors import DeviceError, EskerError
from ..experts import ExpertCounts
from ..state.layout import SavedSequence
from ..tensor import WINDOW_ROWS
from .messages import Batch, Span
from .pipeline import Pipeline
from .sampling import Sampling

FinishReason = Literal["stop", "length", "cancelled", "error"]


@dataclass(eq=False)
class Job:
    """One request's tokens and progress."""

    tokens: list[int]
    """The prompt, and then the reply as it grows."""
    max_tokens: int
    sampling: Sampling
    end_tokens: Collection[int] = ()
    script: Sequence[int] = ()
    """Tokens that replace the first samples, for measurements and tests."""

    cancelled: bool = False
    """May be set at any time, from any thread. The job ends before the next round."""

    prompt_length: int = field(init=False)
    seed: int = field(init=False)
    sequence: int = -1
    processed: int = 0
    parked: SavedSequence | None = None
    """Its state, while older jobs have its pages."""
    finish_reason: FinishReason | None = None
    error: Exception | None = None
    prefill_seconds: float = 0.0
    decode_seconds: float = 0.0
    experts: ExpertCounts = field(default_factory=ExpertCounts)
    """Of the steps that it took part in."""

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)
        self.seed = secrets.randbits(64) if self.sampling.seed is None else self.sampling.seed

    @property
    def reply(self) -> list[int]:
        return self.tokens[self.prompt_length :]

    @property
    def reading(self) -> bool:
        return self.processed < self.prompt_length


def not_a_number(position: int) -> EskerError:
    return EskerError(
        f"The model's output is not a number at position {position}."
        " The file is probably damaged: download or convert it again."
    )


class Scheduler:
    """Each round decodes every running job in one window, then reads one chunk of one prompt.

    When jobs together outgrow the context, the youngest is parked in RAM until there is room.
    """

    def __init__(self, pipeline: Pipeline, context: int, parallel: int) -> None:
        self._pipeline, self._context = pipeline, context
        self._parallel = min(parallel, WINDOW_ROWS)
        self._waiting: deque[Job] = deque()
        self._running: list[Job] = []
        self._sequences = itertools.count()

    def new_sequence(self) -> int:
        return next(self._sequences)

    @property
    def idle(self) -> bool:
        return not self._running and not self._waiting

    def check_length(self, tokens: int) -> None:
        if tokens > self._context:
            raise EskerError(
                f"The prompt has {tokens} tokens, but the context holds {self._context}."
                " Shorten it, or raise --context."
            )

    def submit(self, job: Job) -> None:
        self.check_length(job.prompt_length)
        job.max_tokens = min(job.max_tokens, self._context - job.prompt_length + 1)
        self._waiting.append(job)

    def run_round(self) -> None:
        self._drop_cancelled()
        self._park()
        self._admit()
        if decoding := [job for job in self._running if not job.reading]:
            self._run(decoding)
        if reading := next((job for job in self._running if job.reading), None):
            self._run([reading])

    def _drop_cancelled(self) -> None:
        for job in [job for job in self._waiting if job.cancelled]:
            self._waiting.remove(job)
            job.finish_reason, job.parked = "cancelled", None
        for job in [job for job in self._running if job.cancelled]:
            self._end(job, "cancelled")

    def _fit(self, jobs: Sequence[Job]) -> bool:
        return sum(len(job.tokens) for job in jobs) <= self._context

    def _park(self) -> None:
        while not self._fit(self._running):
            job = self._running[-1]
            job.parked = self._pipeline.save(job.sequence) if job.processed else None
            self._pipeline.release(job.sequence)
            self._waiting.appendleft(self._running.pop())

    def _admit(self) -> None:
        while self._waiting and len(self._running) < self._parallel:
            if not self._fit([*self._running, self._waiting[0]]):
                return
            job = self._waiting.popleft()
            job.sequence = self.new_sequence()
            self._running.append(job)
            if job.parked:
                with self._failing([job]):
                    self._pipeline.load(job.sequence, job.parked)
                job.parked = None

    @contextmanager
    def _failing(self, jobs: Sequence[Job]) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # The other jobs' threads were not interrupted themselves.
            interrupted = DeviceError("A step was interrupted half way. Load the model again.")
            for job in jobs:
                job.error = error if isinstance(error, Exception) else interrupted
                self._end(job, "error")
            raise

    def _span(self, job: Job) -> Span:
        # Chunks end on fixed positions, so that a prompt's result never depends on the traffic.
        chunk = self._pipeline.chunk
        end = min(len(job.tokens), (job.processed // chunk + 1) * chunk)
        draws = (job.sampling.draw(job.seed, job.tokens),) if end == len(job.tokens) else ()
        return Span.of(job.sequence, job.tokens, job.processed, end, draws)

    def _run(self, jobs: Sequence[Job]) -> None:
        started, counts, reading = time.perf_counter(), self._pipeline.counts(), jobs[0].reading
        spans = tuple(map(self._span, jobs))
        with self._failing(jobs):
            sampled = iter(self._pipeline.step(Batch(spans)).tokens)
        for job, span in zip(jobs, spans, strict=True):
            job.processed = span.end
            if span.draws:
                self._accept(job, next(sampled))
        if not any(job.reading for job in self._running):
            self._pipeline.settle()
        seconds, counts = time.perf_counter() - started, self._pipeline.counts() - counts
        for job in jobs:
            job.experts += counts
            job.prefill_seconds += seconds * reading
            job.decode_seconds += seconds * (not reading)

    def _accept(self, job: Job, token: int) -> None:
        if token < 0:
            job.error = not_a_number(job.processed - 1)
            self._end(job, "error")
            return
        made = len(job.tokens) - job.prompt_length
        job.tokens.append(job.script[made] if made < len(job.script) else token)
        if job.tokens[-1] in job.end_tokens:
            self._end(job, "stop")
        elif made + 1 >= job.max_tokens:
            self._end(job, "length")

    def _end(self, job: Job, reason: FinishReason) -> None:
        job.finish_reason = reason
        self._running.remove(job)
        self._pipeline.release(job.sequence)
