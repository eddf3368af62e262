"""What ops read and write, besides weights."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .blocks import BlockType
from .weight import Weight

WINDOW_ROWS = 32
"""The most rows of a decoding step, and the most rows that get logits at once."""

PAGE_TOKENS = 64
MAX_SEQUENCES = 64

BLOCK_TOKENS = 4
"""Sparse attention picks positions in aligned blocks of this many."""

KV_FORMATS = {"f16": (16, 16), "q8": (8, 8), "k8v4": (8, 4)}
"""The bits of a key and of a value."""

KV_GROUP = 32
"""Keys and values of under 16 bits have a float16 scale per this many."""


class Extent(Enum):
    """Which of a launch's two counts gives a tensor's rows."""

    ROWS = "rows"
    OUTPUTS = "outputs"


@dataclass(frozen=True, eq=False)
class Tensor:
    """A symbolic matrix of four-byte values: a row per token, `width` columns, no padding."""

    width: int
    dtype: type[np.float32] | type[np.int32] = np.float32
    extent: Extent = Extent.ROWS

    def like(self, width: int | None = None) -> "Tensor":
        return Tensor(width or self.width, self.dtype, self.extent)

    @property
    def row_bytes(self) -> int:
        return 4 * self.width


@dataclass(frozen=True)
class Table:
    """A place in memory that the stage owns and may rewrite between steps."""

    name: str
    offset: int = 0

    def at(self, offset: int) -> "Table":
        return Table(self.name, self.offset + offset)


WORKSPACE = Table("workspace")
"""Scratch that any op may use while it runs. `Device.workspace` gives its size."""

PAGES = Table("pages")
"""uint64 [page, MAX_SEQUENCES]: the address of each KV page of each sequence."""

STATES = Table("states")
"""uint64 [MAX_SEQUENCES]: the address of each sequence's recurrent state."""

EXPERTS = Table("experts")
"""uint64 [expert, 3]: where its gate, up and down matrices are, or zeros if it is absent."""


@dataclass(frozen=True)
class KVLayout:
    """One layer's part of a page: at `offset` its keys, then its values. See `kv.py`."""

    offset: int
    heads: int
    head_size: int
    format: str = "f16"

    @property
    def bits(self) -> tuple[int, int]:
        return KV_FORMATS[self.format]

    def half_bytes(self, bits: int) -> int:
        count = self.heads * PAGE_TOKENS * self.head_size
        return count * bits // 8 + (0 if bits == 16 else count // KV_GROUP * 2)

    @property
    def nbytes(self) -> int:
        return sum(map(self.half_bytes, self.bits))


@dataclass(frozen=True)
class BlockKeyLayout:
    """An indexer's part of a page: at `offset`, float16 [PAGE_TOKENS / BLOCK_TOKENS, head_size]."""

    offset: int
    head_size: int

    @property
    def nbytes(self) -> int:
        return PAGE_TOKENS // BLOCK_TOKENS * self.head_size * 2


@dataclass(frozen=True, eq=False)
class ExpertBank:
    """One layer's experts. `gate` and `up` are [count, width, hidden], `down` the transpose.

    `layer` counts the banks before this one in the Program, and `first` their experts.
    """

    gate: Weight
    up: Weight
    down: Weight
    top_k: int
    layer: int = 0
    first: int = 0
    wide: bool = False
    """Activations are not rounded to int8 for its matrices."""
    offsets: tuple[int, int, int] = field(init=False)
    """Where the three matrices start when an expert is packed into one record."""
    record_bytes: int = field(init=False)

    def __post_init__(self) -> None:
        gate, up, down = (aligned(part.nbytes // self.count) for part in self.parts)
        object.__setattr__(self, "offsets", (0, gate, gate + up))
        object.__setattr__(self, "record_bytes", gate + up + down)

    @property
    def parts(self) -> tuple[Weight, Weight, Weight]:
        return self.gate, self.up, self.down

    @property
    def types(self) -> tuple[BlockType, BlockType, BlockType]:
        return self.gate.type, self.up.type, self.down.type

    @property
    def count(self) -> int:
        return self.gate.shape[0]

    @property
    def width(self) -> int:
        return self.gate.shape[1]

    @property
    def hidden(self) -> int:
        return self.gate.shape[2]

    @property
    def table(self) -> Table:
        """This bank's rows of EXPERTS."""
        return EXPERTS.at(self.first * 3 * 8)

    def host_addresses(self) -> NDArray[np.uint64]:
        """[count, 3]: where the matrices lie in the weights themselves."""
        experts = np.arange(self.count, dtype=np.uint64)
        data = [part.data for part in self.parts]
        return np.stack([d.ctypes.data + experts * d.strides[0] for d in data], axis=1)


@dataclass(frozen=True)
class Bindings:
    """The device address of every operand of a Program."""

    addresses: dict[Any, int]

    def __getitem__(self, operand: Tensor | Weight | Table) -> int:
        if isinstance(operand, Table):
            return self.addresses[operand.name] + operand.offset
        return self.addresses[operand]


def aligned(size: int, alignment: int = 256) -> int:
    return -(-size // alignment) * alignment
