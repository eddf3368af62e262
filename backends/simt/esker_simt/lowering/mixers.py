"""Ops with state: attention over pages, and the delta rule."""

from collections.abc import Iterator

from esker.tensor import PAGES, STATES, ops

from ..launch import Source
from .builder import THREADS, Argument, Builder, blocks_for
from .registry import lists, lowers

_SPLITS = 64
_QUERY_TILE = 64
_QUERIES_UNDER_WATCHDOG = 2048
"""Per KV head and launch, which keeps a launch short at any context."""


_HEADS = (32, 64, 96, 128, 256)


@lists
def _sources(lanes: int) -> Iterator[Source]:
    for size in _HEADS:
        yield Source.of("store_kv.c", HEAD=size)
        yield Source.of("attention_merge.c", HEAD=size, SPLITS=_SPLITS)
        if size <= 128:
            yield Source.of("delta_rule.c", HEAD=size)
        for sharing in (1, 2, 4, 8, 12):
            yield Source.of("attention_prompt.c", HEAD=size, SHARING=sharing)
            yield Source.of("attention_window.c", HEAD=size, SHARING=sharing, SPLITS=_SPLITS)


def _head_fits(size: int) -> bool:
    return size in _HEADS


def _sharing(op: ops.Attention) -> int:
    return op.queries.width // (op.layout.heads * op.layout.head_size)


@lowers(ops.StoreKV)
def _store_kv(op: ops.StoreKV, b: Builder) -> None:
    where = op.positions, op.sequences, PAGES, op.layout.offset, op.layout.heads
    source = Source.of("store_kv.c", HEAD=op.layout.head_size)
    b.launch(source, "store_kv", b.rows(op.keys), op.keys, op.values, *where)


@lowers(ops.Attention, lambda op: _head_fits(op.layout.head_size) and _sharing(op) <= THREADS // 16)
def _attention(op: ops.Attention, b: Builder) -> None:
    pages = PAGES, op.layout.offset, op.layout.heads
    given = op.queries, op.positions, op.sequences, *pages, float(op.scale)
    (_prompt_attention if b.is_prompt(op.out) else _window_attention)(op, b, given)


def _prompt_attention(op: ops.Attention, b: Builder, given: tuple[Argument, ...]) -> None:
    source = Source.of("attention_prompt.c", HEAD=op.layout.head_size, SHARING=_sharing(op))
    tiling, count = b.tiling(source, _QUERY_TILE), b.rows(op.out) * _sharing(op)
    step = _QUERIES_UNDER_WATCHDOG if b.target.watchdog else count
    for first in range(0, count, step):
        blocks = blocks_for(min(step, count - first), tiling.tile), op.layout.heads
        arguments = *given, first, count, op.out
        b.launch(tiling.source, "attend_prompt", blocks, *arguments, threads=tiling.threads)


def _window_attention(op: ops.Attention, b: Builder, given: tuple[Argument, ...]) -> None:
    size, rows = op.layout.head_size, b.rows(op.out)
    heads = op.out.width // size
    source = Source.of("attention_window.c", HEAD=size, SHARING=_sharing(op), SPLITS=_SPLITS)
    tiling = b.tiling(source, 32 if size > 128 else 64)
    partials = b.take(4 * rows * heads * _SPLITS * size), b.take(8 * rows * heads * _SPLITS)
    blocks = _SPLITS, rows * op.layout.heads
    b.launch(tiling.source, "attend_split", blocks, *given, *partials, threads=tiling.threads)

    source = Source.of("attention_merge.c", HEAD=size, SPLITS=_SPLITS)
    arguments = *partials, op.positions, heads, tiling.tile, op.out, *b.codes_to_write(op.out)
    b.launch(source, "merge_splits", rows * heads, *arguments)


@lowers(ops.DeltaRule, lambda op: op.head_size % 32 == 0 and op.head_size <= 128)
def _delta_rule(op: ops.DeltaRule, b: Builder) -> None:
    rows, size = b.rows(op.out), op.head_size
    heads = op.values.width // size
    given = op.queries, op.keys, op.values, op.alpha, op.beta
    where = op.positions, op.sequences, op.settled
    state = op.decay_rate, op.decay_bias, STATES, op.offset
    arguments = *given, *where, *state, rows, op.keys.width // size, heads, op.out
    blocks = heads, 1 if b.is_prompt(op.out) else rows
    b.launch(Source.of("delta_rule.c", HEAD=size), "delta_rule", blocks, *arguments, threads=size)
