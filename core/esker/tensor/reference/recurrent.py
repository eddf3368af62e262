"""Ops whose state is of a fixed size."""

import numpy as np

from ...host import view
from .. import ops
from ..operands import STATES, Tensor
from .frame import Array, Frame, evaluate, sigmoid


@evaluate.register
def _convolution(op: ops.Convolution, frame: Frame) -> None:
    x, taps = frame.floats(op.x), op.taps.decode()
    results = np.full_like(x, np.nan)
    running: dict[int, Array] = {}
    for row, sequence, position in frame.live_rows(op.positions, op.sequences):
        address = frame.address(STATES, sequence) + op.offset
        stored = view(address, np.float32, op.reach, op.x.width)
        history = running.setdefault(sequence, stored.astype(np.float64))
        earlier = np.arange(position - op.reach, position, op.dilation)
        past = np.where(earlier[:, None] < 0, 0, history[earlier % op.reach])
        results[row] = (taps[:-1] * past).sum(axis=0) + taps[-1] * x[row]
        history[position % op.reach] = x[row]
        if frame.column(op.settled)[row]:
            stored[position % op.reach] = x[row]
    results *= sigmoid(results) if op.silu else 1
    ends = np.cumsum([out.width for out in op.outs])
    for out, part in zip(op.outs, np.split(results, ends[:-1], axis=1), strict=True):
        frame[out] = part


@evaluate.register
def _delta_rule(op: ops.DeltaRule, frame: Frame) -> None:
    size, heads = op.head_size, op.values.width // op.head_size

    def unit_heads(tensor: Tensor) -> Array:
        x = frame.floats(tensor, -1, size)
        x /= np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6)
        return x[:, np.arange(heads) % x.shape[1]]

    queries, keys = unit_heads(op.queries) / np.sqrt(size), unit_heads(op.keys)
    values, strength = frame.floats(op.values, heads, size), sigmoid(frame.floats(op.beta))
    steps = np.logaddexp(0, frame.floats(op.alpha) + op.decay_bias.decode())
    decay = np.exp(op.decay_rate.decode() * steps)

    running: dict[int, Array] = {}
    for row, sequence, position in frame.live_rows(op.positions, op.sequences):
        stored = view(frame.address(STATES, sequence) + op.offset, np.float32, heads, size, size)
        state = np.zeros_like(stored) if position == 0 else running.get(sequence, stored)
        state = state * decay[row, :, None, None]
        change = strength[row, :, None] * (values[row] - np.einsum("hkv,hk->hv", state, keys[row]))
        state += keys[row, :, :, None] * change[:, None, :]
        frame[op.out][row] = np.einsum("hkv,hk->hv", state, queries[row]).ravel()
        running[sequence] = state.astype(np.float32)
        if frame.column(op.settled)[row]:
            stored[:] = state
