"""What a reply cost and how likely it was, as OpenAI's APIs and llama.cpp report them."""

from collections.abc import Sequence

from pydantic import BaseModel

from ...chat.events import Candidate, Ended, Logprob
from ..service import Progress

_IMPOSSIBLE = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


class PromptDetails(BaseModel):
    cached_tokens: int


class CompletionDetails(BaseModel):
    reasoning_tokens: int


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails
    completion_tokens_details: CompletionDetails

    @classmethod
    def of(cls, progress: Progress, end: Ended) -> "Usage":
        return cls(
            prompt_tokens=progress.prompt_tokens,
            completion_tokens=end.tokens,
            total_tokens=progress.prompt_tokens + end.tokens,
            prompt_tokens_details=PromptDetails(cached_tokens=progress.cached_tokens),
            completion_tokens_details=CompletionDetails(reasoning_tokens=end.reasoning_tokens),
        )


class Timings(BaseModel):
    cache_n: int
    prompt_n: int
    prompt_ms: float
    prompt_per_token_ms: float
    prompt_per_second: float
    predicted_n: int
    predicted_ms: float
    predicted_per_token_ms: float
    predicted_per_second: float

    @classmethod
    def of(cls, progress: Progress, end: Ended) -> "Timings":
        read = progress.prompt_tokens - progress.cached_tokens
        steps = max(end.tokens - 1, 0)  # the first token comes with the prompt
        return cls(
            cache_n=progress.cached_tokens,
            prompt_n=read,
            prompt_ms=1000 * progress.prefill_seconds,
            prompt_per_token_ms=_ratio(1000 * progress.prefill_seconds, read),
            prompt_per_second=_ratio(read, progress.prefill_seconds),
            predicted_n=end.tokens,
            predicted_ms=1000 * progress.decode_seconds,
            predicted_per_token_ms=_ratio(1000 * progress.decode_seconds, steps),
            predicted_per_second=_ratio(steps, progress.decode_seconds),
        )


def _ratio(above: float, below: float) -> float:
    return above / below if below else 0.0


class TokenChance(BaseModel):
    token: str
    bytes: Sequence[int]
    logprob: float

    @classmethod
    def of(cls, candidate: Candidate) -> "TokenChance":
        return cls(
            token=candidate.spelling.decode(errors="replace"),
            bytes=list(candidate.spelling),
            logprob=max(_IMPOSSIBLE, candidate.logprob),
        )


class TokenLogprob(TokenChance):
    top_logprobs: list[TokenChance]

    @classmethod
    def of_event(cls, event: Logprob) -> "TokenLogprob":
        likeliest = [TokenChance.of(candidate) for candidate in event.likeliest]
        return cls(**dict(TokenChance.of(event.chosen)), top_logprobs=likeliest)
