"""Ops whose state is of a fixed size."""

from esker.tensor import STATES, WINDOW_ROWS, ops

from ..launch import NULL, Source, Tiling
from .builder import Argument, Builder, blocks_for
from .registry import lists, lowers

_CONVOLUTION = Source("convolution.c")
_FILTER_COLUMNS, _MOST_PARTS, _MOST_TAPS = 256, 3, 4
_RULE_HEADS = (32, 64, 96, 128)
_RULE_THREADS, _RULE_COLUMNS = 128, 32


@lists
def _sources(lanes: int) -> list[Source]:
    return [_CONVOLUTION, *(Source.of("delta_rule.c", HEAD=size) for size in _RULE_HEADS)]


def _filter_fits(op: ops.Convolution) -> bool:
    whole_quads = all(out.width % 4 == 0 for out in op.outs)
    is_short = op.taps.shape[0] <= _MOST_TAPS and 0 < op.reach <= WINDOW_ROWS
    return whole_quads and is_short and len(op.outs) <= _MOST_PARTS


@lowers(ops.Convolution, _filter_fits)
def _convolution(op: ops.Convolution, b: Builder) -> None:
    rows = b.rows(op.x)
    parts: list[Argument] = [argument for out in op.outs for argument in (out, out.width)]
    parts += (NULL, 0) * (_MOST_PARTS - len(op.outs))
    where = op.positions, op.sequences, op.settled, rows, STATES, op.offset
    arguments = (
        op.x,
        *where,
        op.taps,
        op.taps.shape[0],
        op.dilation,
        int(op.silu),
        op.x.width,
        *parts,
    )
    runs = blocks_for(rows, WINDOW_ROWS) if rows > WINDOW_ROWS else rows
    blocks = blocks_for(op.x.width, _FILTER_COLUMNS), runs
    b.launch(_CONVOLUTION, "convolution", blocks, *arguments)


@lowers(ops.DeltaRule, lambda op: op.head_size in _RULE_HEADS)
def _delta_rule(op: ops.DeltaRule, b: Builder) -> None:
    rows, size = b.rows(op.out), op.head_size
    given = op.queries, op.keys, op.values, op.alpha, op.beta
    where = op.positions, op.sequences, op.settled
    state = op.decay_rate, op.decay_bias, STATES, op.offset
    arguments = *given, *where, *state, rows, op.keys.width // size, op.out.width // size, op.out
    source = Source.of("delta_rule.c", HEAD=size)
    if b.is_prompt(op.out):
        tiling, first_rows = b.tiling(source, _RULE_COLUMNS, _RULE_THREADS), 1
    else:
        tiling, first_rows = Tiling(source, _RULE_COLUMNS, _RULE_THREADS), rows
    blocks = op.out.width // tiling.tile, first_rows
    b.launch(tiling.source, "delta_rule", blocks, *arguments, threads=tiling.threads)
