"""Records hashes of what llama.cpp decodes some blocks into, so that the tests need no llama.cpp.

usage: python tests/tensor/record_blocks.py PATH/libggml-base.so
"""

import ctypes
import hashlib
import json
import sys
from pathlib import Path

import numpy as np

from esker.tensor import BLOCK_TYPES

RECORDED = Path(__file__).with_name("llama_cpp_blocks.json")
QUANTIZED_TYPES = [kind for kind in BLOCK_TYPES if kind.quantized]
BLOCKS = 2048


def arbitrary_blocks(kind):
    """The same with every version of NumPy. Their scales include subnormals and NaN."""
    content = hashlib.shake_128(kind.name.encode()).digest(BLOCKS * kind.block_bytes)
    return np.frombuffer(content, np.uint8).reshape(BLOCKS, -1)


def fingerprint(weights):
    """Of every bit, except those that tell one NaN from another."""
    return hashlib.sha256(np.where(np.isnan(weights), np.float32("nan"), weights)).hexdigest()


def decoded_by(ggml, kind):
    ggml.ggml_type_name.restype = ctypes.c_char_p
    name = ggml.ggml_type_name(kind.id).decode()
    layout = name.upper(), ggml.ggml_blck_size(kind.id), ggml.ggml_type_size(kind.id)
    assert layout == (kind.name, kind.block_size, kind.block_bytes)

    blocks, weights = arbitrary_blocks(kind), np.empty((BLOCKS, kind.block_size), np.float32)
    dequantize = getattr(ggml, f"dequantize_row_{name}")
    dequantize(blocks.ctypes, weights.ctypes, ctypes.c_int64(weights.size))
    return weights


if __name__ == "__main__":
    library = ctypes.CDLL(sys.argv[1])
    hashes = {kind.name: fingerprint(decoded_by(library, kind)) for kind in QUANTIZED_TYPES}
    RECORDED.write_text(json.dumps(hashes, indent=1) + "\n")
