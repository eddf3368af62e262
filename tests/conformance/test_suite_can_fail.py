"""Faults planted in a device that is otherwise right. The suite must name each."""

from types import SimpleNamespace

import numpy as np
import pytest

from esker.device import ReferenceDevice
from esker.host import view
from esker_conformance.case import poisoned
from esker_conformance.test_matrices import matmul_case

ROWS, COLUMNS = 3, 40


class Faulty(ReferenceDevice):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def compile(self, program, bindings):
        right, (op,) = super().compile(program, bindings), program.ops

        def launch(rows, outputs):
            right.launch(rows, outputs)
            around_output = view(bindings[op.outs[0]] - 4, np.float32, rows * COLUMNS + 2)
            self.fault(around_output, view(bindings[op.x], np.float32, 1))

        return SimpleNamespace(launch=launch)


def case():
    return matmul_case(np.random.default_rng(0), ["Q4_K"], ROWS, 256, [COLUMNS])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda out, x: np.multiply(out[41:81], 1.01, out=out[41:81]), "wrong in row 1"),
        (lambda out, x: out.put(-1, 0), "a write past an output of MatMul Q4_K"),
        (lambda out, x: out.put(0, 0), "a write before an output"),
        (lambda out, x: out.put(7, poisoned(np.float32, 1)), "left a value unwritten"),
        (lambda out, x: x.fill(9), "an input changed"),
    ],
)
def test_a_planted_fault_is_named(fault, message):
    case().check(Faulty(lambda out, x: None))
    with pytest.raises(AssertionError, match=message):
        case().check(Faulty(fault))


def test_a_row_that_depends_on_the_batch_is_caught():
    def nudge(out, x):
        if len(out) > COLUMNS + 2:
            out[1] = np.nextafter(out[1], np.float32(np.inf))

    with pytest.raises(AssertionError, match="row 0 of MatMul"):
        case().check_rows_are_independent(Faulty(nudge))


def test_an_unsupported_op_does_not_pass():
    device = ReferenceDevice()
    device.supports = lambda op: False
    with pytest.raises(pytest.skip.Exception, match="unsupported: MatMul Q4_K"):
        case().check(device)
