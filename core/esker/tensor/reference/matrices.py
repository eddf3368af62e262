"""Ops that read weights of any type."""

import numpy as np

from ...host import view
from .. import ops
from ..blocks import BlockType
from .frame import Array, Frame, evaluate, sigmoid

_ROWS_AT_ONCE = 4096
"""A vocabulary's matrix would take gigabytes as float64."""


def rounded_to_int8(x: Array) -> Array:
    """Each block keeps its largest magnitude as ±127; the rest round to the nearest, ties even."""
    blocks = x.astype(np.float32).reshape(*x.shape[:-1], -1, ops.ACTIVATION_BLOCK)
    largest = np.abs(blocks).max(axis=-1, keepdims=True)
    inverse = np.where(largest > 1e-30, np.float32(127) / largest, np.float32(0))
    codes: Array = np.rint(blocks * inverse).astype(np.float64)
    return (codes * (largest.astype(np.float64) / 127)).reshape(x.shape)  # type: ignore[no-any-return]


def _product(x: Array, block_type: BlockType, matrix: Array, wide: bool) -> Array:
    x = rounded_to_int8(x) if block_type.quantized and not wide else x
    parts = np.split(matrix, range(_ROWS_AT_ONCE, len(matrix), _ROWS_AT_ONCE))
    decoded = (block_type.decode(part).astype(np.float64) for part in parts)
    return np.concatenate([np.einsum("rk,nk->rn", x, part) for part in decoded], axis=1)


@evaluate.register
def _embed(op: ops.Embed, frame: Frame) -> None:
    frame[op.out] = op.scale * op.weight.type.decode(op.weight.data[frame.column(op.tokens)])


@evaluate.register
def _decode_rows(op: ops.DecodeRows, frame: Frame) -> None:
    blocks = frame[op.blocks].view(np.uint8)[:, : op.type.nbytes(op.out.width)]
    frame[op.out] = op.type.decode(np.ascontiguousarray(blocks))


@evaluate.register
def _matmul(op: ops.MatMul, frame: Frame) -> None:
    for weight, out in zip(op.weights, op.outs, strict=True):
        frame[out] = op.scale * _product(frame.floats(op.x), weight.type, weight.data, op.wide)


@evaluate.register
def _expert_rows(op: ops.ExpertRows, frame: Frame) -> None:
    ids, x = frame[op.ids], frame.floats(op.x)
    out = frame[op.out].reshape(*ids.shape, op.bank.hidden)

    def through(expert: int, part: int, inputs: Array) -> Array:
        weight = op.bank.parts[part]
        address = frame.address(op.bank.table, 3 * expert + part)
        matrix = view(address, np.uint8, *weight.data.shape[1:])
        return _product(inputs, weight.type, matrix, op.bank.wide)

    for expert in np.unique(ids[ids >= 0]):
        if frame.address(op.bank.table, 3 * expert):
            rows, choices = np.nonzero(ids == expert)
            gate, up = through(expert, 0, x[rows]), through(expert, 1, x[rows])
            out[rows, choices] = through(expert, 2, gate * sigmoid(gate) * up)
