"""Ops that read matrices of any weight type: the embedding, dense products and experts."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from esker.tensor import BLOCK_TYPES, BlockType, Tensor, Weight, ops

from ..launch import NULL, Source, Tiling
from .builder import Argument, Builder, blocks_for
from .registry import lists, lowers

TYPES = frozenset({"F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K"})

_SCALED_BY_16 = frozenset({"Q6_K"})
_TILE = 64
_MATVEC_THREADS = 128
_MATRICES_PER_LAUNCH = 3
_EXPERT_TEAMS = 32


def _group(block_type: BlockType) -> int:
    return ops.ACTIVATION_BLOCK if block_type.quantized else 8


def _readable(weight: Weight) -> bool:
    return weight.type.name in TYPES and weight.shape[-1] % _group(weight.type) == 0


def _row(weight: Weight) -> tuple[int, int]:
    """A row's groups and bytes."""
    return weight.shape[-1] // _group(weight.type), weight.data.shape[-1]


def _source(file: str, block_type: BlockType, **defines: object) -> Source:
    kind = {"TYPE": block_type.name.lower(), "QUANTIZED": int(block_type.quantized)}
    return Source.of(file, **kind, **defines)


def _prompt_source(block_type: BlockType) -> Source:
    return _source("matmul.c", block_type, HALVES=int(block_type.name in _SCALED_BY_16))


def _prompt_tiling(block_type: BlockType, b: Builder) -> Tiling:
    return b.tiling(_prompt_source(block_type), _TILE)


@lists
def _sources(lanes: int) -> Iterator[Source]:
    types = [each for each in BLOCK_TYPES if each.name in TYPES]
    for each in types:
        yield _source("embed.c", each)
        yield _prompt_source(each)
        for team, row_tile in product((8, min(lanes, 32)), (1, 4)):
            yield _source("matvec.c", each, TEAM=team, ROW_TILE=row_tile)
        for second in (other for other in types if other.quantized == each.quantized):
            yield _source("expert_window.c", each, SECOND_TYPE=second.name.lower())


@lowers(ops.Embed, lambda op: _readable(op.weight))
def _embed(op: ops.Embed, b: Builder) -> None:
    arguments = op.tokens, op.weight, op.out, op.out.width, _row(op.weight)[1], float(op.scale)
    b.launch(_source("embed.c", op.weight.type), "embed", b.rows(op.out), *arguments)


@lowers(ops.MatMul, lambda op: all(map(_readable, op.weights)))
def _matmul(op: ops.MatMul, b: Builder) -> None:
    by_type: dict[BlockType, list[tuple[Weight, Tensor, int]]] = defaultdict(list)
    for weight, out in zip(op.weights, op.outs, strict=True):
        by_type[weight.type].append((weight, out, out.width))
    rows = b.rows(op.x)
    for block_type, matrices in by_type.items():
        groups, row_bytes = _row(matrices[0][0])
        x = *b.activations(op.x, block_type.quantized), rows, groups, row_bytes, float(op.scale)
        if b.is_prompt(op.x):
            tiling = _prompt_tiling(block_type, b)
            for matrix in matrices:
                blocks = blocks_for(matrix[2], tiling.tile), blocks_for(rows, tiling.tile)
                b.launch(tiling.source, "matmul", blocks, *x, *matrix, threads=tiling.threads)
            continue
        team, row_tile = min(b.target.lanes, 32) if groups >= 32 else 8, 1 if rows == 1 else 4
        source = _source("matvec.c", block_type, TEAM=team, ROW_TILE=row_tile)
        for first in range(0, len(matrices), _MATRICES_PER_LAUNCH):
            some = matrices[first : first + _MATRICES_PER_LAUNCH]
            columns = sum(blocks_for(n, 2 * _MATVEC_THREADS // team) for _, _, n in some)
            given: list[Argument] = [argument for matrix in some for argument in matrix]
            given += (NULL, NULL, 0) * (_MATRICES_PER_LAUNCH - len(some))
            blocks = columns, blocks_for(rows, row_tile)
            b.launch(source, "matvec", blocks, *x, *given, threads=_MATVEC_THREADS)


def _experts_fit(op: ops.ExpertRows) -> bool:
    bank = op.bank
    alike = bank.gate.type.quantized == bank.up.type.quantized
    return all(map(_readable, bank.parts)) and alike and bank.width % _EXPERT_TEAMS == 0


@lowers(ops.ExpertRows, _experts_fit)
def _expert_rows(op: ops.ExpertRows, b: Builder) -> None:
    (_prompt_experts if b.is_prompt(op.x) else _window_experts)(op, b)


def _window_experts(op: ops.ExpertRows, b: Builder) -> None:
    bank, pairs = op.bank, b.rows(op.x) * op.bank.top_k
    gate, up, down = bank.parts
    x = b.activations(op.x, gate.type.quantized)
    hidden, codes = b.take(4 * pairs * bank.width), b.take_codes(pairs * bank.width)

    source = _source("expert_window.c", gate.type, SECOND_TYPE=up.type.name.lower())
    sizes = bank.top_k, _row(gate)[0], bank.width, _row(gate)[1], _row(up)[1]
    blocks = bank.width // _EXPERT_TEAMS, pairs
    b.launch(source, "expert_gate_up", blocks, *x, op.ids, bank.table, hidden, *codes, *sizes)

    source = _source("expert_window.c", down.type, SECOND_TYPE=down.type.name.lower())
    x = codes if down.type.quantized else (hidden, NULL)
    groups, row_bytes = _row(down)
    blocks = blocks_for(bank.hidden, 2 * _EXPERT_TEAMS), pairs
    arguments = *x, op.ids, bank.table, op.out, groups, bank.hidden, row_bytes
    b.launch(source, "expert_down", blocks, *arguments)


def _prompt_experts(op: ops.ExpertRows, b: Builder) -> None:
    bank, rows = op.bank, b.rows(op.x)
    values = rows * bank.top_k * bank.width
    members = b.take(4 * bank.count * rows), b.take(4 * bank.count)
    gated, raised, codes = b.take(4 * values), b.take(4 * values), b.take_codes(values)
    b.launch(Source("route.c"), "group_pairs", bank.count, op.ids, rows, bank.top_k, *members)

    def multiply(part: int, x: tuple[Argument, ...], pairs_per_input: int, out: Argument) -> None:
        weight = bank.parts[part]
        n = weight.shape[1]
        arguments = *x, *members, rows, pairs_per_input, *_row(weight), bank.table, part, out, n
        tiling = _prompt_tiling(weight.type, b)
        blocks = blocks_for(n, tiling.tile), bank.count
        b.launch(tiling.source, "expert_matmul", blocks, *arguments, threads=tiling.threads)

    x = b.activations(op.x, bank.gate.type.quantized)
    multiply(0, x, bank.top_k, gated)
    multiply(1, x, bank.top_k, raised)
    b.launch(Source("rows.c"), "swiglu", rows, gated, raised, *codes, bank.top_k * bank.width)
    multiply(2, codes if bank.down.type.quantized else (gated, NULL), 1, op.out)
