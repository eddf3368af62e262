"""The matrix unit. It multiplies TILE rows of BF16 at a time, and sums in float32."""

import numpy as np

TILE = 8


def to_bf16(values):
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def from_bf16(bits):
    return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)


def multiply(x, matrix):
    """[rows, k] of float32, by [k, n] of BF16."""
    tiles = from_bf16(to_bf16(x)).reshape(-1, TILE, x.shape[1])
    return (tiles @ from_bf16(matrix)).reshape(len(x), -1)
