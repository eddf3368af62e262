"""An answer, finished or still coming."""

import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from ..chat.reasoning import Part, ReplyDecoder
from ..engine.scheduler import FinishReason, Job
from ..experts import ExpertCounts


class Reply:
    """Iterate over it for the answer as it comes. Leaving the loop or dropping it cancels it."""

    def __init__(self, job: Job, advance: Callable[[], None], decoder: ReplyDecoder | None) -> None:
        self._job, self._advance, self._decoder = job, advance, decoder
        self._decoded = job.prompt_length
        self.text = ""
        """The answer so far."""
        self.reasoning = ""
        """What a chat model thought before it."""
        weakref.finalize(self, setattr, job, "cancelled", True)

    def __iter__(self) -> Iterator[str]:
        with closing(self.parts()) as parts:
            yield from (piece for kind, piece in parts if kind == "text")

    def parts(self) -> Generator[Part, None, None]:
        """Like iterating, but gives ("reasoning", piece) and ("text", piece)."""
        job = self._job
        try:
            while True:
                finished = job.finish_reason is not None
                yield from self._new_parts(finished)
                if finished:
                    break
                self._advance()
        finally:
            job.cancelled = True
        if job.error:
            raise job.error

    def _new_parts(self, finished: bool) -> list[Part]:
        tokens = self._job.tokens[self._decoded :]
        self._decoded += len(tokens)
        if not self._decoder:
            return []
        spoken = [token for token in tokens if token not in self._job.end_tokens]
        parts = [part for token in spoken for part in self._decoder.push(token)]
        parts += self._decoder.flush() if finished else ()
        self.text += "".join(piece for kind, piece in parts if kind == "text")
        self.reasoning += "".join(piece for kind, piece in parts if kind == "reasoning")
        return parts

    @property
    def message(self) -> dict[str, str]:
        """The reply as the next entry of a chat's history."""
        thought = {"reasoning_content": self.reasoning} if self.reasoning else {}
        return {"role": "assistant", "content": self.text, **thought}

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
