"""What the references share."""

from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...host import view
from .. import ops
from ..fused import Fused
from ..operands import (
    MAX_SEQUENCES,
    PAGES,
    Bindings,
    BlockKeyLayout,
    Extent,
    KVLayout,
    Table,
    Tensor,
)

Array = NDArray[Any]


class Frame:
    """The operands of one launch, as arrays."""

    def __init__(self, bindings: Bindings, rows: int, outputs: int) -> None:
        self._bindings = bindings
        self._rows = {Extent.ROWS: rows, Extent.OUTPUTS: outputs}
        self._unbound: dict[Tensor, Array] = {}  # what passes between the parts of a fused op

    def __getitem__(self, tensor: Tensor) -> Array:
        shape = (self._rows[tensor.extent], tensor.width)
        if tensor in self._bindings.addresses:
            return view(self._bindings[tensor], tensor.dtype, *shape)
        return self._unbound.setdefault(tensor, np.empty(shape, tensor.dtype))

    def __setitem__(self, tensor: Tensor, values: Array) -> None:
        self[tensor][:] = values.reshape(-1, tensor.width)

    def floats(self, tensor: Tensor, *row_shape: int) -> Array:
        rows = self[tensor].astype(np.float64)
        return rows.reshape(len(rows), *row_shape) if row_shape else rows

    def column(self, tensor: Tensor) -> Array:
        return self[tensor][:, 0]

    def address(self, table: Table, index: int) -> int:
        return int(view(self._bindings[table] + 8 * int(index), np.uint64, 1)[0])

    def page(self, layout: KVLayout | BlockKeyLayout, sequence: int, page: int) -> Array:
        """Its bytes, as far as the end of this part."""
        start = self.address(PAGES, page * MAX_SEQUENCES + sequence)
        return view(start, np.uint8, layout.offset + layout.nbytes)

    def live_rows(self, positions: Tensor, sequences: Tensor) -> list[tuple[int, int, int]]:
        """Each one's index, sequence and position."""
        places = zip(self.column(sequences).tolist(), self.column(positions).tolist(), strict=True)
        return [(row, *place) for row, place in enumerate(places) if place[1] >= 0]


@singledispatch
def evaluate(op: ops.Op, frame: Frame) -> None:
    raise NotImplementedError(f"{op} has no reference")


def has_reference(op: ops.Op) -> bool:
    return evaluate.dispatch(type(op)) is not evaluate.dispatch(ops.Op)


@evaluate.register
def _fused(op: Fused, frame: Frame) -> None:
    for part in op.parts:
        evaluate(part, frame)


def softmax(scores: Array) -> Array:
    weights: Array = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))  # type: ignore[no-any-return]
