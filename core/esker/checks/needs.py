"""The distinct ops of a Program, and stand-ins for them that are quick to check."""

from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from ..tensor import BlockType, ExpertBank, Program, Tensor, Weight, ops
from ..tensor.fused import Fused, fuse

_PLACES = frozenset({"offset", "offsets", "record_bytes", "layer", "first", "table"})
"""Fields that differ from layer to layer, and select no kernel."""
_MOST_MATRIX_ROWS = 1024


def signature(value: Any) -> str:
    """Equal for ops that differ only in the values of their weights, and in where things lie."""
    match value:
        case Tensor():
            return f"{value.extent.value} of {value.width} {value.dtype.__name__}"
        case Weight():
            return f"{value.type.name}{list(value.shape)}"
        case BlockType():
            return value.name
        case tuple():
            return f"({', '.join(map(signature, value))})"
    if is_dataclass(value):
        parts = tuple(getattr(value, f.name) for f in fields(value) if f.name not in _PLACES)
        return type(value).__name__ + signature(parts)
    return repr(value)


def distinct(candidates: Iterable[ops.Op]) -> list[ops.Op]:
    first: dict[str, ops.Op] = {}
    for op in candidates:
        first.setdefault(signature(op), op)
    return list(first.values())


def plain_and_fused(program: Program, supports: Callable[[ops.Op], bool]) -> list[ops.Op]:
    return list(dict.fromkeys([*program.ops, *fuse(program, supports).ops]))


def hollowed(op: ops.Op, *, shrink: bool) -> ops.Op:
    """With its matrices left empty, and if asked with few experts and few rows of a matrix."""

    def hollow(weight: Weight, most: int) -> Weight:
        shape = min(weight.shape[0], most) if shrink else weight.shape[0], *weight.shape[1:]
        return Weight(weight.name, weight.type, shape, np.empty(0, np.uint8))

    match op:
        case Fused():  # whose parts must still fit each other
            return replace(op, parts=tuple(hollowed(part, shrink=False) for part in op.parts))
        case ops.Embed():
            return replace(op, weight=hollow(op.weight, _MOST_MATRIX_ROWS))
        case ops.MatMul():
            weights = tuple(hollow(weight, _MOST_MATRIX_ROWS) for weight in op.weights)
            outs = tuple(op.x.like(weight.shape[0]) for weight in weights) if shrink else op.outs
            return replace(op, weights=weights, outs=outs)
        case ops.ExpertRows():
            gate, up, down = (hollow(part, op.bank.top_k + 1) for part in op.bank.parts)
            return replace(op, bank=ExpertBank(gate, up, down, op.bank.top_k, wide=op.bank.wide))
    return op
