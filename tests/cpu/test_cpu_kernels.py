"""The kernels against the references, at the sizes where their tiles, panels and batches end."""

import cpu_cases as cases
import numpy as np
import pytest

from esker.device import DeviceOptions, ReferenceDevice
from esker.tensor import Tensor, Weight, ops
from esker_conformance.weights import set_factors
from esker_cpu import esker_backends

(BACKEND,) = esker_backends()
WINDOW = [700, 0, 63, 64, -1, 701, 4500, 65], [0, 1, 2, 2, 9, 0, 63, 2]

CASES = {
    **{
        f"matmul-{name}-{rows}": (cases.matmul, rows, [name])
        for name in cases.TYPES
        for rows in (1, 2, 11, 135)
    },
    "matmul-mixed": (cases.matmul, 5, ["Q4_K", "F32", "Q8_0", "Q2_0"]),
    **{
        f"experts-{'-'.join(names)}-{rows}": (cases.experts, rows, names)
        for names in (
            ["Q4_K", "Q5_K", "Q6_K"],
            ["F16", "Q4_0", "BF16"],
            ["F32", "F16", "Q8_0"],
            ["Q2_0", "IQ4_XS", "Q2_0"],
            ["IQ2_S", "IQ3_S", "IQ4_NL"],
        )
        for rows in (1, 7, 300)
    },
    **{
        f"attention-{kind}-{size}x{group}": (cases.attention, *where, size, group)
        for kind, where in {"window": WINDOW, "prompt": (range(101, 250), [3] * 149)}.items()
        for size, group in ((32, 1), (64, 2), (96, 7), (256, 12))
    },
    "delta-window": (
        *(cases.delta_rule, [5, 0, -1, 6, 1, 7, 3], [0, 1, 0, 0, 1, 0, 63]),
        *([1, 1, 1, 1, 0, 0, 0], 96),
    ),
    "delta-prompt": (cases.delta_rule, range(9, 49), [1] * 40, [1] * 33 + [0] * 7, 32),
    **{f"light-{rows}": (cases.light_ops, rows) for rows in (1, 131)},
}


@pytest.fixture(scope="module", params=BACKEND.variants(), ids=lambda settings: settings["isa"])
def device(request):
    with BACKEND.open(0, DeviceOptions(3, request.param)) as opened:
        yield opened


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_matches_reference(case, device):
    tolerances = [op.tolerance for op in case.ops for _ in op.outputs]
    tolerances += [case.ops[0].tolerance] * len(case.pools)
    results = zip(case.run(device), case.run(ReferenceDevice()), tolerances, strict=True)
    for actual, expected, tolerance in results:
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(actual), finite)
        if expected.dtype != np.float32:
            np.testing.assert_array_equal(actual, expected)
        else:
            actual, expected = np.float64(actual[finite]), np.float64(expected[finite])
            assert ((actual - expected) ** 2).sum() <= tolerance * (expected**2).sum()


@pytest.mark.parametrize("name", CASES)
def test_matches_the_reference(device, rng, name):
    build, *arguments = CASES[name]
    assert_matches_reference(build(rng, *arguments), device)


@pytest.mark.parametrize("name", CASES)
def test_thread_count_changes_no_bit(device, rng, name):
    build, *arguments = CASES[name]
    case = build(rng, *arguments)
    with BACKEND.open(0, DeviceOptions(1, {"isa": device.info.driver.split()[0]})) as alone:
        assert [r.tobytes() for r in case.run(alone)] == [r.tobytes() for r in case.run(device)]


@pytest.mark.parametrize(
    "name", [name for name in CASES if name.endswith(("-11", "-7")) or "attention-window" in name]
)
def test_a_window_row_does_not_depend_on_the_others(device, rng, name):
    build, *arguments = CASES[name]
    case = build(rng, *arguments)
    together = case.run(device)
    for table, (_, entries) in case.pools.items():
        case.pools[table] = together[-1], entries
    for row in range(case.rows):
        assert case.only_row(row).run(device)[0].tobytes() == together[0][row].tobytes()


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("name", [name for name, kind in cases.TYPES.items() if kind.quantized])
def test_extreme_codes_do_not_overflow(device, rng, name, rows):
    """Each weight row repeats one byte, and every activation is as large as can be."""
    kind, case = cases.TYPES[name], cases.Case(rows)
    blocks = np.repeat(np.arange(256, dtype=np.uint8), kind.block_bytes).reshape(256, -1)
    set_factors(kind, blocks, np.full((256, 1), 0.01))
    weight = Weight(name, kind, (256, kind.block_size), cases.fenced(blocks))
    x = case.given(np.ones((rows, kind.block_size)) * rng.choice([-1, 1], (rows, 1)))
    case.ops = (ops.MatMul(x, (weight,), 1, (Tensor(256),)),)
    assert_matches_reference(case, device)


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", cases.TYPES)
def test_a_bad_activation_spoils_its_own_row_only(device, rng, name, poison):
    case = cases.matmul(rng, 5, [name])
    case.values[case.ops[0].x][2, 17] = poison
    finite = np.isfinite(case.run(device)[0])
    assert not finite[2].any()
    assert finite[[0, 1, 3, 4]].all()


def test_a_bad_value_does_not_reach_earlier_rows_of_a_prompt(device, rng):
    case = cases.attention(rng, range(50), [0] * 50, 64, 1)
    case.values[case.ops[0].values][22] = np.nan
    assert_matches_reference(case, device)


def test_every_float16_boundary_is_rounded_as_numpy_does(device, rng):
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + np.minimum(halves[1:], 2**16)) / 2
    values = np.concatenate([halves, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    case = cases.attention(rng, range(256), [0] * 256, 256, 1)
    case.ops = case.ops[:1]
    case.values[case.ops[0].keys].flat = np.append(values, [np.nan, 1e30, 1e-40])
    assert_matches_reference(case, device)


@pytest.mark.parametrize("tokens", [5, 1003, 20_001])
@pytest.mark.parametrize("kind", ["flat", "peaked", "tied", "masked"])
def test_samples_the_reference_token(device, rng, tokens, kind):
    for _ in range(4):
        logits = rng.normal(0, 0.5 if kind == "flat" else 4, (31, tokens))
        logits = logits.round() if kind == "tied" else logits
        logits[(rng.random(logits.shape) < 0.9) & (kind == "masked")] = -np.inf
        logits[0, -1], logits[1, 3], logits[2] = np.nan, np.inf, -np.inf
        assert_matches_reference(cases.sample(rng, logits), device)
