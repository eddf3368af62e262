"""The worker's jobs, and how much of each the front has been told."""

import time
from dataclasses import dataclass

from ..api.figures import describe
from ..api.runtime import Runtime
from ..chat.matcher import GrammarError
from ..chat.order import Order
from ..engine.job import Job
from ..errors import EskerError
from .bugs import report_bug
from .service import WorkerError
from .wire import Outcome, Update

_REPORT_SECONDS = 0.05
"""Tokens are sent together, since each message wakes the front on a core that the engine needs."""


@dataclass
class _Entry:
    job: Job
    told: int = 0
    """Tokens of its reply."""

    @property
    def urgent(self) -> bool:
        job = self.job
        is_first = not self.told and len(job.tokens) > job.prompt_length
        return is_first or job.finish_reason is not None


class Jobs:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._tokenizer = runtime, runtime.tokenizer_if_any
        self._entries: dict[int, _Entry] = {}
        self._due = 0.0
        self._last_decoded: list[Job] = []

    @property
    def busy(self) -> bool:
        return bool(self._entries)

    @property
    def latest(self) -> list[Job]:
        """Those that are decoding, or else the last that did."""
        return [e.job for e in self._entries.values() if e.job.decoded] or self._last_decoded

    def submit(self, number: int, order: Order) -> Update | None:
        """Returns the last update of a job that cannot start."""
        try:
            job = order.job(self._tokenizer)
            self._runtime.ids(job.tokens)  # the vocabulary may be smaller than the tokenizer's
            self._runtime.submit(job)
        except EskerError as error:
            return Update(number, outcome=Outcome("error", error))
        except Exception as error:
            return Update(number, outcome=Outcome("error", WorkerError(report_bug(error))))
        self._entries[number] = _Entry(job)
        return None

    def cancel(self, number: int) -> None:
        if entry := self._entries.get(number):
            entry.job.cancelled = True

    def advance(self) -> list[Update]:
        """Runs one round, and returns the updates that are due."""
        self._runtime.advance()
        now = time.monotonic()
        if now < self._due and not any(entry.urgent for entry in self._entries.values()):
            return []
        self._due = now + _REPORT_SECONDS
        return [self._update(number) for number in list(self._entries)]

    def _update(self, number: int) -> Update:
        entry = self._entries[number]
        job, told, outcome = entry.job, entry.told, None
        entry.told = len(job.tokens) - job.prompt_length
        if job.finish_reason:
            del self._entries[number]
            self._last_decoded = [job] if job.decoded else self._last_decoded
            error, figures = _failure(job.error), describe(self._runtime, job)
            outcome = Outcome(job.finish_reason, error, job.experts, job.times, figures)
        return Update(
            number,
            job.tokens[job.prompt_length + told :],
            job.logprobs[told:],
            job.cached,
            job.processed,
            job.prefill_seconds,
            job.decode_seconds,
            outcome,
        )


def _failure(error: Exception | None) -> EskerError | None:
    """A grammar's failure is the client's mistake, which no second try would mend."""
    if error is None or isinstance(error, GrammarError):
        return error
    return WorkerError(str(error) if isinstance(error, EskerError) else report_bug(error))
