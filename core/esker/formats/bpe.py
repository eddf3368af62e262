"""Byte-level BPE for ordinary text, by the `tokenizers` library."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from ..errors import EskerError
from .model_file import quoted
from .vocabulary import Splitting

# Vocabularies spell each byte as a visible character: itself, or the next one free from 256 up.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_BYTES = {chr(byte): bytes([byte]) for byte in _VISIBLE} | {
    chr(256 + rank): bytes([byte]) for rank, byte in enumerate(_HIDDEN)
}


def spelled_bytes(token: str) -> bytes:
    return b"".join(_BYTES.get(char) or char.encode() for char in token)


def build_encoder(
    ids: Mapping[str, int], merges: list[str], splitting: Splitting
) -> Callable[[str], list[int]]:
    """Goes through tokenizer.json's format, which the library's versions 0 and 1 both read."""
    from tokenizers import Tokenizer

    for merge in merges:
        if merge.replace(" ", "") not in ids:  # version 0 panics on these
            raise ValueError(f"the merge {merge} makes no token")
    cuts = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in splitting.patterns
    ]
    spell = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": False,
    }
    description: dict[str, Any] = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "NFC"} if splitting.nfc else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*cuts, spell]},
        "model": {
            "type": "BPE",
            "ignore_merges": splitting.whole_words,
            "vocab": ids,
            "merges": merges,
        },
    }
    loaded: Any = Tokenizer.from_str(json.dumps(description))
    encoder = loaded.compile() if hasattr(loaded, "compile") else loaded

    def encode(text: str) -> list[int]:
        try:
            return list(encoder.encode(text, add_special_tokens=False).ids)
        except ValueError as error:
            raise EskerError(
                f"The text cannot be cut into words ({quoted(str(error))})."
                " Shorten its longest runs of spaces or letters."
            ) from error

    return encode
