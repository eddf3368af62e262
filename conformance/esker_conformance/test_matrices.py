"""Every op that reads a weight type, for every type."""

import numpy as np
import pytest

from esker.tensor import EXPERTS, ExpertBank, Tensor, ops

from .case import Case
from .weights import TYPES, extreme_weight, random_weight

COMMON_TYPES = ("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K")


def slow(*values):
    """Left out of esker's own quick check, where a kernel takes seconds to compile."""
    return pytest.param(*values, marks=pytest.mark.slow)


every_type = pytest.mark.parametrize("kind", [k if k in COMMON_TYPES else slow(k) for k in TYPES])


def awkward_width(kind, long=False):
    """An odd number of blocks."""
    widths = {1: (72, 1064), 32: (96, 1184), 64: (192, 1216), 256: (768, 1280)}
    short, longer = widths[TYPES[kind].block_size]
    return longer if long else short


def activations(rng, rows, width):
    """Uneven in size, with an outlier and a block of zeros."""
    x = rng.standard_normal((rows, width)) * rng.uniform(0.1, 3, (rows, 1))
    x[:, 5] *= 20
    x[0, 32:64] = 0
    return x


def matmul_case(rng, kinds, rows, width, heights, scale=1.0):
    x = Tensor(width)
    weights = tuple(random_weight(rng, k, n, width) for k, n in zip(kinds, heights, strict=True))
    op = ops.MatMul(x, weights, scale, tuple(Tensor(n) for n in heights))
    return Case(op, rows, {x: activations(rng, rows, width)})


def expert_case(rng, kinds, rows, present=1.0, count=7, top_k=3, hidden=0, width=0):
    hidden = hidden or max(map(awkward_width, kinds[:2]))
    width = width or {64: 192, 256: 256}.get(TYPES[kinds[2]].block_size, 96)
    shapes = [(width, hidden), (width, hidden), (hidden, width)]
    parts = [random_weight(rng, k, count, *shape) for k, shape in zip(kinds, shapes, strict=True)]
    x, ids = Tensor(hidden), Tensor(top_k, np.int32)
    op = ops.ExpertRows(x, ids, ExpertBank(*parts, top_k, first=2), Tensor(top_k * hidden))

    # Expert 0 is in every row, to fill more than one tile, and the last is in none.
    choices = np.array([[0, *1 + rng.permutation(count - 2)[: top_k - 1]] for _ in range(rows)])
    choices = rng.permuted(choices, axis=1)
    there = rng.permutation(count) < present * count
    table = [part.data[e] if there[e] else None for e in range(count) for part in parts]
    inputs = {x: rng.standard_normal((rows, hidden)), ids: choices}
    return Case(op, rows, inputs, {EXPERTS: [None] * 6 + table})


@every_type
def test_embed(device, rng, kind):
    weight = random_weight(rng, kind, 37, awkward_width(kind, long=True))
    tokens = Tensor(1, np.int32)
    op = ops.Embed(tokens, weight, 12.0, Tensor(weight.shape[1]))
    Case(op, 5, {tokens: [[36], [0], [17], [17], [1]]}).check(device)


@every_type
def test_weights_decode_bit_for_bit(device, rng, kind):
    """With enough blocks to meet every entry of the largest codebook."""
    if device.info.precision != "float32":
        pytest.skip(f"unsupported: exact weights in {device.info.precision}")
    weight = extreme_weight(rng, kind, 150, awkward_width(kind, long=True))
    tokens = Tensor(1, np.int32)
    op = ops.Embed(tokens, weight, 1.0, Tensor(weight.shape[1]))
    [decoded], _ = Case(op, 150, {tokens: np.arange(150)[:, None]}).run(device)
    np.testing.assert_array_equal(decoded.view(np.uint32), weight.decode().view(np.uint32))


@every_type
@pytest.mark.parametrize(("rows", "long"), [(1, False), (1, True), (7, True), (71, False)])
def test_matmul(device, rng, kind, rows, long):
    matmul_case(rng, [kind], rows, awkward_width(kind, long), [131], 1 / 6).check(device)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 4, 40])
@pytest.mark.parametrize(
    ("kind", "width"),
    [("Q2_0", 320), ("Q2_0", 640), ("IQ4_NL", 160), ("Q5_0", 320), ("Q5_1", 640), ("BF16", 320)],
)
def test_matmul_of_short_rows(device, rng, kind, width, rows):
    matmul_case(rng, [kind], rows, width, [75]).check(device)


@pytest.mark.parametrize("rows", [1, 32, 33])
def test_matmul_of_several_matrices(device, rng, rows):
    kinds = ["Q4_K", "F16", "Q4_K", "Q6_K", "Q4_K", "Q4_K"]
    matmul_case(rng, kinds, rows, 1280, [65, 31, 33, 40, 47, 30]).check(device)


@pytest.mark.slow
@pytest.mark.parametrize("kind", TYPES)
def test_matmul_of_tall_matrices(device, rng, kind):
    """With more rows than a large card has threads for, so that each takes many."""
    case = matmul_case(rng, [kind] * 3, 5, 1280, [18001, 3, 1500], 1 / 6)
    case.check(device)
    case.check_rows_are_independent(device)


@pytest.mark.parametrize("rows", [4, 33, 150])
def test_matmul_of_few_long_rows(device, rng, rows):
    """As for a router. A backend may share each sum out."""
    kinds = ["BF16", "Q4_K", "BF16", "Q4_K", "BF16"]
    matmul_case(rng, kinds, rows, 10496, [70, 33, 1, 5, 130], 1 / 6).check(device)


@every_type
def test_matmul_rows_are_independent(device, rng, kind):
    case = matmul_case(rng, [kind], 13, awkward_width(kind, long=True), [50])
    case.check_rows_are_independent(device)


@pytest.mark.parametrize("rows", [5, 40])
@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_matmul_keeps_a_fault_in_its_row(device, rng, rows, fault):
    case = matmul_case(rng, ["Q4_K"], rows, 1280, [33])
    case.inputs[case.op.x][3, 700] = fault
    case.check(device)


@every_type
@pytest.mark.parametrize("rows", [1, 6, 71])
def test_experts(device, rng, kind, rows):
    expert_case(rng, [kind] * 3, rows).check(device)


@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize("kinds", ["Q4_K Q5_K Q8_0", "Q4_K Q4_K F16", "F16 F16 Q6_K"])
def test_experts_of_mixed_types(device, rng, kinds, rows):
    expert_case(rng, kinds.split(), rows).check(device)


@pytest.mark.parametrize("rows", [3, slow(40)])
@pytest.mark.parametrize(
    "kinds",
    [
        "IQ2_S IQ2_S Q2_0",
        slow("Q2_0 Q2_0 Q2_0"),
        slow("IQ3_XXS IQ3_XXS IQ4_NL"),
        slow("Q2_0 IQ3_S Q5_1"),
        slow("IQ4_XS IQ1_M Q8_0"),
    ],
)
def test_experts_of_published_sizes(device, rng, kinds, rows):
    expert_case(rng, kinds.split(), rows, count=4, hidden=2560, width=640).check(device)


@pytest.mark.parametrize("rows", [1, 32, 40])
@pytest.mark.parametrize("present", [0.0, 0.5])
def test_absent_experts_are_left_alone(device, rng, present, rows):
    expert_case(rng, ["Q4_K", "Q4_K", "Q6_K"], rows, present).check(device)


def test_dead_rows_use_no_expert(device, rng):
    case = expert_case(rng, ["Q8_0"] * 3, 4)
    case.inputs[case.op.ids][2:] = -1
    case.inputs[case.op.x][2:] = np.nan
    case.check(device)


@every_type
def test_expert_rows_are_independent(device, rng, kind):
    expert_case(rng, [kind] * 3, 9).check_rows_are_independent(device)
