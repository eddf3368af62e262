"""Wide activations. With int8's noise gone, the bounds here are far tighter than elsewhere."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from esker.device import ReferenceDevice
from esker.tensor import ops

from .case import require, row_errors
from .test_matrices import awkward_width, expert_case, matmul_case, slow
from .tiny import MODELS, read_in_chunks, running, some_tokens
from .weights import TYPES

quantized_types = pytest.mark.parametrize(
    "kind", [k if k in ("Q8_0", "Q4_K", "Q6_K") else slow(k) for k in TYPES if TYPES[k].quantized]
)
MODEL_BOUND = 1e-6
"""Where int8 leaves some 1e-4."""


def widened(case):
    if isinstance(case.op, ops.MatMul):
        return replace(case, op=replace(case.op, wide=True))
    return replace(case, op=replace(case.op, bank=replace(case.op.bank, wide=True)))


@quantized_types
@pytest.mark.parametrize("rows", [1, 7, 71])
def test_wide_matmul(device, rng, kind, rows):
    case = matmul_case(rng, [kind], rows, awkward_width(kind, long=rows < 71), [131], 1 / 6)
    widened(case).check(device)


@pytest.mark.parametrize(("rows", "width"), [(1, 1280), (32, 1280), (33, 10496), (150, 1280)])
def test_wide_matmul_of_several_matrices(device, rng, rows, width):
    kinds = ["F16", "Q4_K", "Q4_K", "Q6_K", "Q4_K", "Q4_K"]
    widened(matmul_case(rng, kinds, rows, width, [65, 31, 33, 40, 47, 30])).check(device)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_wide_matmul_keeps_a_fault_in_its_row(device, rng, fault):
    case = widened(matmul_case(rng, ["Q4_K"], 5, 1280, [33]))
    case.inputs[case.op.x][3, 700] = fault
    case.check(device)


@quantized_types
@pytest.mark.parametrize("rows", [1, 71])
def test_wide_experts(device, rng, kind, rows):
    widened(expert_case(rng, [kind] * 3, rows)).check(device)


@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize("kinds", ["Q4_K Q6_K Q8_0", "Q4_K Q4_K F16", "F16 Q4_K Q6_K"])
def test_wide_experts_that_are_mixed_absent_or_dead(device, rng, kinds, rows):
    case = widened(expert_case(rng, kinds.split(), rows, present=0.5))
    if rows < 32:
        case.inputs[case.op.ids][-1] = -1
        case.inputs[case.op.x][-1] = np.nan
    case.check(device)


@quantized_types
def test_wide_rows_are_independent(device, rng, kind):
    product = matmul_case(rng, [kind], 13, awkward_width(kind, long=True), [50])
    for case in product, expert_case(rng, [kind] * 3, 9):
        widened(case).check_rows_are_independent(device)


def wide_logits(name, device, cpu, **wishes):
    """Of three texts, since one near tie in a router spoils the rest of a recurrent model's."""
    texts = list(enumerate(map(some_tokens, range(3))))
    with running(replace(MODELS[name](), wide=True), device, cpu, **wishes) as pipeline:
        prompts = [read_in_chunks(pipeline, *text, [0, 50]) for text in texts]
        pipeline.settle()
        before = pipeline.counts()
        steps = [read_in_chunks(pipeline, *text, [50, 60, *range(63, 71)]) for text in texts]
        return np.concatenate(prompts), np.concatenate(steps), pipeline.counts() - before


@cache
def wide_reference(name):
    return wide_logits(name, ReferenceDevice(), ReferenceDevice())[:2]


@pytest.mark.parametrize("name", ["transformer", slow("flash")])
@pytest.mark.parametrize("handoff", [None, "doorbells", "segments"])
def test_a_wide_model_is_close_to_exact(device, cpu, rng, name, handoff):
    if device.info.precision != "float32":
        pytest.skip(f"unsupported: wide activations in {device.info.precision}")
    if handoff and device.info.is_host:
        pytest.skip("unsupported: the CPU has no expert cache")
    require(device, widened(expert_case(rng, ["Q4_K"] * 3, 1)).op)
    wishes = {"expert_cache": 0.25, "handoff": handoff} if handoff else {}
    *logits, roads = wide_logits(name, device, cpu, **wishes)
    assert not handoff or min(roads.hit, roads.copied, roads.cpu) > 0
    for actual, expected in zip(logits, wide_reference(name), strict=True):
        assert np.median(row_errors(actual, expected)) < MODEL_BOUND
