"""Gates, and the ops of a residual that has several streams."""

from esker.tensor import Tensor, fused, ops

from ..launch import Source
from .builder import THREADS, Argument, Builder, blocks_for
from .registry import lists, lowers, parts_fit
from .rows import norm_arguments, norm_codes

_STREAMS = Source("streams.c")


@lists
def _sources(lanes: int) -> list[Source]:
    return [_STREAMS]


def _by_columns(name: str, out: Tensor, b: Builder, *arguments: Argument) -> None:
    blocks = b.rows(out), blocks_for(out.width, 4 * THREADS)
    b.launch(_STREAMS, name, blocks, *arguments, out.width)


@lowers(ops.Gate, lambda op: op.out.width % 4 == 0)
def _gate(op: ops.Gate, b: Builder) -> None:
    _by_columns("gate", op.out, b, op.x, op.gate, int(op.silu), op.out, *b.codes_to_write(op.out))


@lowers(fused.NormGate, lambda op: parts_fit(op) and len(op.parts[0].weight.shape) == 1)
def _norm_gate(op: fused.NormGate, b: Builder) -> None:
    norm, gate = op.parts
    runs = b.rows(gate.out) * gate.out.width // norm.length
    given = norm.x, norm.weight, float(norm.epsilon), gate.gate, int(gate.silu)
    results = gate.out, *norm_codes(gate.out, norm.length, b), norm.length, runs
    blocks = blocks_for(runs, THREADS // min(b.target.lanes, 32))
    b.launch(_STREAMS, "norm_gate", blocks, *given, *results)


@lowers(
    ops.TakeRuns, lambda op: not any(n % 4 for n in (op.x.width, op.start, op.length, op.stride))
)
def _take_runs(op: ops.TakeRuns, b: Builder) -> None:
    _by_columns("take_runs", op.out, b, op.x, op.x.width, op.start, op.length, op.stride, op.out)


@lowers(ops.MixStreams, lambda op: op.out.width % 4 == 0)
def _mix_streams(op: ops.MixStreams, b: Builder) -> None:
    given = op.streams, op.gates, op.streams.width // op.out.width
    _by_columns("mix_streams", op.out, b, *given, op.out, *b.codes_to_write(op.out))


def _launch_inject(name: str, op: ops.Inject, b: Builder, *rest: Argument) -> None:
    count = op.strengths.width
    given = op.streams, op.branch, op.strengths, float(op.scale), count, op.out
    b.launch(_STREAMS, name, b.rows(op.out) * count, *given, *rest)


@lowers(ops.Inject, lambda op: op.branch.width % 4 == 0)
def _inject(op: ops.Inject, b: Builder) -> None:
    _launch_inject("inject", op, b, op.branch.width)


@lowers(fused.InjectNorm, parts_fit)
def _inject_norm(op: fused.InjectNorm, b: Builder) -> None:
    inject, norm = op.parts
    _launch_inject("inject_norm", inject, b, *norm_arguments(norm, b), norm.gains)


@lowers(ops.MatchStreams, lambda op: op.value.width % 4 == 0)
def _match_streams(op: ops.MatchStreams, b: Builder) -> None:
    count = op.out.width // op.value.width
    arguments = op.keys, op.queries, op.value, count, op.out, op.value.width
    b.launch(_STREAMS, "match_streams", b.rows(op.out) * count, *arguments)
