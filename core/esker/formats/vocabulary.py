"""How GGUF describes a byte-level BPE tokenizer."""

from dataclasses import dataclass, field
from enum import IntEnum

PREFIX = "tokenizer.ggml."
CHAT_TEMPLATE = "tokenizer.chat_template"


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5


@dataclass(frozen=True)
class Splitting:
    """How text is cut into words before merging: by each pattern in turn."""

    patterns: tuple[str, ...]
    nfc: bool = False
    whole_words: bool = False
    """A word that is a token is taken as it is, whatever the merges would make of it."""
    adds_bos: bool = field(default=False, compare=False)
    """For files that do not say."""


GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
SINGLE_DIGITS = r"\p{N}"


def _words(letters: str, number: str) -> str:
    word = rf"[{letters}]" if letters.count("\\") > 1 else letters
    return (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{word}+|{number}"
        rf"| ?[^\s{letters}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


SPLITTINGS = {
    "gpt-2": Splitting((GPT2_WORDS,)),
    "refact": Splitting((SINGLE_DIGITS, GPT2_WORDS)),
    "starcoder": Splitting((SINGLE_DIGITS, GPT2_WORDS)),
    "smollm": Splitting((SINGLE_DIGITS, GPT2_WORDS)),
    "qwen2": Splitting((_words(r"\p{L}", r"\p{N}"),), nfc=True),
    "qwen35": Splitting((_words(r"\p{L}\p{M}", r"\p{N}"),), nfc=True),
    "llama-bpe": Splitting((_words(r"\p{L}", r"\p{N}{1,3}"),), whole_words=True, adds_bos=True),
}
"""By the name in `tokenizer.ggml.pre`."""

MISNAMED_SPLITTINGS = {("granitemoe", "refact"): "gpt-2"}
"""llama.cpp's converter names a splitting by its result on one sample. So published Granite 3.1
files say `refact`, though the model's own tokenizer does not cut digits off first."""
