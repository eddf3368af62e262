"""A conversation becomes the prompt that the model was trained on."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import EskerError
from ..formats import ModelFile, Tokenizer
from ..formats.progress import printable
from ..formats.vocabulary import CHAT_TEMPLATE
from .message import Disguise, check_messages

_TOKEN_VARIABLES = {
    "bos": "bos_token",
    "eos": "eos_token",
    "padding": "pad_token",
    "unknown": "unk_token",
}
_GO_RAW = "Give a plain prompt with --raw, or use another build of the model."


class ChatTemplate:
    def __init__(self, model: ModelFile, tokenizer: Tokenizer) -> None:
        from .sandbox import compile_template

        source = model.text(CHAT_TEMPLATE, "")
        if not source:
            raise model.error(f"the file has no chat template. {_GO_RAW}")
        try:
            self._render = compile_template(source)
        except Exception as error:
            raise model.error(f"its chat template is broken ({_line(error)}). {_GO_RAW}") from error
        self._source = source
        self._tokenizer = tokenizer
        self._disguise = Disguise(tokenizer.controls)
        named = tokenizer.named_tokens
        self._defaults = {
            "add_generation_prompt": True,
            "tools": None,
            "documents": None,
            **{name: named[role] for role, name in _TOKEN_VARIABLES.items() if role in named},
        }

    @classmethod
    def from_file(cls, model: ModelFile, tokenizer: Tokenizer) -> "ChatTemplate":
        return cls(model, tokenizer)

    def mentions(self, word: str) -> bool:
        return word in self._source

    def encode(self, messages: Sequence[Mapping[str, str]], **variables: Any) -> list[int]:
        """Ends with the opening of the assistant's turn, unless `add_generation_prompt=False`.

        Only the template writes control tokens: in messages and variables their text stays text.
        """
        from .sandbox import RefusalError

        check_messages(messages)
        try:
            given = self._disguise.hide({**variables, "messages": messages})
            prompt = self._render(self._defaults | given)
        except RefusalError as error:
            raise EskerError(
                f"The model's chat template refuses these messages ({_line(error)}). Change them."
            ) from error
        except Exception as error:  # a template is a program, and can fail in any way
            raise EskerError(
                f"The model's chat template failed ({_line(error)}). Check the messages. {_GO_RAW}"
            ) from error
        return list(self._tokenizer.controls.encode(prompt, self._encode_text))

    def _encode_text(self, disguised: str) -> list[int]:
        return self._tokenizer.encode(self._disguise.reveal(disguised))


def _line(error: Exception) -> str:
    return printable(" ".join(str(error).split())[:200]) or type(error).__name__
