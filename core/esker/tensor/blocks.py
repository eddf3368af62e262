"""GGUF's weight types."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class BlockType:
    """`block_size` weights stored in `block_bytes` bytes. `id` is GGUF's number for the type."""

    name: str
    id: int
    block_size: int
    block_bytes: int

    @property
    def quantized(self) -> bool:
        return self.block_size > 1

    def nbytes(self, weights: int) -> int:
        return weights // self.block_size * self.block_bytes

    def decode(self, rows: NDArray[np.uint8]) -> NDArray[np.float32]:
        """[..., row bytes] -> [..., row length]."""
        import gguf

        return gguf.dequantize(rows, gguf.GGMLQuantizationType(self.id))


F32 = BlockType("F32", 0, 1, 4)
F16 = BlockType("F16", 1, 1, 2)
BF16 = BlockType("BF16", 30, 1, 2)
Q8_0 = BlockType("Q8_0", 8, 32, 34)
Q4_0 = BlockType("Q4_0", 2, 32, 18)
Q4_K = BlockType("Q4_K", 12, 256, 144)
Q5_K = BlockType("Q5_K", 13, 256, 176)
Q6_K = BlockType("Q6_K", 14, 256, 210)

BLOCK_TYPES = (F32, F16, BF16, Q8_0, Q4_0, Q4_K, Q5_K, Q6_K)
"""The types that esker computes with."""
