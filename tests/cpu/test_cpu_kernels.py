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
WINDOWS_ON_PAGES = ("attention-window", "selection-window")
BATCHED_TYPES = ("F32", "F16", "BF16", "Q8_0", "Q4_K", "Q2_0")
FEW_INPUT_TYPES = ("Q2_0", "Q8_0", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ2_S")
PLACES = {"window": WINDOW, "prompt": (range(101, 250), [3] * 149)}

CASES = {
    **{
        f"matmul-{name}-{rows}": (cases.matmul, rows, [name])
        for name in cases.TYPES
        for rows in (1, 11)
    },
    **{f"matmul-{name}-135": (cases.matmul, 135, [name]) for name in BATCHED_TYPES},
    **{f"matmul-BF16-{rows}": (cases.matmul, rows, ["BF16"]) for rows in (2, 3, 4, 32, 33)},
    **{f"matmul-few-{rows}": (cases.matmul, rows, FEW_INPUT_TYPES) for rows in (2, 3, 4)},
    "matmul-long-floats": (cases.matmul, 11, ["F32", "BF16"], 1096),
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
    "experts-in-more-batches-than-experts": (cases.skewed_experts, 197, 63),
    **{
        f"attention-{kind}-{size}x{group}": (cases.attention, *where, size, group)
        for kind, where in PLACES.items()
        for size, group in ((32, 1), (64, 2), (96, 7), (256, 12))
    },
    **{
        f"attention-{kind}-{format}-{budget}": (cases.attention, *where, 96, 3, format, budget)
        for kind, where in PLACES.items()
        for format, budget in (("q8", 0), ("k8v4", 0), ("f16", 21), ("k8v4", 150))
    },
    "selection-window": (cases.selection, *WINDOW, 4, 16),
    "selection-prompt": (cases.selection, range(1001, 1150), [3] * 149, 3, 260),
    "convolution-window": (
        *(cases.convolution, [5, 6, 7, 0, 1, 3], [0, 0, 0, 1, 1, 63]),
        *([1, 1, 0, 1, 0, 0], 3),
    ),
    "convolution-prompt": (cases.convolution, range(2, 42), [1] * 40, [1] * 33 + [0] * 7, 1),
    **{f"streams-{rows}": (cases.streams, rows) for rows in (1, 131)},
    "delta-window": (
        *(cases.delta_rule, [5, 0, -1, 6, 1, 7, 3], [0, 1, 0, 0, 1, 0, 63]),
        *([1, 1, 1, 1, 0, 0, 0], 96),
    ),
    "delta-prompt": (cases.delta_rule, range(9, 49), [1] * 40, [1] * 33 + [0] * 7, 32),
    **{f"light-{rows}": (cases.light_ops, rows) for rows in (1, 131)},
}


def each_case(names):
    def marks(name):
        return [pytest.mark.slow] if name.endswith(("-300", "-256x12")) else []

    return pytest.mark.parametrize("name", [pytest.param(n, marks=marks(n)) for n in names])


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


@each_case(CASES)
def test_matches_the_reference(device, rng, name):
    build, *arguments = CASES[name]
    assert_matches_reference(build(rng, *arguments), device)


@each_case(name for name in CASES if not name.endswith("-11"))
def test_thread_count_changes_no_bit(rng, name):
    build, *arguments = CASES[name]
    case = build(rng, *arguments)
    with BACKEND.open(0, DeviceOptions(1)) as alone, BACKEND.open(0, DeviceOptions(3)) as three:
        assert [r.tobytes() for r in case.run(alone)] == [r.tobytes() for r in case.run(three)]


@each_case(n for n in CASES if n.endswith(("-11", "-7")) or n.startswith(WINDOWS_ON_PAGES))
def test_a_window_row_does_not_depend_on_the_others(device, rng, name):
    build, *arguments = CASES[name]
    case = build(rng, *arguments)
    together = case.run(device)
    for table, (_, entries) in case.pools.items():
        case.pools[table] = together[-1], entries
    for row in range(case.rows):
        assert case.only_rows(row, row + 1).run(device)[0].tobytes() == together[0][row].tobytes()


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


@pytest.mark.parametrize("name", cases.TYPES)
def test_a_bad_activation_spoils_its_own_row_only(device, rng, name):
    case = cases.matmul(rng, 7, [name])
    case.values[case.ops[0].x][1::2, 17] = np.nan, np.inf, -np.inf
    finite = np.isfinite(case.run(device)[0])
    assert not finite[1::2].any()
    assert finite[::2].all()


def test_a_bad_value_does_not_reach_earlier_rows_of_a_prompt(device, rng):
    case = cases.attention(rng, range(50), [0] * 50, 64, 1)
    case.values[case.ops[0].values][22] = np.nan
    assert_matches_reference(case, device)


@pytest.mark.parametrize("format", ["q8", "k8v4"])
def test_odd_values_are_stored_as_the_reference_does(device, rng, format):
    case = cases.attention(rng, range(40), [0] * 40, 32, 1, format)
    case.ops = case.ops[:1]
    for tensor in (case.ops[0].keys, case.ops[0].values):
        values = case.values[tensor]
        values *= np.float32(10) ** np.linspace(-10, 9, 40, dtype=np.float32)[:, None]
        values[20], values[21, 3], values[22, 3] = 0, np.inf, np.nan
        values[23] = np.arange(-32, 32) / 2
        values[23, ::32] = 127 if tensor is case.ops[0].keys or format == "q8" else 16
    assert_matches_reference(case, device)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 33])
def test_sparse_attention_at_128k_positions(device, rng, rows):
    places = range(2**17 - 1, 2**17 - 1 + rows), [5] * rows
    assert_matches_reference(cases.selection(rng, *places, 2, 512), device)
    if rows == 1:
        assert_matches_reference(cases.attention(rng, *places, 32, 2, "q8", 512), device)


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
