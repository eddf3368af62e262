"""What the lowerings of matrix ops know of a weight type."""

from functools import cache

from esker.tensor import BLOCK_TYPES, BlockType, Weight, ops

from ..launch import KERNELS, Address, Source, Tiling
from .builder import Builder

TYPES = tuple(each for each in BLOCK_TYPES if (KERNELS / f"types/{each.name.lower()}.h").is_file())
"""Those that have a decoder."""

_FLOATS_IN_A_GROUP = 8
_PROMPT_TILE = 64


def group_of(block_type: BlockType) -> int:
    """The weights that its decoder gives at once."""
    return ops.ACTIVATION_BLOCK if block_type.quantized else _FLOATS_IN_A_GROUP


def decodable(block_type: BlockType, length: int) -> bool:
    return block_type in TYPES and length % group_of(block_type) == 0


def readable(weight: Weight) -> bool:
    return decodable(weight.type, weight.shape[-1])


def row_of(weight: Weight, b: Builder) -> tuple[Address, int, int]:
    """What a kernel needs to decode a row: the codebook, and the row's groups and bytes."""
    groups = weight.shape[-1] // group_of(weight.type)
    return b.target.codebook(weight.type), groups, weight.data.shape[-1]


@cache
def source_for(file: str, block_type: BlockType, **defines: object) -> Source:
    kind = {"TYPE": block_type.name.lower(), "QUANTIZED": int(block_type.quantized)}
    return Source.of(file, **kind, **defines)


def prompt_tiling(block_type: BlockType, b: Builder) -> Tiling:
    return b.tiling(source_for("matmul.c", block_type), _PROMPT_TILE)
