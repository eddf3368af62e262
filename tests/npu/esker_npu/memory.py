"""An address space of its own: a host that read at one of these addresses would crash."""

import math

import numpy as np

from esker.errors import DeviceError, MemoryBudgetError

_BANK_BITS = 40
_FIRST = 1 << 62


class Memory:
    def __init__(self, nbytes):
        self._nbytes, self._banks, self._made = nbytes, {}, 0

    @property
    def in_use(self):
        return sum(map(len, self._banks.values()))

    def __contains__(self, address):
        return address >= _FIRST

    def allocate(self, nbytes):
        if self.in_use + nbytes > self._nbytes:
            raise MemoryBudgetError(f"npu:0 has no room for {nbytes} bytes. Lower --vram.")
        self._made += 1
        self._banks[self._made] = np.empty(nbytes, np.uint8)
        return _FIRST + (self._made << _BANK_BITS)

    def free(self, address):
        del self._banks[(address - _FIRST) >> _BANK_BITS]

    def at(self, address, dtype, *shape):
        number, offset = divmod(int(address) - _FIRST, 1 << _BANK_BITS)
        end = offset + math.prod(shape) * np.dtype(dtype).itemsize
        if end > len(self._banks.get(number, ())):
            raise DeviceError(f"npu:0 has no memory at {int(address):#x}.")
        return self._banks[number][offset:end].view(dtype).reshape(shape)
