"""A position's result has the same bits in a window and in a prompt, wherever chunks begin."""

import itertools

import cpu_cases as cases
import numpy as np
import pytest

from esker.device import DeviceOptions
from esker_cpu import esker_backends

(BACKEND,) = esker_backends()
CHUNKS = (1, 2, 3, 4, 7, 32, 33, 1, 67)
ROWS = sum(CHUNKS)


def from_position(first):
    return range(first, first + ROWS), [1] * ROWS


def near_ties(rng):
    """Every block scores the same but for rounding, so the choice shows the last bits."""
    case = cases.selection(rng, *from_position(1000), 4, 100)
    pages = case.pools[cases.PAGES.name][0].view(np.float16).reshape(-1, 32)
    pages[:250] = rng.permuted(np.tile(rng.random(32), (250, 1)), axis=1)
    case.values[case.ops[1].queries][:] = rng.random((ROWS, 1))
    return case


CASES = {
    **{f"matmul-{name}": (cases.matmul, ROWS, [name]) for name in cases.TYPES},
    "matmul-long-floats": (cases.matmul, ROWS, ["F32", "F16", "BF16"], 1096),
    "experts": (cases.experts, ROWS, ["Q2_0", "Q4_K", "Q6_K"]),
    "experts-floats": (cases.experts, ROWS, ["F16", "Q8_0", "BF16"]),
    "attention-first-spans": (cases.attention, *from_position(400), 64, 2),
    "attention-all-spans": (cases.attention, *from_position(4300), 32, 5),
    "attention-quantised": (cases.attention, *from_position(200), 32, 3, "k8v4"),
    "attention-sparse": (cases.attention, *from_position(500), 32, 3, "f16", 140),
    "selection": (near_ties,),
    "convolution": (cases.convolution, *from_position(0), [1] * ROWS, 3),
    "delta-rule": (cases.delta_rule, *from_position(0), [1] * ROWS, 64),
    "streams": (cases.streams, ROWS),
}


@pytest.fixture(scope="module", params=BACKEND.variants(), ids=lambda settings: settings["isa"])
def device(request):
    with BACKEND.open(0, DeviceOptions(2, request.param)) as opened:
        yield opened


@pytest.mark.parametrize("name", CASES)
def test_chunks_change_no_bit(device, name):
    build, *arguments = CASES[name]
    case = build(np.random.default_rng(0), *arguments)
    whole = case.run(device)
    outputs = len(whole) - len(case.pools)
    for first, end in itertools.pairwise([0, *itertools.accumulate(CHUNKS)]):
        chunk = case.only_rows(first, end).run(device)
        for actual, expected in zip(chunk[:outputs], whole[:outputs], strict=True):
            assert actual.tobytes() == expected[first:end].tobytes(), (first, end)
        for table, memory in zip(list(case.pools), chunk[outputs:], strict=True):
            case.pools[table] = memory, case.pools[table][1]
    assert [pool.tobytes() for pool in chunk[outputs:]] == [p.tobytes() for p in whole[outputs:]]
