"""Devices that compute in host memory, at once, on the calling thread."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import MemoryBudgetError
from ..host import map_zeros, view
from .interface import Buffer, Device, Event, Queue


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
