"""A Program's tensors at their place in device memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..device import Executable
from ..device.session import Session
from ..tensor import WORKSPACE, Bindings, Program, Tensor
from ..tensor.program import lay_out

_NARROW = 16
"""Inputs up to this wide go up together, in one copy."""


class Buffers:
    def __init__(
        self, session: Session, program: Program, address: int, shared: Mapping[Any, int]
    ) -> None:
        """`shared` has the addresses of the weights and tables."""
        self._session, self.program, self.address = session, program, address
        layout = lay_out(program)
        tensors = {tensor: address + offset for tensor, offset in layout.offsets.items()}
        self.bindings = Bindings({**shared, **tensors, WORKSPACE.name: address + layout.nbytes})

        narrow = {name: t for name, t in program.inputs.items() if t.width <= _NARROW}
        ends = {name: layout.offsets[t] + self._bytes(t) for name, t in narrow.items()}
        self._staged = session.pinned(np.uint8, max(ends.values(), default=0))
        self._narrow = {
            name: self._staged[layout.offsets[t] : ends[name]].view(t.dtype).reshape(-1, t.width)
            for name, t in narrow.items()
        }
        self._in_flight: list[NDArray[Any]] = []

    def compile(self, piece: Program) -> Executable:
        return self._session.device.compile(piece, self.bindings)

    def feed(self, inputs: Mapping[str, ArrayLike]) -> None:
        """Queues those that the Program takes. The last feed's copies must have ended."""
        self._in_flight = []
        for name, values in inputs.items():
            if tensor := self.program.inputs.get(name):
                rows = np.ascontiguousarray(values, tensor.dtype).reshape(-1, tensor.width)
                if name in self._narrow:
                    self._narrow[name][: len(rows)] = rows
                else:
                    self._in_flight.append(rows)
                    self._session.device.upload(self.bindings[tensor], rows)
        if self._narrow:
            self._session.device.upload(self.address, self._staged)

    def read(self, name: str, rows: int) -> NDArray[Any]:
        tensor = self.program.outputs[name]
        return self._session.read(self.bindings[tensor], tensor.dtype, rows, tensor.width)

    def _bytes(self, tensor: Tensor) -> int:
        return self.program.capacity(tensor) * tensor.row_bytes
