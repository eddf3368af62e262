"""Text to token ids and back, from a model file's own vocabulary."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from ..errors import EskerError
from .bpe import build_encoder, spelled_bytes
from .model_file import GET_AGAIN, ModelFile, quoted
from .vocabulary import MISNAMED_SPLITTINGS, PREFIX, SPLITTINGS, Splitting, TokenType

# Many files name only one of the tokens that their model ends a reply with.
_CUSTOMARY_ENDS = ("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>")
_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Joins surrogate pairs, and replaces lone surrogates with U+FFFD."""
    if not _SURROGATE.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


class TokenMatcher:
    """Finds the tokens that are recognised by their text, the longest first."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids = ids
        texts = sorted(ids, key=len, reverse=True)
        self.pattern = re.compile("(" + ("|".join(map(re.escape, texts)) or "(?!)") + ")")

    def encode(self, text: str, between: Callable[[str], Iterable[int]]) -> Iterator[int]:
        for position, part in enumerate(self.pattern.split(text)):
            if position % 2:
                yield self.ids[part]
            elif part:
                yield from between(part)


class TextStream:
    """Decodes token by token, holding back the bytes of an unfinished character."""

    def __init__(self, token_bytes: Callable[[int], bytes]) -> None:
        self._token_bytes = token_bytes
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def push(self, token: int) -> str:
        return self._utf8.decode(self._token_bytes(token))

    def flush(self) -> str:
        return self._utf8.decode(b"", final=True)


class Tokenizer:
    """Control tokens, such as the end of a turn, come from text only when that is asked for."""

    def __init__(self, model: ModelFile) -> None:
        splitting = _splitting(model)
        self._tokens = model.texts(PREFIX + "tokens")
        self._types = model.integers(PREFIX + "token_type", [TokenType.NORMAL.value] * len(self))
        if len(self._types) != len(self):
            raise model.error(f"{len(self)} tokens have {len(self._types)} types. {GET_AGAIN}")
        ids = {text: token for token, text in enumerate(self._tokens) if text}
        self.controls = self._matcher(ids, TokenType.CONTROL, TokenType.UNKNOWN)
        self._user_defined = self._matcher(ids, TokenType.USER_DEFINED)
        added = self._user_defined.ids
        words = {text: added[text] for text in added if text[0] + text[-1] != "<>"}
        self._added_words = TokenMatcher(words)
        self.tags = {**{text: added[text] for text in added.keys() - words}, **self.controls.ids}
        """The tokens that give a chat its structure: control tokens, and such as <think>."""
        merges = list(model.texts(PREFIX + "merges"))
        try:
            self._encode_words = build_encoder(ids, merges, splitting)
        except Exception as error:  # the library has no error type of its own
            cause = quoted(str(error))
            raise model.error(f"the vocabulary is damaged ({cause}). {GET_AGAIN}") from error

        named = self._named_ids(model)
        self.named_tokens = {role: self._tokens[token] for role, token in named.items()}
        self.end_tokens = frozenset(
            [named[role] for role in ("eos", "eot", "eom") if role in named]
            + [ids[text] for text in _CUSTOMARY_ENDS if text in self.controls.ids]
        )
        wants_bos = "bos" in named and model.flag(PREFIX + "add_bos_token", splitting.adds_bos)
        self._bos = [named["bos"]] if wants_bos else []

    @classmethod
    def from_file(cls, model: ModelFile) -> "Tokenizer":
        return cls(model)

    def __len__(self) -> int:
        return len(self._tokens)

    def encode(self, text: str, *, special: bool = False, add_bos: bool = False) -> list[int]:
        """`special` reads control tokens' text as those tokens. BOS comes only if the file asks."""
        text = well_formed(text)
        tokens = self.controls.encode(text, self._plain) if special else self._plain(text)
        return [*(self._bos if add_bos else []), *tokens]

    def encode_without_tags(self, text: str) -> list[int]:
        return list(self._added_words.encode(well_formed(text), self._encode_words))

    def decode(self, ids: Iterable[int]) -> str:
        return b"".join(map(self.token_bytes, ids)).decode(errors="replace")

    def stream(self) -> TextStream:
        return TextStream(self.token_bytes)

    def token_bytes(self, token: int) -> bytes:
        if not 0 <= token < len(self):
            raise EskerError(f"There is no token {token}. Give ids from 0 to {len(self) - 1}.")
        if self._types[token] == TokenType.NORMAL:
            return spelled_bytes(self._tokens[token])
        return self._tokens[token].encode() if self._types[token] == TokenType.USER_DEFINED else b""

    def _plain(self, text: str) -> Iterator[int]:
        return self._user_defined.encode(text, self._encode_words)

    def _matcher(self, ids: Mapping[str, int], *types: TokenType) -> TokenMatcher:
        return TokenMatcher({text: i for text, i in ids.items() if self._types[i] in types})

    def _named_ids(self, model: ModelFile) -> dict[str, int]:
        named = {}
        for role in ("bos", "eos", "eot", "eom", "padding", "unknown"):
            if (key := f"{PREFIX}{role}_token_id") in model.metadata:
                named[role] = model.integer(key)
                if named[role] >= len(self):
                    raise model.error(f"{key} is {named[role]}, past the last token. {GET_AGAIN}")
        return named


def _splitting(model: ModelFile) -> Splitting:
    kind = model.text(PREFIX + "model", "none")
    if kind in ("none", "no_vocab"):
        raise model.error("the file has no tokenizer. Give token ids instead of text.")
    if kind != "gpt2":
        raise model.error(
            f"its tokenizer is of the kind {quoted(kind)}, not byte-level BPE (gpt2)."
            " Give token ids instead of text."
        )
    name = model.text(PREFIX + "pre")
    name = MISNAMED_SPLITTINGS.get((model.text("general.architecture", ""), name), name)
    if name not in SPLITTINGS:
        raise model.error(
            f"its pre-tokenizer {quoted(name)} is not one of {', '.join(SPLITTINGS)}."
            " Give token ids instead of text."
        )
    usual = SPLITTINGS[name]
    return replace(usual, nfc=model.flag(PREFIX + "normalizer.nfc", usual.nfc))
