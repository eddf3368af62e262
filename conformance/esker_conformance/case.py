"""Runs one op on a device and on its reference, between guard bytes, and compares the two."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from esker.device import Device, ReferenceDevice
from esker.device.session import Session
from esker.tensor import WINDOW_ROWS, WORKSPACE, Bindings, Extent, Program, Table, Tensor, ops

Array = NDArray[Any]

POISON = 0x7FA57FA5
"""NaN as float32, and twice as float16 and bfloat16."""
_GUARD_BYTES = 1024


def poisoned(dtype: Any, *shape: int) -> Array:
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    words = np.full(-(-nbytes // 4), POISON, np.uint32)
    return np.frombuffer(words.data, dtype, math.prod(shape)).reshape(shape)


def row_errors(actual: Array, expected: Array) -> NDArray[np.float64]:
    """The normalised squared error of each row."""
    got, wanted = (each.astype(np.float64).reshape(len(each), -1) for each in (actual, expected))
    return ((got - wanted) ** 2).sum(1) / np.maximum((wanted**2).sum(1), 1e-60)  # type: ignore[no-any-return]


def require(device: Device, op: ops.Op) -> None:
    if not device.supports(op):
        pytest.skip(f"unsupported: {op}")


@dataclass
class Case:
    op: ops.Op
    rows: int
    inputs: Mapping[Tensor, Array]
    tables: Mapping[Table, Sequence[Array | None]] = field(default_factory=dict)
    """Each becomes a table of the addresses of these blocks, with 0 for None."""
    outputs: int = 0
    dead: Sequence[int] = ()
    """Rows whose results do not matter."""

    def check(self, device: Device) -> None:
        require(device, self.op)
        expected, expected_blocks = self.run(ReferenceDevice())
        actual, actual_blocks = self.run(device)
        for got, wanted in zip(actual, expected, strict=True):
            self._compare(np.delete(got, self.dead, 0), np.delete(wanted, self.dead, 0))
        for got, wanted in zip(actual_blocks, expected_blocks, strict=True):
            self._compare(got.reshape(1, -1), wanted.reshape(1, -1))

    def check_rows_are_independent(self, device: Device) -> None:
        """To the last bit, between a window and each of some rows alone."""
        require(device, self.op)
        together, _ = self.run(device)
        for row in {0, self.rows // 2, self.rows - 1} - set(self.dead):
            inputs = {tensor: values[row : row + 1] for tensor, values in self.inputs.items()}
            alone, _ = replace(self, rows=1, inputs=inputs).run(device)
            for one, whole in zip(alone, together, strict=True):
                assert np.isfinite(one).all(), f"{self.op} left a value unwritten, or NaN"
                assert one[0].tobytes() == whole[row].tobytes(), f"row {row} of {self.op}"

    def run(self, device: Device) -> tuple[list[Array], list[Array]]:
        """The op's outputs, and the tables' blocks as it left them."""
        program = Program((self.op,), rows=self.rows)
        assert self.outputs <= min(self.rows, WINDOW_ROWS)
        with closing(_GuardedMemory(device)) as memory:
            addresses: dict[Any, int] = {}
            for tensor in self.op.inputs:
                values = np.asarray(self.inputs[tensor], tensor.dtype)
                addresses[tensor] = memory.place(values, f"an input of {self.op}")
            for tensor in self.op.outputs:
                rows = self.rows if tensor.extent is Extent.ROWS else self.outputs
                blank = poisoned(tensor.dtype, rows, tensor.width)
                addresses[tensor] = memory.place(blank, f"an output of {self.op}")
            for weight in program.weights:
                addresses[weight] = memory.place(weight.data, weight.name)
                device.store_weight(addresses[weight], weight)
            blocks: list[int] = []
            for table, entries in self.tables.items():
                placed = [0 if e is None else memory.place(e, table.name) for e in entries]
                addresses[table.name] = memory.place(np.array(placed, np.uint64), table.name)
                blocks += filter(None, placed)
            workspace = poisoned(np.uint8, device.workspace(program))
            addresses[WORKSPACE.name] = memory.place(workspace, "the workspace")

            executable = device.compile(program, Bindings(addresses))
            executable.launch(self.rows, self.outputs)
            contents = memory.read_all()
        for tensor in self.op.inputs:
            given = np.asarray(self.inputs[tensor], tensor.dtype)
            assert contents[addresses[tensor]].tobytes() == given.tobytes(), "an input changed"
        return [contents[addresses[t]] for t in self.op.outputs], [contents[b] for b in blocks]

    def _compare(self, actual: Array, expected: Array) -> None:
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected, f"{self.op}")
            return
        numbers = np.isfinite(expected)
        assert np.isfinite(actual[numbers]).all(), f"{self.op} left a value unwritten, or NaN"
        assert not np.isfinite(actual[~numbers]).any(), f"{self.op} wrote a number where none is"
        errors = row_errors(np.where(numbers, actual, 0), np.where(numbers, expected, 0))
        assert errors.max() <= self.op.tolerance, f"{self.op} is wrong in row {errors.argmax()}"


class _GuardedMemory:
    def __init__(self, device: Device) -> None:
        self._session = Session(device)
        self._placed: list[tuple[int, Array, str]] = []
        self._guard = poisoned(np.uint8, _GUARD_BYTES)

    def place(self, values: Array, name: str) -> int:
        content = np.frombuffer(values.tobytes(), np.uint8)
        guarded = np.concatenate([self._guard, content, self._guard])
        start = self._session.allocate(guarded.nbytes)
        self._session.write(start, guarded)
        self._placed.append((start, values, name))
        return start + _GUARD_BYTES

    def read_all(self) -> dict[int, Array]:
        contents = {}
        for start, like, name in self._placed:
            raw = self._session.read(start, np.uint8, like.nbytes + 2 * _GUARD_BYTES)
            before, content, after = np.split(raw, [_GUARD_BYTES, _GUARD_BYTES + like.nbytes])
            assert (before == self._guard).all(), f"a write before {name}"
            assert (after == self._guard).all(), f"a write past {name}"
            contents[start + _GUARD_BYTES] = content.view(like.dtype).reshape(like.shape)
        return contents

    def close(self) -> None:
        self._session.close()
