from .blocks import BLOCK_TYPES, BlockType
from .weight import FileRange, Weight
