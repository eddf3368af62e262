"""One allocation of over 4 GiB, as a card's slabs are, and offsets that 32 bits cannot hold."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from esker.device import ReferenceDevice
from esker.device.session import Session
from esker.host import map_zeros
from esker.tensor import Bindings, Program, Tensor, Weight, aligned, ops

from .case import Case, require, row_errors
from .guarded import GuardedMemory
from .test_device import attention_case, noise
from .test_matrices import activations, expert_case, matmul_case
from .timing import on_processor
from .weights import random_weight

pytestmark = pytest.mark.alone

EDGE = 1 << 32


def require_room(device):
    if device.info.free_memory < EDGE * 5 // 4:
        pytest.skip("unsupported: it has under 5 GiB for one buffer")


def test_copies_past_4_gib(device, rng):
    require_room(device)
    with closing(Session(device)) as session:
        base, nbytes = session.allocate(EDGE + (1 << 20)), 70001
        # An offset that wraps, with or without its sign, would land on the first of these.
        offsets = [0, EDGE // 2 - 1000, EDGE - 1000, EDGE + 100_000]
        contents = {offset: noise(rng, nbytes * (1 if offset else 5)) for offset in offsets}
        for offset, values in contents.items():
            session.write(base + offset, values)
        device.copy(base + EDGE + 200_000, base + EDGE - 1000, nbytes)
        contents[EDGE + 200_000] = contents[EDGE - 1000]
        for offset, values in contents.items():
            seen = session.read(base + offset, np.uint8, len(values))
            assert np.array_equal(seen, values), f"a copy at offset {offset} went elsewhere"


class FarMemory(GuardedMemory):
    """Every operand lies in one allocation, from just under its 4 GiB mark on."""

    def __init__(self, device):
        super().__init__(device)
        self._next = self.session.allocate(EDGE + (64 << 20)) + EDGE - 2048

    def _allocate(self, nbytes):
        start, self._next = self._next, self._next + aligned(nbytes)
        return start


@pytest.mark.parametrize("rows", [4, 40])
@pytest.mark.parametrize("op", ["matmul", "experts", "attention"])
def test_kernels_past_4_gib(device, rng, op, rows):
    case = {
        "matmul": lambda: matmul_case(rng, ["Q8_0"], rows, 1184, [131]),
        "experts": lambda: expert_case(rng, ["Q8_0"] * 3, rows),
        "attention": lambda: attention_case(rng, rows),
    }[op]()
    require_room(device)
    require(device, case.op, rows)
    actual = case.run(device, FarMemory(device))
    case.compare(
        actual, case.run(ReferenceDevice(device.info.precision)), device.info.tolerance(case.op)
    )


def huge_weight(ends):
    """Over 4 GiB of zeros that cost no memory, between the two halves of `ends`."""
    half, row_bytes = ends.shape[0] // 2, ends.data.shape[1]
    rows = EDGE // row_bytes + 1 + half
    data = map_zeros(rows * row_bytes).reshape(rows, row_bytes)
    data[:half], data[-half:] = ends.data[:half], ends.data[half:]
    places = [*range(half), *range(rows - half, rows)]
    return Weight("weight", ends.type, (rows, ends.shape[1]), data), places


def run_on_huge(device, case, weight):
    """As `Case.run`, but with no guarded copy of the weight."""
    require_room(device)
    require(device, case.op, case.rows)
    program = Program((case.op,), rows=case.rows)
    with closing(GuardedMemory(device)) as memory:
        address = weight.data.ctypes.data
        if not device.info.is_host:
            address = memory.session.allocate(device.weight_bytes(weight))
            device.store_weight(address, weight)
        addresses, _ = case.place(program, memory, {weight: address})
        device.compile(program, Bindings(addresses)).launch(case.rows, 0)
        memory.check_guards()
        return memory.read(addresses[case.op.outputs[0]])


@pytest.mark.slow
def test_an_embedding_of_over_2_to_the_31_weights(device, rng):
    ends, tokens = random_weight(rng, "F16", 4, 4096), Tensor(1, np.int32)
    weight, places = huge_weight(ends)
    case = Case(ops.Embed(tokens, weight, 1.0, Tensor(4096)), 4, {tokens: np.c_[places]})
    errors = row_errors(run_on_huge(device, case, weight), ends.decode())
    assert errors.max() <= device.info.tolerance(case.op), f"{case.op} read another row"


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 33])
def test_a_matrix_of_over_2_to_the_31_weights(device, rng, rows):
    if rows > 1 and on_processor(device):
        pytest.skip("unsupported: a prompt on such a matrix takes a processor minutes")
    ends, x = random_weight(rng, "Q8_0", 262, 4096), Tensor(4096)
    small = Case(
        ops.MatMul(x, (ends,), 1.0, (Tensor(262),)), rows, {x: activations(rng, rows, 4096)}
    )
    weight, places = huge_weight(ends)
    op = replace(small.op, weights=(weight,), outs=(Tensor(weight.shape[0]),))
    out = run_on_huge(device, replace(small, op=op), weight)
    small.compare(
        ([out[:, places]], []),
        small.run(ReferenceDevice(device.info.precision)),
        device.info.tolerance(op),
    )
    assert not np.delete(out, places, axis=1).any(), f"{op} found weights where there are zeros"
