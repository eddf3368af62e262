"""Symbolic activations. Computing with them appends ops to a Program."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from ..state.layout import StateLayout
from ..tensor import ExpertBank, Extent, Tensor, Weight
from ..tensor.lookup import Lookup
from ..tensor.ops import Add, Gate, Op, TakeRuns

IMAGE_ROWS, IS_IMAGE = "image_rows", "is_image"


def grid_input(shift: int) -> str:
    """Names the input with the time, line and column of the row `shift` away from each."""
    return f"grid_positions{shift:+}"


@dataclass
class Trace:
    context: int
    kv_format: str
    ops: list[Op] = field(default_factory=list)
    inputs: dict[str, Tensor] = field(default_factory=dict)
    state: StateLayout = field(default_factory=StateLayout)
    banks: list[ExpertBank] = field(default_factory=list)
    lookups: dict[str, Lookup] = field(default_factory=dict)
    layer: int = 0
    reads_images: bool = False
    wide: bool = False

    def is_wide_for(self, weights: Iterable[Weight]) -> bool:
        """Float weights meet activations as they are anyway."""
        return self.wide and any(weight.type.quantized for weight in weights)

    def input(
        self,
        name: str,
        width: int = 1,
        dtype: type[np.float32] | type[np.int32] = np.int32,
        extent: Extent = Extent.ROWS,
    ) -> Tensor:
        return self.inputs.setdefault(name, Tensor(width, dtype, extent))

    def look_up(self, name: str, lookup: Lookup, width: int) -> Tensor:
        self.lookups[name] = lookup
        return self.input(name, width)

    def place(self) -> tuple[Tensor, Tensor]:
        """Each row's position and sequence."""
        return self.input("positions"), self.input("sequences")

    def emit(self, op: Op) -> list["Rows"]:
        self.ops.append(op)
        return [Rows(tensor, self) for tensor in op.outputs]


@dataclass(frozen=True)
class Rows:
    """[tokens, width]. Supports `x + y`, `x + scale * y`, `x * sigmoid(y)` and `x * silu(y)`."""

    tensor: Tensor
    trace: Trace

    @property
    def width(self) -> int:
        return self.tensor.width

    def runs(self, count: int, length: int, *, start: int = 0, stride: int) -> "Rows":
        """`count` runs of columns, side by side."""
        out = self.tensor.like(count * length)
        return self.trace.emit(TakeRuns(self.tensor, start, length, stride, out))[0]

    def __mul__(self, gate: "_Activated") -> "Rows":
        op = Gate(self.tensor, gate.rows.tensor, gate.silu, self.tensor.like())
        return self.trace.emit(op)[0]

    def __rmul__(self, scale: float) -> "_Scaled":
        return _Scaled(self, scale)

    def __add__(self, other: "Rows | _Scaled") -> "Rows":
        branch = other if isinstance(other, _Scaled) else 1.0 * other
        add = Add(self.tensor, branch.rows.tensor, branch.scale, self.tensor.like())
        return self.trace.emit(add)[0]


@dataclass(frozen=True)
class _Scaled:
    rows: Rows
    scale: float


@dataclass(frozen=True)
class _Activated:
    rows: Rows
    silu: bool


def sigmoid(x: Rows) -> _Activated:
    return _Activated(x, silu=False)


def silu(x: Rows) -> _Activated:
    return _Activated(x, silu=True)


Activation = Callable[[Rows], _Activated]
