"""A model's chat template: variables become text, and that text becomes tokens."""

from array import array
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import EskerError
from ..formats import ModelFile, Tokenizer
from ..formats.progress import printable
from ..formats.tokenizer import TokenMatcher
from ..formats.vocabulary import CHAT_TEMPLATE
from .disguise import Disguise
from .recent import Recent

_TOKEN_VARIABLES = {
    "bos": "bos_token",
    "eos": "eos_token",
    "padding": "pad_token",
    "unknown": "unk_token",
}
_GO_RAW = "Give a plain prompt with --raw, or use another build of the model."
_CACHED_TOKENS = 4 << 20
_ENTRY_TOKENS = 64  # what an entry itself takes


class ChatTemplate:
    """Only the template writes tags: in what went through `hide`, their text stays text."""

    def __init__(self, model: ModelFile, tokenizer: Tokenizer) -> None:
        from .sandbox import compile_template

        self.source = model.text(CHAT_TEMPLATE, "")
        if not self.source:
            raise model.error(f"the file has no chat template. {_GO_RAW}")
        try:
            self._render = compile_template(self.source)
        except Exception as error:
            raise model.error(f"its chat template is broken ({line(error)}). {_GO_RAW}") from error
        self._tokenizer = tokenizer
        self._tags = TokenMatcher(tokenizer.tags)
        self._disguise = Disguise(self._tags)
        self._passages = Recent[Sequence[int]](_CACHED_TOKENS, lambda ids: len(ids) + _ENTRY_TOKENS)
        named = tokenizer.named_tokens
        self._defaults = {
            "add_generation_prompt": True,
            "tools": None,
            "documents": None,
            **{name: named[role] for role, name in _TOKEN_VARIABLES.items() if role in named},
        }

    def mentions(self, word: str) -> bool:
        return word in self.source

    def hide(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        return dict(self._disguise.hide(variables))

    def render(self, hidden: Mapping[str, Any]) -> str:
        """Ends with the opening of the assistant's turn, unless `add_generation_prompt` is off."""
        from .sandbox import RefusalError

        try:
            return self._render({**self._defaults, **hidden})
        except RefusalError as error:
            raise EskerError(
                f"The model's chat template refuses these messages ({line(error)}). Change them."
            ) from error
        except Exception as error:  # a template is a program, and can fail in any way
            raise EskerError(
                f"The model's chat template failed ({line(error)}). Check the messages. {_GO_RAW}"
            ) from error

    def tokens(self, rendered: str) -> list[int]:
        """The passages between tags are cached, since each turn brings the whole history again."""
        return list(
            self._tags.encode(rendered, lambda text: self._passages.get(text, self._encode))
        )

    def _encode(self, disguised: str) -> Sequence[int]:
        return array("i", self._tokenizer.encode_without_tags(self._disguise.reveal(disguised)))


def line(error: object) -> str:
    return printable(" ".join(str(error).split())[:200]) or type(error).__name__
