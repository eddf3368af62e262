"""Ops on pages: attention, and the indexer that makes it sparse."""

from collections.abc import Iterator
from itertools import product

from esker.tensor import BLOCK_TOKENS, KV_FORMATS, PAGES, KVLayout, aligned, ops

from ..launch import NULL, Source
from .builder import THREADS, Argument, Builder, blocks_for
from .registry import lists, lowers

_HEADS = (32, 64, 96, 128, 256)
_INDEX_HEADS = (32, 64, 96, 128)
_MOST_HEADS = THREADS // 16
"""Of queries, for one head of keys."""

_MERGE, _PICK = Source("attention_merge.c"), Source("pick_blocks.c")
_QUERY_TILE = 64
_QUERIES_UNDER_WATCHDOG = 2048
"""Per KV head and launch. Its work still grows with the context."""
_BLOCKS_PER_LAUNCH = 1 << 15
_CHOICES_UNDER_WATCHDOG = 1 << 20
"""Of blocks of positions, by all of a launch's rows and KV heads."""
_BLOCKS_PER_ROW = 512
"""At most, for a window's row. It takes about this many to keep a large card's memory busy."""
_FEW_SPLITS = 72
_PARTIAL_BYTES, _SCORE_BYTES = 1 << 24, 1 << 27
"""Rows go in groups whose intermediate results take about this much."""


def _paged(file: str, size: int, kv_format: str) -> Source:
    key_bits, value_bits = KV_FORMATS[kv_format]
    return Source.of(file, HEAD=size, KEY_BITS=key_bits, VALUE_BITS=value_bits)


@lists
def _sources(lanes: int) -> Iterator[Source]:
    yield from (_MERGE, _PICK)
    files = "store_kv.c", "attention_prompt.c", "attention_window.c"
    for file, size, kv_format in product(files, _HEADS, KV_FORMATS):
        yield _paged(file, size, kv_format)
    for file, size in product(("index_window.c", "index_prompt.c"), _INDEX_HEADS):
        yield Source.of(file, HEAD=size)


def _pages(op: ops.StoreKV | ops.Attention, file: str) -> tuple[Source, tuple[Argument, ...]]:
    layout: KVLayout = op.layout
    where = op.positions, op.sequences, PAGES, layout.offset, layout.heads
    return _paged(file, layout.head_size, layout.format), where


def _sharing(op: ops.Attention) -> int:
    return op.queries.width // (op.layout.heads * op.layout.head_size)


@lowers(ops.StoreKV, lambda op: op.layout.head_size in _HEADS)
def _store_kv(op: ops.StoreKV, b: Builder) -> None:
    source, where = _pages(op, "store_kv.c")
    b.launch(source, "store_kv", b.rows(op.keys), op.keys, op.values, *where)


@lowers(ops.Attention, lambda op: op.layout.head_size in _HEADS and _sharing(op) <= _MOST_HEADS)
def _attention(op: ops.Attention, b: Builder) -> None:
    (_by_tiles if b.is_prompt(op.out) and not op.blocks else _by_rows)(op, b)


def _by_tiles(op: ops.Attention, b: Builder) -> None:
    source, where = _pages(op, "attention_prompt.c")
    tiling, count = b.tiling(source, _QUERY_TILE), b.rows(op.out) * _sharing(op)
    step = _QUERIES_UNDER_WATCHDOG if b.target.watchdog else count
    for first in range(0, count, step):
        blocks = blocks_for(min(step, count - first), tiling.tile), op.layout.heads
        arguments = op.queries, *where, _sharing(op), float(op.scale), first, count, op.out
        b.launch(tiling.source, "attend_prompt", blocks, *arguments, threads=tiling.threads)


def _by_rows(op: ops.Attention, b: Builder) -> None:
    size, rows, kv_heads = op.layout.head_size, b.rows(op.out), op.layout.heads
    source, where = _pages(op, "attention_window.c")
    tiling = b.tiling(source, 32 if size > 128 else 64)
    lists: tuple[Argument, int] = (op.blocks, op.blocks.width - 1) if op.blocks else (NULL, 0)

    def attend(first: int, count: int, splits: int, *results: Argument) -> None:
        arguments = op.queries, *where, _sharing(op), float(op.scale), *lists, first, splits
        blocks, threads = (splits, count * kv_heads), tiling.threads
        b.launch(tiling.source, "attend_split", blocks, *arguments, *results, threads=threads)

    if b.is_prompt(op.out):
        brief = _CHOICES_UNDER_WATCHDOG // lists[1] if b.target.watchdog else _BLOCKS_PER_LAUNCH
        step = max(1, min(brief, _BLOCKS_PER_LAUNCH) // kv_heads)
        for first in range(0, rows, step):
            attend(first, min(step, rows - first), 1, op.out, NULL)
        return

    splits = _FEW_SPLITS if op.blocks else min(THREADS, max(1, _BLOCKS_PER_ROW // kv_heads))
    heads, codes = op.out.width // size, b.codes_to_write(op.out)
    step = min(rows, max(1, _PARTIAL_BYTES // (splits * op.out.row_bytes)))
    partials = b.take(step * splits * op.out.row_bytes), b.take(8 * step * heads * splits)
    for first in range(0, rows, step):
        count = min(step, rows - first)
        attend(first, count, splits, *partials)
        arguments = *partials, op.positions, *lists, first, splits, tiling.tile, heads, size
        b.launch(_MERGE, "merge_splits", (count * heads, size // 32), *arguments, op.out, *codes)


@lowers(ops.StoreBlockKeys, lambda op: op.layout.head_size in _INDEX_HEADS)
def _store_block_keys(op: ops.StoreBlockKeys, b: Builder) -> None:
    size, arguments = op.layout.head_size, (op.keys, op.positions, op.sequences, PAGES)
    source, rows = Source.of("index_window.c", HEAD=size), b.rows(op.keys)
    b.launch(source, "store_block_key", rows, *arguments, op.layout.offset, threads=size)


def _index_fits(op: ops.SelectBlocks) -> bool:
    size = op.layout.head_size
    return size in _INDEX_HEADS and op.queries.width <= _MOST_HEADS * size and op.out.width > 1


@lowers(ops.SelectBlocks, _index_fits)
def _select_blocks(op: ops.SelectBlocks, b: Builder) -> None:
    size, rows, budget = op.layout.head_size, b.rows(op.out), op.out.width - 1
    stride = aligned(op.context // BLOCK_TOKENS + 1, 4)
    step = min(rows, aligned(_SCORE_BYTES // (4 * stride) or 1, 64))
    scores = b.take(4 * step * stride), stride
    if b.is_prompt(op.out):
        tiling, shares = b.tiling(Source.of("index_prompt.c", HEAD=size), 16), 32
    else:
        tiling, shares = b.tiling(Source.of("index_window.c", HEAD=size), 1), 256
    shares = min(shares, blocks_for(stride, 64))

    given = (
        op.queries,
        op.positions,
        op.sequences,
        PAGES,
        op.layout.offset,
        op.queries.width // size,
    )
    for first in range(0, rows, step):
        count = min(step, rows - first)
        blocks = shares, blocks_for(count, tiling.tile)
        arguments = *given, budget, first, count, shares, *scores
        b.launch(tiling.source, "score_blocks", blocks, *arguments, threads=tiling.threads)
        b.launch(_PICK, "pick_blocks", count, *scores, op.positions, budget, first, op.out)
