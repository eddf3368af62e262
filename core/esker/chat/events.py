"""What a reply is made of, in any API."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

EndReason = Literal["stop", "stop_string", "length", "context", "tool_calls"]


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class CallOpened:
    index: int
    """From 0, within the reply."""
    name: str


@dataclass(frozen=True)
class CallArguments:
    """A call's pieces join to a JSON object, unless it was cut short or is the model's bad JSON."""

    index: int
    text: str


@dataclass(frozen=True)
class Candidate:
    token: int
    spelling: bytes
    logprob: float


@dataclass(frozen=True)
class Logprob:
    """Of one token of the answer."""

    chosen: Candidate
    likeliest: Sequence[Candidate]


@dataclass(frozen=True)
class Ended:
    reason: EndReason
    stop_string: str | None = None
    tokens: int = 0
    """All that the reply took, its reasoning included."""
    reasoning_tokens: int = 0

    @property
    def was_cut(self) -> bool:
        return self.reason in ("length", "context")


Event = Reasoning | Text | CallOpened | CallArguments | Logprob | Ended
