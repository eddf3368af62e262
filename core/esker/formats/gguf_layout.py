"""The constants of the GGUF container, shared by its reader and writer."""

from typing import Any

import numpy as np

from ..tensor import BLOCK_TYPES, BlockType

MAGIC = b"GGUF"
VERSION = 3
DEFAULT_ALIGNMENT = 32
MAX_DIMENSIONS = 4

STRING = 8
ARRAY = 9
SCALARS: dict[int, np.dtype[Any]] = {
    0: np.dtype("u1"),
    1: np.dtype("i1"),
    2: np.dtype("<u2"),
    3: np.dtype("<i2"),
    4: np.dtype("<u4"),
    5: np.dtype("<i4"),
    6: np.dtype("<f4"),
    7: np.dtype("?"),
    10: np.dtype("<u8"),
    11: np.dtype("<i8"),
    12: np.dtype("<f8"),
}

_NEWER_THAN_GGUF_PACKAGE = (BlockType("F8_E4M3", 43, 1, 1),)
_TYPES = {each.id: each for each in (*_NEWER_THAN_GGUF_PACKAGE, *BLOCK_TYPES)}


def block_type(type_id: int) -> BlockType:
    """Any type, computable or not. One that nobody knows has blocks of no bytes."""
    if type_id in _TYPES:
        return _TYPES[type_id]
    from gguf import GGML_QUANT_SIZES

    for known, (block_size, block_bytes) in GGML_QUANT_SIZES.items():
        if known == type_id:
            return BlockType(known.name, type_id, block_size, block_bytes)
    return BlockType(f"unknown-{type_id}", type_id, 1, 0)
