"""A message's content, in any API, as the text that the model reads."""

import re
from collections.abc import Sequence

from pydantic import BaseModel

# Claude Code starts its system prompt with a line that changes, which would spoil all reuse.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_KINDS = {"image": "image", "audio": "audio", "video": "video", "file": "file", "document": "file"}


class Part(BaseModel):
    """Clients resend their history, so no kind of part is refused."""

    type: str = "text"
    text: str | None = None
    refusal: str | None = None

    def readable(self) -> str:
        if self.text is not None or self.refusal is not None:
            return self.text or self.refusal or ""
        for word, kind in _KINDS.items():
            if word in self.type:
                return f"[{kind} omitted: this model reads only text]"
        return ""


def text_of(content: str | Sequence[Part] | None) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join(filter(None, (part.readable() for part in content)))


def instructions_of(content: str | Sequence[Part] | None) -> str:
    return _BILLING_LINE.sub("", text_of(content))
