"""The one request that every API is translated into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["system", "developer", "user", "assistant", "tool"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """A JSON schema."""
    strict: bool = False
    """Whether its arguments are enforced even when the model is free not to call it."""
    listed: bool = True
    """Whether the template shows it. One that a message describes need not change the prefix."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text, as the client sent it back."""


@dataclass(frozen=True)
class ImageSource:
    given: str | bytes = field(repr=False)
    """A URL, which may hold the data itself, or the contents of a file. Never a path."""
    name: str = ""
    """For errors."""


Piece = str | ImageSource
_UNSEEN = "[image omitted: this model reads only text]"


@dataclass(frozen=True)
class Message:
    role: Role
    content: str = ""
    reasoning: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str = ""
    """The call that a tool's message answers."""
    pieces: Sequence[Piece] = ()
    """If it has images: its content, for a model that reads them."""

    @classmethod
    def of(cls, role: Role, pieces: Sequence[Piece], **others: Any) -> "Message":
        kept = [piece for piece in pieces if piece]
        has_images = any(isinstance(piece, ImageSource) for piece in kept)
        return cls(role, as_text(kept), pieces=kept if has_images else (), **others)


def as_text(pieces: Sequence[Piece]) -> str:
    return "\n".join(piece if isinstance(piece, str) else _UNSEEN for piece in pieces if piece)


@dataclass(frozen=True, kw_only=True)
class Request:
    messages: Sequence[Message] = ()
    prompt: str | Sequence[int] | None = None
    """In place of messages: text or token ids, continued with no template."""
    prompt_has_controls: bool = False
    """Whether the text of a control token in `prompt` is that token."""
    continues: bool = False
    """Whether the reply carries on the last message, which is the assistant's."""

    tools: Sequence[Tool] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    named_tool: str | None = None
    """The one tool that must be called."""
    parallel_tool_calls: bool = True
    json_schema: Mapping[str, Any] | None = None
    gbnf: str | None = None

    max_tokens: int | None = None
    stop: Sequence[str] = ()
    ignore_end: bool = False
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """Those fields of `Sampling` that the client gave."""
    top_logprobs: int | None = None
    """None asks for no log-probabilities, and 0 for the chosen token's alone."""

    effort: Effort | None = None
    thinking_budget: int | None = None
    template_variables: Mapping[str, Any] = field(default_factory=dict)

    @property
    def must_call(self) -> bool:
        return self.tool_choice == "required" or self.named_tool is not None

    @property
    def may_call(self) -> bool:
        return self.must_call or self.tool_choice != "none"
