from dataclasses import replace
from itertools import combinations

import pytest

from esker.nn.model import trace_layers
from esker.tensor import Program, Tensor, Weight, fused, ops
from esker.tensor.doorbell import with_doorbells
from esker.tensor.program import lay_out
from esker_conformance.tiny import hybrid


def traced():
    return trace_layers(hybrid(), range(len(hybrid().blocks)))[0]


def everything(op):
    return True


@pytest.mark.parametrize("rows", [32, 100])
@pytest.mark.parametrize(
    "rewrite", [lambda p: p, with_doorbells, lambda p: fused.fuse(p, everything)]
)
def test_no_op_overwrites_what_a_later_one_reads(rows, rewrite):
    program = replace(rewrite(traced()), rows=rows)
    layout = lay_out(program)

    def extent(tensor):
        start = layout.offsets[tensor]
        return start, start + program.capacity(tensor) * tensor.row_bytes

    def overlap(a, b):
        return a is not b and extent(a)[0] < extent(b)[1] and extent(b)[0] < extent(a)[1]

    intact = set(program.inputs.values())
    for op in program.ops:
        assert intact >= set(op.inputs), op
        assert not any(overlap(*pair) for pair in combinations(op.inputs + op.outputs, 2)), op
        intact = {t for t in intact if not any(overlap(t, out) for out in op.outputs)}
        intact |= set(op.outputs)
    assert intact >= {*program.outputs.values(), *program.inputs.values()}
    assert max(extent(tensor)[1] for tensor in layout.offsets) <= layout.nbytes
    if not program.is_prompt:
        assert intact >= {t for op in program.ops if op.recurrent for t in op.inputs}
    assert layout.nbytes < 0.5 * sum(end - start for start, end in map(extent, layout.offsets))


def test_only_supported_fusions_are_made():
    program = traced()
    assert fused.fuse(program, lambda op: False).ops == program.ops
    some = fused.fuse(program, lambda op: isinstance(op, fused.NormRope))
    assert {type(op) for op in some.ops if isinstance(op, fused.Fused)} == {fused.NormRope}
    assert [part for op in some.ops for part in getattr(op, "parts", [op])] == list(program.ops)


def test_a_result_that_is_read_elsewhere_is_not_fused_away():
    gain, turns = Weight.from_floats("gain", [1] * 8), Weight.from_floats("turns", [0] * 4)
    norm = ops.RmsNorm(Tensor(8), gain, 0.0, Tensor(8))
    rope = ops.Rope(norm.out, Tensor(1), turns, 8, False, Tensor(8))
    assert len(fused.fuse(Program((norm, rope)), everything).ops) == 1
    kept = Program((norm, rope), outputs={"normed": norm.out})
    assert fused.fuse(kept, everything).ops == (norm, rope)


def test_a_norm_that_is_its_own_gate_stays_unfused():
    norm = ops.RmsNorm(Tensor(8), Weight.from_floats("gain", [1] * 8), 0.0, Tensor(8))
    gate = ops.Gate(norm.out, norm.out, False, Tensor(8))
    program = Program((norm, gate), outputs={"out": gate.out})
    assert fused.fuse(program, lambda op: True).ops == (norm, gate)
