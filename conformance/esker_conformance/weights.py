"""Random weights that use every bit of their blocks."""

import math

import numpy as np

from esker.tensor import BLOCK_TYPES, BlockType, Weight

TYPES = {block_type.name: block_type for block_type in BLOCK_TYPES}

# Where a block's float16 factors lie, and how large each is relative to the first.
_FACTORS = {
    "Q8_0": {0: 1.0},
    "Q4_0": {0: 1.0},
    "Q4_K": {0: 1.0, 2: 7.5},
    "Q5_K": {0: 1.0, 2: 15.5},
    "Q6_K": {208: 1.0},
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


def _random_blocks(
    rng: np.random.Generator, block_type: BlockType, count: int, rms: float
) -> np.typing.NDArray[np.uint8]:
    blocks = rng.integers(0, 256, (count, block_type.block_bytes), np.uint8)
    factors = rng.uniform(0.5, 1.5, (count, 1)) * rng.choice([-1, 1], (count, 1))

    def set_factors(scale: float) -> None:
        for at, ratio in _FACTORS[block_type.name].items():
            blocks[:, at : at + 2] = (scale * ratio * factors).astype(np.float16).view(np.uint8)

    set_factors(1.0)
    set_factors(rms / float(block_type.decode(blocks).std()))
    return blocks
