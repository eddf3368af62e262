"""Ops that read a dense matrix of any weight type: the embedding and products."""

from collections import defaultdict
from collections.abc import Iterator

from esker.tensor import BlockType, Tensor, Weight, ops

from ..launch import NULL, Source
from .builder import Argument, Builder, blocks_for
from .registry import lists, lowers
from .weight_types import TYPES, decodable, group_of, prompt_tiling, readable, row_of, source_for

_MATRICES_PER_LAUNCH = 3
_ROW_TILES = (1, 4)
_SMALLEST_TEAM = 8
_MOST_TURNS = 5
_THREADS_TO_FILL_A_CARD = 40_000

_Product = tuple[Weight, Tensor, int]


@lists
def _sources(lanes: int) -> Iterator[Source]:
    for each in TYPES:
        yield source_for("embed.c", each)
        yield source_for("matmul.c", each)
        yield from (source_for("matvec.c", each, ROW_TILE=tile) for tile in _ROW_TILES)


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
    by_type: dict[BlockType, list[_Product]] = defaultdict(list)
    for weight, out in zip(op.weights, op.outs, strict=True):
        by_type[weight.type].append((weight, out, out.width))
    for products in by_type.values():
        if b.is_prompt(op.x):
            for product in products:
                _prompt_product(op, product, b)
        else:
            for first in range(0, len(products), _MATRICES_PER_LAUNCH):
                _window_products(op, products[first : first + _MATRICES_PER_LAUNCH], b)


def _prompt_product(op: ops.MatMul, product: _Product, b: Builder) -> None:
    (weight, _, n), rows = product, b.rows(op.x)
    x = *b.activations(op.x, weight.type.quantized), *row_of(weight, b), rows, float(op.scale)
    tiling = prompt_tiling(weight.type, b)
    blocks = blocks_for(n, tiling.tile), blocks_for(rows, tiling.tile)
    b.launch(tiling.source, "matmul", blocks, *x, *product, threads=tiling.threads)


def _window_products(op: ops.MatMul, products: list[_Product], b: Builder) -> None:
    weight, rows, heights = products[0][0], b.rows(op.x), [n for _, _, n in products]
    threads, columns = (128, 4) if weight.type.quantized else (256, 2)  # as in matvec.c
    codebook, groups, row_bytes = row_of(weight, b)
    team = _team_size(groups, blocks_for(sum(heights), columns), threads)
    row_tile = _ROW_TILES[rows > 1]

    arguments: list[Argument] = [*b.activations(op.x, weight.type.quantized)]
    arguments += codebook, groups, row_bytes, rows, float(op.scale), team.bit_length() - 1
    arguments += (argument for product in products for argument in product)
    arguments += (NULL, NULL, 0) * (_MATRICES_PER_LAUNCH - len(products))
    across = sum(blocks_for(n, threads // team * columns) for n in heights)
    source = source_for("matvec.c", weight.type, ROW_TILE=row_tile)
    b.launch(source, "matvec", (across, blocks_for(rows, row_tile)), *arguments, threads=threads)


def _team_size(groups: int, teams: int, largest: int) -> int:
    """Each turn of a thread waits for memory, so turns must be few, and threads many.

    It must not depend on the window's rows, since it sets the order of the sums.
    """
    team = _SMALLEST_TEAM
    while team < min(groups, largest) and (
        team * _MOST_TURNS < groups or team * teams < _THREADS_TO_FILL_A_CARD
    ):
        team *= 2
    return team
