"""GGUF's weight types."""

from dataclasses import dataclass
from functools import cache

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
        if self == Q2_0:
            return _decode_q2_0(rows)
        import gguf

        return gguf.dequantize(rows, gguf.GGMLQuantizationType(self.id))

    def codebook(self) -> NDArray[np.int8] | None:
        """[entries, weights in an entry], for a type whose codes index a table of integers."""
        return _codebook(_CODEBOOK_OWNERS[self]) if self in _CODEBOOK_OWNERS else None


F32 = BlockType("F32", 0, 1, 4)
F16 = BlockType("F16", 1, 1, 2)
BF16 = BlockType("BF16", 30, 1, 2)
Q8_0 = BlockType("Q8_0", 8, 32, 34)
Q5_1 = BlockType("Q5_1", 7, 32, 24)
Q5_0 = BlockType("Q5_0", 6, 32, 22)
Q4_1 = BlockType("Q4_1", 3, 32, 20)
Q4_0 = BlockType("Q4_0", 2, 32, 18)
Q2_0 = BlockType("Q2_0", 42, 64, 18)
Q6_K = BlockType("Q6_K", 14, 256, 210)
Q5_K = BlockType("Q5_K", 13, 256, 176)
Q4_K = BlockType("Q4_K", 12, 256, 144)
Q3_K = BlockType("Q3_K", 11, 256, 110)
Q2_K = BlockType("Q2_K", 10, 256, 84)
MXFP4 = BlockType("MXFP4", 39, 32, 17)
IQ4_NL = BlockType("IQ4_NL", 20, 32, 18)
IQ4_XS = BlockType("IQ4_XS", 23, 256, 136)
IQ3_S = BlockType("IQ3_S", 21, 256, 110)
IQ3_XXS = BlockType("IQ3_XXS", 18, 256, 98)
IQ2_S = BlockType("IQ2_S", 22, 256, 82)
IQ2_XS = BlockType("IQ2_XS", 17, 256, 74)
IQ2_XXS = BlockType("IQ2_XXS", 16, 256, 66)
IQ1_M = BlockType("IQ1_M", 29, 256, 56)
IQ1_S = BlockType("IQ1_S", 19, 256, 50)

BLOCK_TYPES = (
    *(F32, F16, BF16),
    *(Q8_0, Q5_1, Q5_0, Q4_1, Q4_0, Q2_0),
    *(Q6_K, Q5_K, Q4_K, Q3_K, Q2_K),
    *(MXFP4, IQ4_NL, IQ4_XS, IQ3_S, IQ3_XXS, IQ2_S, IQ2_XS, IQ2_XXS, IQ1_M, IQ1_S),
)
"""The types that esker computes with."""

_CODEBOOK_OWNERS = {IQ4_XS: IQ4_NL, IQ1_M: IQ1_S} | {
    each: each for each in (MXFP4, IQ4_NL, IQ3_S, IQ3_XXS, IQ2_S, IQ2_XS, IQ2_XXS, IQ1_S)
}


@cache
def _codebook(owner: BlockType) -> NDArray[np.int8]:
    from gguf import quants

    source = getattr(quants, owner.name)
    source.init_grid()
    entries = np.reshape(source.kvalues, (-1, 1)) if source.grid is None else source.grid[0, 0]
    codebook: NDArray[np.int8] = entries.astype(np.int8)
    codebook.flags.writeable = False
    return codebook


def _decode_q2_0(rows: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The gguf package lacks this type: a float16 scale times code - 1, with low bits first."""
    blocks = rows.reshape(-1, Q2_0.block_bytes)
    scales = blocks[:, :2].copy().view(np.float16).astype(np.float32)
    codes = blocks[:, 2:, None] >> np.arange(0, 8, 2, dtype=np.uint8) & 3
    weights = scales * (codes.reshape(-1, Q2_0.block_size).astype(np.float32) - np.float32(1))
    return weights.reshape(*rows.shape[:-1], rows.shape[-1] // Q2_0.block_bytes * Q2_0.block_size)
