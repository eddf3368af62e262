"""Ops that read a dense matrix of any weight type: the embedding and products."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from esker.tensor import BlockType, Table, Tensor, Weight, fused, ops

from ..launch import NULL, Source
from .builder import THREADS, Argument, Builder, Codes, blocks_for
from .registry import lists, lower_parts, lowers, parts_fit
from .terms import add_terms, quantize_terms
from .weight_types import TYPES, decodable, group_of, prompt_tiling, readable, row_of, source_for

_ROWS = Source("rows.c")
_MATRICES_PER_LAUNCH = 3
_ROW_TILES = (1, 4)
_MIXING_TYPES = ("F32", "F16", "BF16", "Q8_0")
_MIX_COLUMNS, _MOST_STREAMS = 32, 4
_SQUAD = 8
_MOST_TURNS = 5
_LEAST_BUSY = 0.9
_SUMS_AT_ONCE = 1 << 22
"""Tiles with this many fill a large card."""
_LEAST_SLICE, _SLICE_STEP = 32, 4
"""In groups."""

_Product = tuple[Weight, Argument, int]
"""A matrix, where its results go, and its height."""


@dataclass(frozen=True)
class _Input:
    codes: Codes
    rows: int
    most_rows: int
    scale: float

    def arguments(self, weight: Weight, b: Builder) -> tuple[Argument, ...]:
        return *self.codes, *row_of(weight, b), self.rows, float(self.scale)


@lists
def _sources(lanes: int) -> Iterator[Source]:
    for each in TYPES:
        yield source_for("embed.c", each)
        yield source_for("matmul.c", each)
        yield from (source_for("matvec.c", each, ROW_TILE=tile) for tile in _ROW_TILES)
        if each.name in _MIXING_TYPES:
            yield from (source_for("matvec_mix.c", each, ROW_TILE=tile) for tile in _ROW_TILES)


@lowers(ops.Embed, lambda op: readable(op.weight))
def _embed(op: ops.Embed, b: Builder) -> None:
    arguments = op.tokens, op.weight, *row_of(op.weight, b), float(op.scale), op.out
    b.launch(source_for("embed.c", op.weight.type), "embed", b.rows(op.out), *arguments)


@lowers(ops.DecodeRows, lambda op: decodable(op.type, op.out.width))
def _decode_rows(op: ops.DecodeRows, b: Builder) -> None:
    row = b.target.codebook(op.type), op.out.width // group_of(op.type), op.blocks.row_bytes
    arguments = NULL, op.blocks, *row, 1.0, op.out
    b.launch(source_for("embed.c", op.type), "embed", b.rows(op.out), *arguments)


@lowers(ops.MatMul, lambda op: all(map(readable, op.weights)))
def _matmul(op: ops.MatMul, b: Builder) -> None:
    _multiply(op, b, op.outs, with_silu=False)


@lowers(fused.ProjectSilu, parts_fit)
def _project_silu(op: fused.ProjectSilu, b: Builder) -> None:
    product, gate = op.parts
    if b.is_prompt(product.x):
        lower_parts(op, b)
    else:
        _multiply(product, b, (gate.out, *product.outs[1:]), with_silu=True)


def _mix_fits(op: fused.ProjectMix) -> bool:
    product, mix = op.parts
    is_narrow = mix.streams.width <= _MOST_STREAMS * mix.out.width
    has_kernel = product.weights[0].type.name in _MIXING_TYPES
    return parts_fit(op) and has_kernel and is_narrow and mix.out.width % _MIX_COLUMNS == 0


@lowers(fused.ProjectMix, _mix_fits)
def _project_mix(op: fused.ProjectMix, b: Builder) -> None:
    product, mix = op.parts
    if b.is_prompt(product.x):
        lower_parts(op, b)
        return
    (weight,), rows, width = product.weights, b.rows(product.x), mix.out.width
    # The usual places for codes are about to take those of the result.
    x = b.codes_apart(product.x) if weight.type.quantized else (product.x, NULL)
    arguments = *x, *row_of(weight, b), rows, float(product.scale), weight, mix.streams
    results = mix.streams.width // width, mix.out, width, *b.codes_to_write(mix.out)
    row_tile = _ROW_TILES[rows > 1]
    source = source_for("matvec_mix.c", weight.type, ROW_TILE=row_tile)
    blocks = width // _MIX_COLUMNS, blocks_for(rows, row_tile)
    b.launch(source, "matvec_mix", blocks, *arguments, *results)


def _multiply(op: ops.MatMul, b: Builder, outs: Sequence[Tensor], *, with_silu: bool) -> None:
    """`with_silu` applies to the first product, in a window."""
    rows, most_rows = b.rows(op.x), b.most_rows(op.x)
    by_type: dict[BlockType, list[_Product]] = defaultdict(list)
    in_terms: dict[Tensor, Table] = {}
    for weight, out in zip(op.weights, outs, strict=True):
        if op.wide and weight.type.quantized:
            in_terms[out] = b.take(2 * rows * out.row_bytes)
        by_type[weight.type].append((weight, in_terms.get(out, out), out.width))
    terms = quantize_terms(op.x, rows, op.x.width, b) if in_terms else None

    def input_for(kind: BlockType) -> _Input:
        if terms and kind.quantized:
            return _Input(terms.first, 2 * rows, 2 * most_rows, op.scale)
        return _Input(b.activations(op.x, kind.quantized), rows, most_rows, op.scale)

    launches = [(input_for(kind), some) for kind in by_type for some in _by_launch(by_type[kind])]
    if b.is_prompt(op.x):
        partials = b.take(max(_slice_bytes(x, some, b) for x, some in launches))
        for x, some in launches:
            _prompt_products(x, some, partials, b)
    else:
        with b.side_by_side():
            for x, some in launches:
                _window_products(x, some, b, with_silu and some[0][1] is outs[0])
    with b.side_by_side():
        for out, both in in_terms.items():
            add_terms((both, both.at(rows * out.row_bytes)), out, rows, out.width, b)


def _by_launch(products: list[_Product]) -> Iterator[list[_Product]]:
    starts = range(0, len(products), _MATRICES_PER_LAUNCH)
    return (products[start : start + _MATRICES_PER_LAUNCH] for start in starts)


def _padded(triples: Sequence[tuple[Argument, Argument, int]]) -> list[Argument]:
    arguments: list[Argument] = [argument for triple in triples for argument in triple]
    return arguments + [NULL, NULL, 0] * (_MATRICES_PER_LAUNCH - len(triples))


def _slice_bytes(x: _Input, products: list[_Product], b: Builder) -> int:
    """For any number of rows."""
    if (slices := row_of(products[0][0], b)[1] // _LEAST_SLICE) < 2:
        return 0
    sums = slices * x.most_rows * sum(n for _, _, n in products)
    return 4 * min(sums, _SUMS_AT_ONCE)


def _prompt_products(x: _Input, products: list[_Product], partials: Table, b: Builder) -> None:
    """A block waits for memory in each turn, so few and long ones would leave the card idle."""
    weight = products[0][0]
    tiling, groups = prompt_tiling(weight.type, b), row_of(weight, b)[1]
    across = sum(blocks_for(n, tiling.tile) for _, _, n in products)
    down = blocks_for(x.rows, tiling.tile)
    wanted = min(_SUMS_AT_ONCE // (across * down * tiling.tile**2), groups // _LEAST_SLICE)
    each = _SLICE_STEP * blocks_for(groups, _SLICE_STEP * max(1, wanted))
    slices, given = blocks_for(groups, each), (*x.arguments(weight, b), each)
    launch = partial(b.launch, tiling.source, "matmul", threads=tiling.threads)
    if slices == 1:
        launch((across, down), *given, *_padded(products))
        return
    sliced, sums = [], []
    for weight, out, n in products:
        sliced.append((weight, partials, n))
        sums.append((partials, out, x.rows * n))
        partials = partials.at(4 * slices * x.rows * n)
    launch((across, down * slices), *given, *_padded(sliced))
    blocks = blocks_for(max(count for _, _, count in sums), THREADS), len(sums)
    b.launch(_ROWS, "add_slices", blocks, slices, *_padded(sums))


def _window_products(x: _Input, products: list[_Product], b: Builder, with_silu: bool) -> None:
    weight, heights = products[0][0], [n for _, _, n in products]
    threads = 128 if weight.type.quantized else 256  # as in matvec.c
    wanted = 100_000 if weight.type.quantized else 40_000  # threads that fill a large card
    each = blocks_for(2 * wanted, sum(heights))
    team = _team_size(row_of(weight, b)[1], each, threads, weight.type.quantized)
    row_tile, teams = _ROW_TILES[x.rows > 1], threads // team
    is_long = weight.type.quantized and b.target.lanes > 16 and row_tile > 1  # as in matvec.c
    per_block = teams * (4 if is_long else 2)
    blocks = sum(blocks_for(n, per_block) for n in heights), blocks_for(x.rows, row_tile)
    arguments = team, teams, blocks_for(1 << 16, team), int(with_silu), *_padded(products)
    source = source_for("matvec.c", weight.type, ROW_TILE=row_tile)
    b.launch(source, "matvec", blocks, *x.arguments(weight, b), *arguments, threads=threads)


@cache
def _team_size(groups: int, wanted: int, largest: int, is_heavy: bool) -> int:
    """Each turn of a thread waits for memory, so turns must be few, and threads many.

    It must not depend on the window's rows, since it sets the order of the sums.
    """

    def busy_share(team: int) -> float:
        return groups / (blocks_for(groups, team) * team)

    def fills_a_block(team: int) -> bool:
        return largest // team * team >= _LEAST_BUSY * largest

    sizes = list(range(_SQUAD, largest + 1, _SQUAD))
    if is_heavy:  # a block's idle threads hold registers too
        sizes = [team for team in sizes if team >= groups or fills_a_block(team)]
    least_busy = _LEAST_BUSY * max(map(busy_share, sizes))
    fitting = [team for team in sizes if busy_share(team) >= least_busy]
    by_turns = {blocks_for(groups, team): team for team in reversed(fitting)}
    enough = (t for turns, t in by_turns.items() if turns <= _MOST_TURNS and t >= wanted)
    return min(enough, default=max(by_turns.values()))
