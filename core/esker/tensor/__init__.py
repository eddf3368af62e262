"""Weight types, symbolic tensors, the op set and the Program that a backend compiles."""

from . import doorbell, fused, ops
from .blocks import BLOCK_TYPES, BlockType
from .operands import (
    EXPERTS,
    MAX_SEQUENCES,
    PAGE_TOKENS,
    PAGES,
    STATES,
    WINDOW_ROWS,
    WORKSPACE,
    Bindings,
    ExpertBank,
    Extent,
    Table,
    Tensor,
    aligned,
)
from .program import Program
from .weight import FileRange, Weight

__all__ = [
    "BLOCK_TYPES",
    "EXPERTS",
    "MAX_SEQUENCES",
    "PAGES",
    "PAGE_TOKENS",
    "STATES",
    "WINDOW_ROWS",
    "WORKSPACE",
    "Bindings",
    "BlockType",
    "ExpertBank",
    "Extent",
    "FileRange",
    "Program",
    "Table",
    "Tensor",
    "Weight",
    "aligned",
    "doorbell",
    "fused",
    "ops",
]
