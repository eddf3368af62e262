"""An answer, finished or still coming."""

import weakref
from collections.abc import Callable, Iterator

from ..engine.scheduler import FinishReason, Job
from ..experts import ExpertCounts
from ..formats import Tokenizer


class Reply:
    """Iterate over it for the text as it comes. Leaving the loop, or dropping it, cancels it."""

    def __init__(self, job: Job, advance: Callable[[], None], tokenizer: Tokenizer | None) -> None:
        self._job, self._advance = job, advance
        self._decoder = tokenizer.stream() if tokenizer else None
        self._decoded = job.prompt_length
        self.text = ""
        """What has come so far."""
        weakref.finalize(self, setattr, job, "cancelled", True)

    def __iter__(self) -> Iterator[str]:
        job = self._job
        try:
            while True:
                finished = job.finish_reason is not None
                if piece := self._new_text(finished):
                    self.text += piece
                    yield piece
                if finished:
                    break
                self._advance()
        finally:
            job.cancelled = True
        if job.error:
            raise job.error

    def _new_text(self, finished: bool) -> str:
        tokens = self._job.tokens[self._decoded :]
        self._decoded += len(tokens)
        if not self._decoder:
            return ""
        pieces = [self._decoder.push(t) for t in tokens if t not in self._job.end_tokens]
        return "".join(pieces) + (self._decoder.flush() if finished else "")

    @property
    def tokens(self) -> list[int]:
        return self._job.reply

    @property
    def prompt_tokens(self) -> int:
        return self._job.prompt_length

    @property
    def finish_reason(self) -> FinishReason | None:
        """None while it runs; "stop" at an end token; "length" at `max_tokens` or the context."""
        job = self._job
        return job.finish_reason or ("cancelled" if job.cancelled else None)

    @property
    def prefill_tps(self) -> float:
        return _rate(min(self._job.processed, self.prompt_tokens), self._job.prefill_seconds)

    @property
    def decode_tps(self) -> float:
        """The first token comes with the prompt, and is not counted."""
        return _rate(self._job.processed - self.prompt_tokens, self._job.decode_seconds)

    @property
    def experts(self) -> ExpertCounts:
        return self._job.experts


def _rate(tokens: int, seconds: float) -> float:
    return tokens / seconds if seconds else 0.0
