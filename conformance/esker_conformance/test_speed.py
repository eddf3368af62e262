"""The kernels in which a model spends its time. Each is checked at the size that is timed."""

import numpy as np
import pytest

from esker.tensor import KV_FORMATS, ExpertBank, KVLayout, Tensor, Weight, ops

from .any_op import case_for, large_weight
from .timing import check_and_time, on_processor
from .weights import TYPES

pytestmark = [pytest.mark.slow, pytest.mark.alone]


def column():
    return Tensor(1, np.int32)


def matmul(kind, small):
    weight = large_weight(kind, 1024 if small else 8192, 2560)
    return ops.MatMul(Tensor(2560), (weight,), 1.0, (Tensor(weight.shape[0]),))


def experts(kind, small):
    count, top_k, hidden, width = (4, 4, 1280, 256) if small else (32, 8, 2560, 768)
    gate, up = (large_weight(kind, count, width, hidden, skip=skip) for skip in (0, 1))
    bank = ExpertBank(gate, up, large_weight(kind, count, hidden, width), top_k)
    return ops.ExpertRows(Tensor(hidden), Tensor(top_k, np.int32), bank, Tensor(top_k * hidden))


def attention(kind, small):
    queries, layout = Tensor(2 * 8 * 128), KVLayout(0, 2, 128, kind)
    return ops.Attention(queries, column(), column(), layout, 128**-0.5, queries.like())


def delta_rule(kind, small):
    heads, size = 8 if small else 48, 128
    given = [Tensor(n) for n in (4 * size, 4 * size, heads * size, heads, heads)]
    rate, bias = (Weight.from_floats("decay", np.full(heads, value)) for value in (-1.0, -3.0))
    where = column(), column(), column()
    return ops.DeltaRule(*given, *where, rate, bias, size, 0, Tensor(heads * size))


KERNELS = [
    *((make, kind, "window") for make in (matmul, experts) for kind in TYPES),
    *((make, kind, "prompt") for make in (matmul, experts) for kind in ("BF16", "Q4_K", "Q2_0")),
    *((attention, kind, form) for kind in KV_FORMATS for form in ("window", "prompt")),
    *((delta_rule, "F32", form) for form in ("window", "prompt")),
]


@pytest.mark.parametrize(("make", "kind", "form"), KERNELS)
def test_speed(fast_device, cpu, rng, pytestconfig, make, kind, form):
    small = on_processor(fast_device)
    rows = 1 if form == "window" else 64 if small else 1024
    case = case_for(make(kind, small), rows, 1024 if small else 32768, rng)
    check_and_time(case, fast_device, cpu, pytestconfig.getoption("conformance_repeat"))
