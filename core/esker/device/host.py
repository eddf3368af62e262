"""Devices that compute in host memory, at once, on the calling thread."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import MemoryBudgetError
from ..host import available_memory, map_zeros, view
from ..tensor import Bindings, Program
from ..tensor.ops import Op
from ..tensor.reference import Frame, evaluate, has_reference
from .interface import Buffer, Device, DeviceInfo, Event, Executable, Queue


class _Done:
    def done(self) -> bool:
        return True


class HostDevice(Device):
    """Memory, copies and events for such a device. A subclass adds `supports` and `compile`."""

    def allocate(self, nbytes: int) -> Buffer:
        try:
            memory = map_zeros(nbytes)
        except (OSError, OverflowError) as error:
            raise MemoryBudgetError(
                f"The system refused {nbytes} bytes of memory ({error}). Lower --context."
            ) from error
        return Buffer(memory.ctypes.data, nbytes, [memory])

    def allocate_pinned(self, nbytes: int) -> Buffer:
        return self.allocate(nbytes)

    def free(self, buffer: Buffer) -> None:
        buffer.handle.clear()

    def upload(self, address: int, source: NDArray[Any], queue: Queue = Queue.MAIN) -> None:
        ctypes.memmove(address, source.ctypes.data, source.nbytes)

    def download(self, target: NDArray[Any], address: int, queue: Queue = Queue.MAIN) -> None:
        ctypes.memmove(target.ctypes.data, address, target.nbytes)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self.upload(target, view(source, np.uint8, nbytes))

    def record(self, queue: Queue = Queue.MAIN) -> Event:
        return _Done()

    def after(self, event: Event, queue: Queue = Queue.MAIN) -> None:
        pass


@dataclass(frozen=True)
class _Interpreter:
    program: Program
    bindings: Bindings

    def launch(self, rows: int, outputs: int) -> None:
        frame = Frame(self.bindings, rows, outputs)
        with np.errstate(all="ignore"):  # dead rows may hold anything
            for op in self.program.ops:
                if outputs or not op.per_output:
                    evaluate(op, frame)


class ReferenceDevice(HostDevice):
    """Runs the float64 references: slow, and right by definition."""

    def __init__(self) -> None:
        self.info = DeviceInfo(
            "reference", 0, "float64 references", np.__version__, available_memory(), is_host=True
        )

    def supports(self, op: Op) -> bool:
        return has_reference(op)

    def compile(self, program: Program, bindings: Bindings) -> Executable:
        return _Interpreter(program, bindings)
