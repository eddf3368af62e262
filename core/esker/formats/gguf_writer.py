"""Writes a GGUF file piece by piece. The `gguf` package's writer needs each tensor whole."""

import math
import os
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..host import replacing
from ..tensor import BlockType, Weight
from .gguf_layout import ARRAY, DEFAULT_ALIGNMENT, MAGIC, SCALARS, STRING, VERSION

_KINDS = {dtype: kind for kind, dtype in SCALARS.items()}


@dataclass(frozen=True)
class StreamedWeight:
    """A weight whose bytes are made while the file is written."""

    name: str
    type: BlockType
    shape: tuple[int, ...]
    chunks: Iterable[NDArray[np.uint8]] | None
    """None leaves a hole in the file, which reads as zeros."""

    @property
    def nbytes(self) -> int:
        return self.type.nbytes(math.prod(self.shape))


def write_gguf(
    path: Path, metadata: Mapping[str, Any], weights: Iterable[Weight | StreamedWeight]
) -> None:
    """`path` appears whole or not at all.

    NumPy values keep their type. Python's become the 32-bit types that llama.cpp expects: signed
    for integers in lists, unsigned for single ones.
    """
    listed = list(weights)
    alignment = int(metadata.get("general.alignment", DEFAULT_ALIGNMENT))
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(_header(metadata, listed, alignment))
        for weight in listed:
            file.write(bytes(-file.tell() % alignment))
            chunks = [weight.data] if isinstance(weight, Weight) else weight.chunks
            if chunks is None:
                file.truncate(file.seek(weight.nbytes, os.SEEK_CUR))
                continue
            written = sum(file.write(np.ascontiguousarray(chunk).data) for chunk in chunks)
            if written != weight.type.nbytes(math.prod(weight.shape)):
                raise ValueError(f"{weight.name}: {written} bytes do not fill {weight.shape}")
        file.write(bytes(-file.tell() % alignment))
        file.flush()
        os.fsync(file.fileno())


def _header(
    metadata: Mapping[str, Any], weights: Sequence[Weight | StreamedWeight], alignment: int
) -> bytes:
    parts = [MAGIC, struct.pack("<IQQ", VERSION, len(weights), len(metadata))]
    parts += [_string(key) + _value(value) for key, value in metadata.items()]
    offset = 0
    for weight in weights:
        rank = len(weight.shape)
        entry = struct.pack(f"<I{rank}QIQ", rank, *weight.shape[::-1], weight.type.id, offset)
        parts.append(_string(weight.name) + entry)
        offset += weight.nbytes + -weight.nbytes % alignment
    return b"".join(parts)


def _string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<Q", len(encoded)) + encoded


def _value(value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", STRING) + _string(value)
    if isinstance(value, Sequence) and all(isinstance(item, str) for item in value):
        return struct.pack("<IIQ", ARRAY, STRING, len(value)) + b"".join(map(_string, value))
    numbers = np.asarray(value) if isinstance(value, np.ndarray | np.generic) else _narrowed(value)
    kind = _KINDS[numbers.dtype]
    head = (
        struct.pack("<IIQ", ARRAY, kind, numbers.size) if numbers.ndim else struct.pack("<I", kind)
    )
    return head + numbers.tobytes()


def _narrowed(value: Any) -> NDArray[Any]:
    numbers = np.asarray(value)
    if numbers.dtype.kind == "f":
        return numbers.astype(np.float32)
    if numbers.dtype.kind == "i":
        narrow = numbers.astype(np.int32 if numbers.ndim or numbers < 0 else np.uint32)
        return narrow if np.array_equal(narrow, numbers) else numbers
    return numbers
