"""Random weights that use every bit of their blocks."""

import math

import numpy as np
from numpy.typing import NDArray

from esker.tensor import BLOCK_TYPES, BlockType, Weight

TYPES = {block_type.name: block_type for block_type in BLOCK_TYPES}

# Where a block's float16 factors lie, and how large each is relative to the first, which makes the
# weights' mean zero. Types that are not listed begin with their only factor.
_FACTORS = {
    "Q5_1": {0: 1.0, 2: -15.5},
    "Q4_1": {0: 1.0, 2: -7.5},
    "Q6_K": {208: 1.0},
    "Q5_K": {0: 1.0, 2: 15.5},
    "Q4_K": {0: 1.0, 2: 7.5},
    "Q3_K": {108: 1.0},
    "Q2_K": {80: 1.0, 82: 1.5},
}


def random_weight(
    rng: np.random.Generator, type_name: str, *shape: int, name: str = "weight", gain: float = 1.0
) -> Weight:
    """Scaled so that a product with it is about `gain` times as large as its input."""
    block_type, rms = TYPES[type_name], gain / math.sqrt(shape[-1])
    if block_type.quantized:
        data = _random_blocks(rng, block_type, math.prod(shape) // block_type.block_size, rms)
    else:
        values = rng.standard_normal(shape, np.float32) * np.float32(rms)
        upper_halves = (values.view(np.uint32) >> 16).astype(np.uint16)
        stored = {"F32": values, "F16": values.astype(np.float16), "BF16": upper_halves}
        data = stored[type_name].view(np.uint8)
    return Weight(name, block_type, shape, data.reshape(*shape[:-1], -1))


def random_gain(rng: np.random.Generator, width: int, name: str = "gain") -> Weight:
    return Weight.from_floats(name, rng.uniform(0.5, 1.5, width))


def extreme_weight(rng: np.random.Generator, type_name: str, *shape: int) -> Weight:
    """Any bytes at all, so scales of every size, as long as each weight is 0 or a normal float."""
    block_type = TYPES[type_name]
    count = math.prod(shape) // block_type.block_size
    blocks = rng.integers(0, 256, (2 * count + 16, block_type.block_bytes), np.uint8)
    blocks[1], blocks[2, :2] = 0, 0
    with np.errstate(all="ignore"):
        sizes = np.abs(block_type.decode(blocks))
    usable = np.isfinite(sizes) & ((sizes == 0) | (sizes >= np.finfo(np.float32).tiny))
    if type_name == "MXFP4":  # whose two smallest scales are not normal floats themselves
        usable &= blocks[:, :1] >= 2
    data = blocks[usable.all(axis=1)][:count]
    return Weight("weight", block_type, shape, data.reshape(*shape[:-1], -1))


def _random_blocks(
    rng: np.random.Generator, block_type: BlockType, count: int, rms: float
) -> NDArray[np.uint8]:
    blocks = rng.integers(0, 256, (count, block_type.block_bytes), np.uint8)
    factors = rng.uniform(0.5, 1.5, (count, 1)) * rng.choice([-1, 1], (count, 1))
    set_factors(block_type, blocks, factors)
    set_factors(block_type, blocks, rms / float(block_type.decode(blocks).std()) * factors)
    return blocks


def set_factors(
    block_type: BlockType, blocks: NDArray[np.uint8], factors: NDArray[np.float64]
) -> None:
    if block_type.name == "MXFP4":  # a power of two
        blocks[:, :1] = np.rint(128 + np.log2(np.abs(factors)))
    elif block_type.name == "IQ1_M":  # in the top nibbles of the last four 16-bit words
        nibbles = factors.astype(np.float16).view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        for at, ratio in _FACTORS.get(block_type.name, {0: 1.0}).items():
            blocks[:, at : at + 2] = (ratio * factors).astype(np.float16).view(np.uint8)
