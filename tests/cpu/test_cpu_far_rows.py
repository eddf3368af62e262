"""Activations past 2^31 elements and state past 4 GiB. Only the pages that are touched exist."""

from dataclasses import replace

import cpu_cases as cases
import numpy as np
import pytest

from esker.device import DeviceOptions
from esker.host import map_zeros
from esker.tensor import PAGES, STATES, WORKSPACE, Bindings, Program, ops
from esker_cpu import esker_backends

(BACKEND,) = esker_backends()
FAR = 5 << 30
ROWS = 40


def with_far_state(op):
    if isinstance(op, ops.Convolution):
        return replace(op, offset=FAR)
    return replace(op, layout=replace(op.layout, offset=FAR))


def run_after_dead_rows(device, case):
    """The case's rows come last, after so many dead ones that its widest input has 2^31 values."""
    dead = 2**31 // max(tensor.width for tensor in case.values) + 1
    program = Program(tuple(map(with_far_state, case.ops)), rows=dead + case.rows)
    results = [tensor for op in case.ops for tensor in op.outputs]
    arrays = {
        tensor: map_zeros(program.rows * tensor.row_bytes)
        .view(tensor.dtype)
        .reshape(-1, tensor.width)
        for tensor in (*case.values, *results)
    }
    for tensor, values in case.values.items():
        arrays[tensor][dead:] = values
    arrays[case.ops[0].positions][:dead] = -1
    arrays |= {weight: weight.data for weight in program.weights}
    arrays[WORKSPACE.name] = np.empty(device.workspace(program), np.uint8)

    name = PAGES.name if PAGES.name in case.pools else STATES.name
    memory, entries = case.pools[name]
    pool = cases.fenced(memory)
    arrays[name] = np.zeros(max(entries) + 1, np.uint64)
    arrays[name][entries] = [piece.ctypes.data - FAR for piece in pool]
    bindings = Bindings({key: array.ctypes.data for key, array in arrays.items()})
    device.compile(program, bindings).launch(program.rows, 0)
    return [*(arrays[tensor][dead:] for tensor in results), pool]


@pytest.mark.parametrize(
    ("build", "arguments"),
    [
        (cases.attention, (256, 12, "k8v4", 9)),
        (cases.selection, (64, 5)),
        (cases.convolution, ([1] * ROWS, 3)),
    ],
)
def test_far_rows_get_what_near_ones_do(build, arguments):
    case = build(np.random.default_rng(0), range(50, 50 + ROWS), [1] * ROWS, *arguments)
    with BACKEND.open(0, DeviceOptions(2)) as device:
        for far, near in zip(run_after_dead_rows(device, case), case.run(device), strict=True):
            np.testing.assert_array_equal(far, near)
