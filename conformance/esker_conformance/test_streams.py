"""Gates, and the ops of a residual that has several streams."""

import numpy as np
import pytest

from esker.tensor import Tensor, Weight, aligned, fused, ops

from .case import Case
from .test_rows import norm_of, random_case, some_rows
from .weights import random_weight

some_streams = pytest.mark.parametrize(("streams", "width"), [(4, 2560), (3, 36), (1, 1060)])


def stream_norm(rng, x, width):
    gains = Weight.from_floats("gains", rng.uniform(0.5, 1.5, (x.width // width, width)))
    return ops.RmsNorm(x, gains, 1e-2, x.like())


def inject_of(streams, width):
    x = Tensor(streams * width)
    return ops.Inject(x, Tensor(width), Tensor(streams), 2.0, x.like())


def wide_gates(rng, gate, rows):
    """Some are far enough out that their exponential overflows."""
    values = 3 * rng.standard_normal((rows, gate.width))
    values[:, 1:3] = -200, 200
    return {gate: values}


@some_rows
@pytest.mark.parametrize("silu", [False, True])
@pytest.mark.parametrize("width", [36, 6144])
def test_gate(device, rng, rows, silu, width):
    op = ops.Gate(Tensor(width), Tensor(width), silu, Tensor(width))
    random_case(rng, op, rows, wide_gates(rng, op.gate, rows)).check(device)


@pytest.mark.parametrize("silu", [False, True])
@pytest.mark.parametrize(("heads", "size"), [(11, 128), (3, 32), (2, 1060)])
def test_norm_gate(device, rng, silu, heads, size):
    norm = norm_of(rng, Tensor(heads * size), size)
    gate = ops.Gate(norm.out, norm.x.like(), silu, norm.x.like())
    random_case(rng, fused.NormGate((norm, gate), (gate.out,)), 3).check(device)


@some_rows
@pytest.mark.parametrize(
    ("width", "runs", "start", "length", "stride"), [(1060, 4, 0, 1060, 0), (960, 5, 96, 96, 192)]
)
def test_take_runs(device, rng, rows, width, runs, start, length, stride):
    op = ops.TakeRuns(Tensor(width), start, length, stride, Tensor(runs * length))
    random_case(rng, op, rows).check(device)


@some_rows
@some_streams
def test_norm_of_each_stream(device, rng, rows, streams, width):
    random_case(rng, stream_norm(rng, Tensor(streams * width), width), rows).check(device)


@some_rows
@some_streams
def test_mix_streams(device, rng, rows, streams, width):
    op = ops.MixStreams(Tensor(streams * width), Tensor(streams * width), Tensor(width))
    random_case(rng, op, rows, wide_gates(rng, op.gates, rows)).check(device)


@some_rows
@some_streams
def test_inject(device, rng, rows, streams, width):
    random_case(rng, inject_of(streams, width), rows).check(device)


@some_streams
def test_inject_norm(device, rng, streams, width):
    inject = inject_of(streams, width)
    norm = stream_norm(rng, inject.out, width)
    random_case(rng, fused.InjectNorm((inject, norm), (inject.out, norm.out)), 3).check(device)


@some_rows
@some_streams
def test_match_streams(device, rng, rows, streams, width):
    keys = Tensor(streams * width)
    op = ops.MatchStreams(keys, keys.like(), Tensor(width), keys.like())
    case = random_case(rng, op, rows)
    case.inputs[op.keys][0, :width] = 0  # its sign is 0, so the gate is a half
    case.check(device)


@pytest.mark.parametrize("rows", [1, 35])
@pytest.mark.parametrize(("kind", "width"), [("IQ4_NL", 2560), ("Q8_0", 96), ("F32", 72)])
def test_decode_rows(device, rng, rows, kind, width):
    weight = random_weight(rng, kind, rows, width)
    padded = np.full((rows, aligned(weight.data.shape[1], 16)), 255, np.uint8)
    padded[:, : weight.data.shape[1]] = weight.data
    op = ops.DecodeRows(Tensor(padded.shape[1] // 4, np.int32), weight.type, Tensor(width))
    Case(op, rows, {op.blocks: padded.view(np.int32)}).check(device)


@pytest.mark.parametrize("width", [36, 2560])
def test_combine_inject(device, rng, width):
    combine = ops.Combine(Tensor(11 * width), Tensor(11), Tensor(width))
    inject = ops.Inject(combine.out, Tensor(width), Tensor(1), 1.0, Tensor(width))
    random_case(rng, fused.CombineInject((combine, inject), (inject.out,)), 3).check(device)


@some_rows
@pytest.mark.parametrize("kinds", ["BF16 BF16", "Q8_0 F32"])
def test_project_silu(device, rng, rows, kinds):
    x, outs = Tensor(1184), (Tensor(132), Tensor(4))
    pairs = zip(kinds.split(), outs, strict=True)
    weights = tuple(random_weight(rng, kind, out.width, x.width, gain=8) for kind, out in pairs)
    parts = ops.MatMul(x, weights, 0.25, outs), ops.Gate(outs[0], outs[0], False, Tensor(132))
    random_case(rng, fused.ProjectSilu(parts, (outs[1], parts[1].out)), rows).check(device)


def project_mix_case(rng, kind, streams, rows):
    low, gates, out = Tensor(352), Tensor(streams * 96), Tensor(96)
    product = ops.MatMul(low, (random_weight(rng, kind, gates.width, low.width),), 1.5, (gates,))
    op = fused.ProjectMix((product, ops.MixStreams(gates.like(), gates, out)), (out,))
    return random_case(rng, op, rows)


@some_rows
@pytest.mark.parametrize(("kind", "streams"), [("BF16", 4), ("Q8_0", 3)])
def test_project_mix(device, rng, rows, kind, streams):
    project_mix_case(rng, kind, streams, rows).check(device)


def test_project_mix_rows_are_independent(device, rng):
    project_mix_case(rng, "BF16", 4, 7).check_rows_are_independent(device)
