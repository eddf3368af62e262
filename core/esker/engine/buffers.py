"""A Program's tensors at their place in device memory, and in the CPU's if it runs a half."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..device import Executable
from ..device.session import Session
from ..host import view
from ..placement.cutting import OnHost, cut_around
from ..tensor import WORKSPACE, Bindings, Extent, Program, Tensor
from ..tensor.program import lay_out

_NARROW_IN_PROMPTS, _NARROW_IN_WINDOWS = 16, 512
"""Inputs up to this wide go up together, in one copy."""


class Buffers:
    def __init__(
        self,
        session: Session,
        program: Program,
        address: int,
        shared: Mapping[Any, int],
        host: "Buffers | None" = None,
    ) -> None:
        """`shared` has the addresses of the weights and tables. `host` is the CPU's half."""
        self.session, self.program, self.address = session, program, address
        self.halves: list[Buffers] = [self, host] if host else [self]
        layout = lay_out(program)
        tensors = {tensor: address + offset for tensor, offset in layout.offsets.items()}
        self.bindings = Bindings({**shared, **tensors, WORKSPACE.name: address + layout.nbytes})

        widest = _NARROW_IN_PROMPTS if program.is_prompt else _NARROW_IN_WINDOWS
        narrow = {name: t for name, t in program.inputs.items() if t.width <= widest}
        ends = {name: layout.offsets[t] + self._bytes(t) for name, t in narrow.items()}
        self._staged = session.pinned(np.uint8, max(ends.values(), default=0))
        self._narrow = {
            name: self._staged[layout.offsets[t] : ends[name]].view(t.dtype).data
            for name, t in narrow.items()
        }
        self._in_flight: list[NDArray[Any]] = []

    def compile(self, piece: Program) -> Executable:
        """No backend sees an OnHost: the piece is cut around each."""
        if not any(isinstance(op, OnHost) for op in piece.ops):
            return self.session.device.compile(piece, self.bindings)
        return _InOrder([self._compile_run(run) for run in cut_around(piece, OnHost)])

    def feed(self, inputs: Mapping[str, ArrayLike]) -> None:
        """Queues those that the Program takes. The last feed's copies must have ended."""
        for half in self.halves:
            half._feed(inputs)

    def gives(self, name: str) -> bool:
        return any(name in half.program.outputs for half in self.halves)

    def fetch(self, name: str, target: NDArray[Any]) -> None:
        """Queues a copy of an output."""
        half, tensor = self._output(name)
        half.session.device.download(target, half.bindings[tensor])

    def read(self, name: str, rows: int, first: int = 0) -> NDArray[Any]:
        half, tensor = self._output(name)
        self.session.stopwatch.lap("python")
        address = half.bindings[tensor] + first * tensor.row_bytes
        values = half.session.read(address, tensor.dtype, rows, tensor.width)
        self.session.stopwatch.lap("copies")
        return values

    def _output(self, name: str) -> "tuple[Buffers, Tensor]":
        half = self if name in self.program.outputs else self.halves[1]
        return half, half.program.outputs[name]

    def _compile_run(self, run: Program) -> Executable:
        if not isinstance(op := run.ops[0], OnHost):
            return self.compile(run)
        host = self.halves[1]
        return _HostRun(op, self, host, host.compile(Program(op.parts, rows=run.rows)))

    def _feed(self, inputs: Mapping[str, ArrayLike]) -> None:
        self._in_flight = []
        for name, values in inputs.items():
            if (staged := self._narrow.get(name)) is not None:
                _stage(values, staged)
            elif tensor := self.program.inputs.get(name):
                self._in_flight.append(rows := np.ascontiguousarray(values, tensor.dtype))
                self.session.device.upload(self.bindings[tensor], rows)
        if self._narrow:
            self.session.device.upload(self.address, self._staged)

    def _bytes(self, tensor: Tensor) -> int:
        return self.program.capacity(tensor) * tensor.row_bytes


def _stage(values: ArrayLike, staged: memoryview) -> None:
    if isinstance(values, list):  # a window's few numbers, for which NumPy would take far longer
        for at, value in enumerate(values):
            staged[at] = value
    else:
        data = np.asarray(values, staged.format).tobytes()
        staged.cast("B")[: len(data)] = data


@dataclass(frozen=True)
class _InOrder:
    executables: Sequence[Executable]

    def launch(self, rows: int, outputs: int) -> None:
        for executable in self.executables:
            executable.launch(rows, outputs)


@dataclass(frozen=True)
class _HostRun:
    """Waits for the device, computes on the calling thread, and queues the results' way back."""

    op: OnHost
    device: Buffers
    host: Buffers
    executable: Executable

    def launch(self, rows: int, outputs: int) -> None:
        if self.op.per_output and not outputs:
            return
        session = self.device.session

        def in_ram(tensor: Tensor) -> NDArray[Any]:
            count = rows if tensor.extent is Extent.ROWS else outputs
            return view(self.host.bindings[tensor], tensor.dtype, count, tensor.width)

        session.finish()  # first, since a copy to pageable memory may block without a bound
        session.stopwatch.lap("card")
        for tensor in self.op.needs:
            session.device.download(in_ram(tensor), self.device.bindings[tensor])
        session.finish()
        session.stopwatch.lap("copies")
        self.executable.launch(rows, outputs)
        session.stopwatch.lap("cpu")
        for tensor in self.op.gives:
            session.device.upload(self.device.bindings[tensor], in_ram(tensor))
