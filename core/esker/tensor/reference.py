"""Each op in float64, on host memory. This is the op's definition."""

from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..host import view
from . import ops
from .blocks import BlockType
from .fused import Fused
from .operands import (
    MAX_SEQUENCES,
    PAGE_TOKENS,
    PAGES,
    STATES,
    Bindings,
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

    def page(self, layout: KVLayout, sequence: int, page: int) -> Array:
        start = self.address(PAGES, page * MAX_SEQUENCES + sequence) + layout.offset
        return view(start, np.float16, 2, layout.heads, PAGE_TOKENS, layout.head_size)


@singledispatch
def evaluate(op: ops.Op, frame: Frame) -> None:
    raise NotImplementedError(f"{op} has no reference")


def has_reference(op: ops.Op) -> bool:
    return evaluate.dispatch(type(op)) is not evaluate.dispatch(ops.Op)


def rounded_to_int8(x: Array) -> Array:
    """Each block keeps its largest magnitude as ±127; the rest round to the nearest, ties even."""
    blocks = x.astype(np.float32).reshape(*x.shape[:-1], -1, ops.ACTIVATION_BLOCK)
    largest = np.abs(blocks).max(axis=-1, keepdims=True)
    inverse = np.where(largest > 1e-30, np.float32(127) / largest, np.float32(0))
    codes: Array = np.rint(blocks * inverse).astype(np.float64)
    return (codes * (largest.astype(np.float64) / 127)).reshape(x.shape)  # type: ignore[no-any-return]


def _product(x: Array, block_type: BlockType, matrix: Array) -> Array:
    x = rounded_to_int8(x) if block_type.quantized else x
    return np.einsum("rk,nk->rn", x, block_type.decode(matrix).astype(np.float64))  # type: ignore[no-any-return]


def _softmax(scores: Array) -> Array:
    weights: Array = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))  # type: ignore[no-any-return]


@evaluate.register
def _fused(op: Fused, frame: Frame) -> None:
    for part in op.parts:
        evaluate(part, frame)


@evaluate.register
def _embed(op: ops.Embed, frame: Frame) -> None:
    frame[op.out] = op.scale * op.weight.type.decode(op.weight.data[frame.column(op.tokens)])


@evaluate.register
def _rms_norm(op: ops.RmsNorm, frame: Frame) -> None:
    x = frame.floats(op.x, -1, op.weight.shape[0])
    frame[op.out] = x / np.sqrt((x * x).mean(-1, keepdims=True) + op.epsilon) * op.weight.decode()


@evaluate.register
def _matmul(op: ops.MatMul, frame: Frame) -> None:
    for weight, out in zip(op.weights, op.outs, strict=True):
        frame[out] = op.scale * _product(frame.floats(op.x), weight.type, weight.data)


@evaluate.register
def _add(op: ops.Add, frame: Frame) -> None:
    frame[op.out] = frame.floats(op.x) + op.scale * frame.floats(op.branch)


@evaluate.register
def _rope(op: ops.Rope, frame: Frame) -> None:
    x = frame.floats(op.x, -1, op.head_size)
    pairs = np.arange(op.turns.shape[0])
    first, second = (2 * pairs, 2 * pairs + 1) if op.adjacent else (pairs, pairs + len(pairs))
    angles = 2 * np.pi * frame.floats(op.positions, 1, 1) * op.turns.decode()
    rotated = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles)
    x[..., first], x[..., second] = rotated.real, rotated.imag
    frame[op.out] = x


@evaluate.register
def _store_kv(op: ops.StoreKV, frame: Frame) -> None:
    for row, position in enumerate(frame.column(op.positions)):
        if position >= 0:
            page = frame.page(op.layout, frame.column(op.sequences)[row], position // PAGE_TOKENS)
            for half, source in zip(page, (op.keys, op.values), strict=True):
                half[:, position % PAGE_TOKENS] = frame[source][row].reshape(op.layout.heads, -1)


@evaluate.register
def _attention(op: ops.Attention, frame: Frame) -> None:
    queries = frame.floats(op.queries, op.layout.heads, -1, op.layout.head_size)
    for row, position in enumerate(frame.column(op.positions)):
        if position >= 0:
            sequence = frame.column(op.sequences)[row]
            pages = [frame.page(op.layout, sequence, p) for p in range(position // PAGE_TOKENS + 1)]
            keys, values = np.concatenate(pages, axis=2)[:, :, : position + 1].astype(np.float64)
            scores = op.scale * np.einsum("hgd,htd->hgt", queries[row], keys)
            frame[op.out][row] = np.einsum("hgt,htd->hgd", _softmax(scores), values).ravel()


@evaluate.register
def _delta_rule(op: ops.DeltaRule, frame: Frame) -> None:
    size, heads = op.head_size, op.values.width // op.head_size

    def unit_heads(tensor: Tensor) -> Array:
        x = frame.floats(tensor, -1, size)
        x /= np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6)
        return x[:, np.arange(heads) % x.shape[1]]

    queries, keys = unit_heads(op.queries) / np.sqrt(size), unit_heads(op.keys)
    values, strength = frame.floats(op.values, heads, size), _sigmoid(frame.floats(op.beta))
    steps = np.logaddexp(0, frame.floats(op.alpha) + op.decay_bias.decode())
    decay = np.exp(op.decay_rate.decode() * steps)

    running: dict[int, Array] = {}
    for row, position in enumerate(frame.column(op.positions)):
        if position < 0:
            continue
        sequence = frame.column(op.sequences)[row]
        stored = view(frame.address(STATES, sequence) + op.offset, np.float32, heads, size, size)
        state = np.zeros_like(stored) if position == 0 else running.get(sequence, stored)
        state = state * decay[row, :, None, None]
        change = strength[row, :, None] * (values[row] - np.einsum("hkv,hk->hv", state, keys[row]))
        state += keys[row, :, :, None] * change[:, None, :]
        frame[op.out][row] = np.einsum("hkv,hk->hv", state, queries[row]).ravel()
        running[sequence] = state.astype(np.float32)
        if frame.column(op.settled)[row]:
            stored[:] = state


@evaluate.register
def _route(op: ops.Route, frame: Frame) -> None:
    logits = frame.floats(op.logits)
    logits[np.isnan(logits)] = np.inf
    ids = np.argsort(-logits, axis=1, kind="stable")[:, : op.ids.width]
    live = frame[op.positions] >= 0
    frame[op.ids] = np.where(live, ids, -1)
    frame[op.weights] = np.where(live, _softmax(np.take_along_axis(logits, ids, axis=1)), 0)


@evaluate.register
def _expert_rows(op: ops.ExpertRows, frame: Frame) -> None:
    ids, x = frame[op.ids], frame.floats(op.x)
    out = frame[op.out].reshape(*ids.shape, op.bank.hidden)

    def through(expert: int, part: int, inputs: Array) -> Array:
        weight = op.bank.parts[part]
        address = frame.address(op.bank.table, 3 * expert + part)
        return _product(inputs, weight.type, view(address, np.uint8, *weight.data.shape[1:]))

    for expert in np.unique(ids[ids >= 0]):
        if frame.address(op.bank.table, 3 * expert):
            rows, choices = np.nonzero(ids == expert)
            gate, up = through(expert, 0, x[rows]), through(expert, 1, x[rows])
            out[rows, choices] = through(expert, 2, gate * _sigmoid(gate) * up)


@evaluate.register
def _combine(op: ops.Combine, frame: Frame) -> None:
    rows = frame.floats(op.rows, op.weights.width, -1)
    frame[op.out] = np.einsum("rc,rch->rh", frame.floats(op.weights), rows)


@evaluate.register
def _select_rows(op: ops.SelectRows, frame: Frame) -> None:
    frame[op.out] = frame[op.x][frame.column(op.index)]


def _gumbel_noise(key: Array, tokens: int) -> Any:
    def mix(h: Any) -> Any:
        h = (h ^ h >> 16) * np.uint32(0x85EBCA6B)
        h = (h ^ h >> 13) * np.uint32(0xC2B2AE35)
        return h ^ h >> 16

    bits = mix(mix(np.arange(tokens, dtype=np.uint32) ^ key[0]) + key[1])
    return -np.log(-np.log(((bits >> 9) + 0.5) / 2**23))


def _sample_row(logits: Array, settings: np.void, adjustments: Array) -> int:
    tokens, divisors = adjustments["token"], adjustments["divisor"]
    before = logits[tokens]
    logits[tokens] = np.where(before > 0, before / divisors, before * divisors)
    logits[tokens] += adjustments["shift"]
    if not np.isfinite(logits.max()):
        return -1
    if settings["temperature"] == 0:
        return int(logits.argmax())

    scores = (logits - logits.max()) / settings["temperature"]
    ranked = np.sort(scores)[::-1]
    if 0 < settings["top_k"] < len(ranked):
        ranked = ranked[ranked >= ranked[settings["top_k"] - 1]]
    floor = ranked[-1]
    if settings["top_p"] < 1:
        mass = np.cumsum(np.exp(ranked))
        floor = ranked[np.searchsorted(mass, settings["top_p"] * mass[-1])]
    floor = max(floor, np.log(settings["min_p"]))
    noisy = scores + _gumbel_noise(settings["key"], len(scores))
    return int(np.where(scores >= floor, noisy, -np.inf).argmax())


@evaluate.register
def _sample(op: ops.Sample, frame: Frame) -> None:
    for row, logits in enumerate(frame.floats(op.logits)):
        settings = frame[op.settings][row].view(ops.SAMPLER)[0]
        adjustments = frame[op.adjustments][row].view(ops.ADJUSTMENT)[: settings["adjustments"]]
        frame[op.out][row] = _sample_row(logits, settings, adjustments)
