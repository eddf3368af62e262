"""`--model`: each distinct op of one model, with its own shapes and types."""

from functools import cache

import pytest

from esker.checks.needs import distinct, hollowed, plain_and_fused
from esker.formats import read_gguf
from esker.hooks.registry import find_architecture
from esker.host.settings import read_settings
from esker.nn.model import build_model, trace_layers
from esker.nn.options import ModelOptions
from esker.tensor import WINDOW_ROWS, ops
from esker.tensor.fused import Fused

from .any_op import case_for
from .case import require
from .timing import check_and_time

pytestmark = pytest.mark.alone

EARLY, LATE = 100, 128 * 1024
SEVERAL = 8


@cache
def model_of(path):
    file, settings = read_gguf(path), read_settings()
    options = ModelOptions(
        settings.kv, settings.yarn, settings.indexer_budget, activations=settings.activations
    )
    return build_model(find_architecture(file), file, options)


def forms(op):
    sizes = ["row", "window", *["chunk"] * (not op.per_output or isinstance(op, ops.SelectRows))]
    parts = op.parts if isinstance(op, Fused) else [op]
    has_position = any(part.state or isinstance(part, ops.Rope) for part in parts)
    return [(size, when) for size in sizes for when in ["early", *["late"] * has_position]]


def label(op):
    widths = [max(t.width for t in op.inputs), "to", *(t.width for t in op.outputs)]
    return "-".join(map(str, [*str(op).split(), *(widths if op.outputs else widths[:1])]))


def pytest_generate_tests(metafunc):
    path = metafunc.config.getoption("conformance_model")
    if not path:
        pytest.skip("unsupported: these cases need --conformance-model")
    model = model_of(path)
    program, _ = trace_layers(model, range(len(model.blocks)))
    cases = [
        pytest.param(op, size, when, id=f"{label(op)}-{size}-{when}")
        for op in distinct(plain_and_fused(program, lambda op: True))
        for size, when in forms(op)
    ]
    metafunc.parametrize(("op", "size", "when"), cases)


def test_true_shapes(fast_device, cpu, rng, pytestconfig, op, size, when):
    context = model_of(pytestconfig.getoption("conformance_model")).context
    chunk = max(fast_device.info.prompt_rows, WINDOW_ROWS + 1)
    rows = min({"row": 1, "window": SEVERAL, "chunk": chunk}[size], context)
    early = 0 if size == "chunk" else EARLY
    position = min(early if when == "early" else LATE - rows, context - rows)
    require(fast_device, op, rows)
    # Its matrices get random values, so that a file on a slow disk is hardly read.
    case = case_for(hollowed(op, shrink=False), rows, position, rng)
    check_and_time(case, fast_device, cpu, pytestconfig.getoption("conformance_repeat"))
