"""Symbolic activations. Computing with them appends ops to a Program."""

from dataclasses import dataclass, field

import numpy as np

from ..state.layout import StateLayout
from ..tensor import ExpertBank, Extent, Tensor
from ..tensor.ops import Add, Op


@dataclass
class Trace:
    ops: list[Op] = field(default_factory=list)
    inputs: dict[str, Tensor] = field(default_factory=dict)
    state: StateLayout = field(default_factory=StateLayout)
    banks: list[ExpertBank] = field(default_factory=list)
    layer: int = 0

    def input(
        self,
        name: str,
        width: int = 1,
        dtype: type[np.float32] | type[np.int32] = np.int32,
        extent: Extent = Extent.ROWS,
    ) -> Tensor:
        return self.inputs.setdefault(name, Tensor(width, dtype, extent))

    def emit(self, op: Op) -> list["Rows"]:
        self.ops.append(op)
        return [Rows(tensor, self) for tensor in op.outputs]


@dataclass(frozen=True)
class Rows:
    """[tokens, width]. Supports `x + y` and `x + scale * y`."""

    tensor: Tensor
    trace: Trace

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
