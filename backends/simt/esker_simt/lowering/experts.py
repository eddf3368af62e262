"""The routed experts, whose three matrices may each have their own weight type."""

from collections.abc import Callable, Iterator

from esker.tensor import ops

from ..launch import NULL, Source
from .builder import Argument, Builder, Codes, blocks_for
from .registry import lists, lowers
from .terms import add_terms, quantize_terms
from .weight_types import TYPES, prompt_tiling, readable, row_of, source_for

_GATE, _UP, _DOWN = range(3)
# As in expert_window.c.
_FUSED_WIDTH = 32
_MATVEC_THREADS, _MATVEC_TEAMS = 128, 16

_Multiply = Callable[[int, Codes, int, Argument], None]
"""Takes the part, its input, the pairs that share a row of that, and its output."""


@lists
def _sources(lanes: int) -> Iterator[Source]:
    return (source_for("expert_window.c", each) for each in TYPES)


def _fits(op: ops.ExpertRows) -> bool:
    return all(map(readable, op.bank.parts)) and op.bank.width % _FUSED_WIDTH == 0


@lowers(ops.ExpertRows, _fits)
def _expert_rows(op: ops.ExpertRows, b: Builder) -> None:
    bank, rows, is_prompt = op.bank, b.rows(op.x), b.is_prompt(op.x)
    b.await_background()
    multiply = (_prompt_multiplier if is_prompt else _window_multiplier)(op, b)
    if bank.wide:
        _wide_experts(op, b, multiply)
        return
    values = rows * bank.top_k * bank.width
    hidden, codes = b.take(4 * values), b.take_codes(values)

    if is_prompt or bank.gate.type != bank.up.type:
        raised = b.take(4 * values)
        for part, out in (_GATE, hidden), (_UP, raised):
            multiply(part, b.activations(op.x, bank.parts[part].type.quantized), bank.top_k, out)
        b.launch(Source("rows.c"), "swiglu", rows, hidden, raised, *codes, bank.top_k * bank.width)
    else:
        x = *b.activations(op.x, bank.gate.type.quantized), *row_of(bank.gate, b)
        arguments = *x, op.ids, bank.table, bank.top_k, hidden, bank.width, *codes
        blocks = bank.width // _FUSED_WIDTH, rows * bank.top_k
        source = source_for("expert_window.c", bank.gate.type)
        b.launch(source, "expert_gate_up", blocks, *arguments)
    multiply(_DOWN, codes if bank.down.type.quantized else (hidden, NULL), 1, op.out)


def _wide_experts(op: ops.ExpertRows, b: Builder, multiply: _Multiply) -> None:
    """Each quantised matrix takes one term after the other."""
    bank, rows = op.bank, b.rows(op.x)
    pairs = rows * bank.top_k
    hidden, raised = b.take(4 * pairs * bank.width), b.take(4 * pairs * bank.width)
    second = b.take(4 * pairs * max(bank.width, bank.hidden))

    def through(outs: dict[int, Argument], x: Argument, pairs_per_input: int) -> None:
        terms = None
        for part, out in outs.items():
            _, height, width = bank.parts[part].shape
            if not bank.types[part].quantized:
                multiply(part, (x, NULL), pairs_per_input, out)
                continue
            terms = terms or quantize_terms(x, pairs // pairs_per_input, width, b)
            multiply(part, terms.first, pairs_per_input, out)
            multiply(part, terms.second, pairs_per_input, second)
            add_terms((out, second), out, pairs, height, b, (op.ids, bank.table))

    through({_GATE: hidden, _UP: raised}, op.x, bank.top_k)
    unused = b.take_codes(pairs * bank.width)
    b.launch(Source("rows.c"), "swiglu", rows, hidden, raised, *unused, bank.top_k * bank.width)
    through({_DOWN: op.out}, hidden, 1)


def _window_multiplier(op: ops.ExpertRows, b: Builder) -> _Multiply:
    def multiply(part: int, x: Codes, pairs_per_input: int, out: Argument) -> None:
        weight = op.bank.parts[part]
        n, source = weight.shape[1], source_for("expert_window.c", weight.type)
        arguments = *x, *row_of(weight, b), op.ids, op.bank.table, part, pairs_per_input, out, n
        columns = 4 if b.target.lanes > 16 else 2
        blocks = blocks_for(n, _MATVEC_TEAMS * columns), b.rows(op.x) * op.bank.top_k
        b.launch(source, "expert_matvec", blocks, *arguments, threads=_MATVEC_THREADS)

    return multiply


def _prompt_multiplier(op: ops.ExpertRows, b: Builder) -> _Multiply:
    bank, rows = op.bank, b.rows(op.x)
    members = b.take(4 * bank.count * rows), b.take(4 * bank.count)
    b.launch(Source("route.c"), "group_pairs", bank.count, op.ids, rows, bank.top_k, *members)

    def multiply(part: int, x: Codes, pairs_per_input: int, out: Argument) -> None:
        weight = bank.parts[part]
        n, tiling = weight.shape[1], prompt_tiling(weight.type, b)
        arguments = *x, *row_of(weight, b), *members, rows, bank.table, part, pairs_per_input
        blocks = blocks_for(n, tiling.tile), bank.count
        b.launch(tiling.source, "expert_matmul", blocks, *arguments, out, n, threads=tiling.threads)

    return multiply
