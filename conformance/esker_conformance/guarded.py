"""Device memory in which a stray write shows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from esker.device import Device
from esker.device.session import Session

Array = NDArray[Any]

POISON = 0x7FA57FA5
"""NaN as float32, and twice as float16 and bfloat16."""
_GUARD_BYTES = 1024


def poisoned(dtype: Any, *shape: int) -> Array:
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    words = np.full(-(-nbytes // 4), POISON, np.uint32)
    return np.frombuffer(words.data, dtype, math.prod(shape)).reshape(shape)


def bytes_of(values: Array) -> NDArray[np.uint8]:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


class GuardedMemory:
    def __init__(self, device: Device) -> None:
        self.session = Session(device)
        self._placed: dict[int, tuple[np.dtype[Any], tuple[int, ...], int, str]] = {}
        self._guard = poisoned(np.uint8, _GUARD_BYTES)

    def place(self, values: Array, name: str) -> int:
        guarded = np.concatenate([self._guard, bytes_of(values), self._guard])
        address = self._allocate(guarded.nbytes) + _GUARD_BYTES
        self.session.write(address - _GUARD_BYTES, guarded)
        self._placed[address] = values.dtype, values.shape, values.nbytes, name
        return address

    def read(self, address: int) -> Array:
        dtype, shape, nbytes, _ = self._placed[address]
        return self.session.read(address, dtype, *shape) if nbytes else np.empty(shape, dtype)

    def check_guards(self) -> None:
        guards = np.empty((len(self._placed), 2, _GUARD_BYTES), np.uint8)
        self.session.finish()
        for (before, after), (address, (*_, nbytes, _)) in zip(
            guards, self._placed.items(), strict=True
        ):
            self.session.device.download(before, address - _GUARD_BYTES)
            self.session.device.download(after, address + nbytes)
        self.session.finish()
        intact = (guards == self._guard).all(axis=-1)
        for (before, after), (*_, name) in zip(intact, self._placed.values(), strict=True):
            assert before, f"a write before {name}"
            assert after, f"a write past {name}"

    def close(self) -> None:
        self.session.close()

    def _allocate(self, nbytes: int) -> int:
        return self.session.allocate(nbytes)
