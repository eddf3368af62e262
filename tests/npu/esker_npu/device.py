"""It has two ops. Dense weights of any type are repacked, and experts must be BF16 already."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from esker.device import Buffer, Device, DeviceInfo, Queue
from esker.errors import DeviceError, MemoryBudgetError
from esker.host import map_zeros
from esker.tensor import ops

from .memory import Memory
from .unit import TILE, multiply, to_bf16

MEMORY = 2 << 30
SHAPES = (TILE, 4 * TILE)


class Npu(Device):
    def __init__(self):
        self.memory = Memory(MEMORY)
        self.info = DeviceInfo(
            *("npu", 0, "A matrix unit", "1", MEMORY),
            row_buckets=SHAPES,
            fixed_shapes=True,
            precision="bfloat16",
            kind="integrated",
        )

    def allocate(self, nbytes):
        return Buffer(self.memory.allocate(nbytes), nbytes)

    def allocate_pinned(self, nbytes):
        try:
            memory = map_zeros(nbytes)
        except (OSError, OverflowError) as error:
            raise MemoryBudgetError(f"There is no RAM for {nbytes} bytes. Lower --ram.") from error
        return Buffer(memory.ctypes.data, nbytes, memory)

    def free(self, buffer):
        if buffer.address in self.memory:
            self.memory.free(buffer.address)

    def upload(self, address, source, queue=Queue.MAIN):
        self.memory.at(address, source.dtype, *source.shape)[...] = source

    def download(self, target, address, queue=Queue.MAIN):
        target[...] = self.memory.at(address, target.dtype, *target.shape)

    def copy(self, target, source, nbytes):
        self.upload(target, self.memory.at(source, np.uint8, nbytes))

    def record(self, queue=Queue.MAIN):
        return SimpleNamespace(done=lambda: True)

    def after(self, event, queue=Queue.MAIN):
        pass

    def memory_in_use(self):
        return self.memory.in_use

    def supports(self, op):
        if isinstance(op, ops.ExpertRows):
            return all(each.name == "BF16" for each in op.bank.types)
        return isinstance(op, ops.MatMul)

    def weight_bytes(self, weight):
        return 2 * weight.shape[0] * weight.shape[1]

    def store_weight(self, address, weight):
        self.upload(address, to_bf16(weight.decode()).T)

    def compile(self, program, bindings):
        if not all(map(self.supports, program.ops)) or program.is_prompt:
            raise DeviceError("npu:0 was given what it did not ask for.")
        return SimpleNamespace(launch=partial(self._launch, program, bindings))

    def _launch(self, program, bindings, rows, outputs):
        if rows not in SHAPES or outputs not in (0, *SHAPES):
            raise DeviceError(f"npu:0 has no shape for {rows} rows with {outputs} outputs.")
        for op in program.ops:
            if count := outputs if op.per_output else rows:
                run = self._matmul if isinstance(op, ops.MatMul) else self._experts
                with np.errstate(all="ignore"):  # dead rows may hold anything
                    run(op, bindings, partial(self._rows_of, bindings, count))

    def _rows_of(self, bindings, count, tensor):
        return self.memory.at(bindings[tensor], tensor.dtype, count, tensor.width)

    def _matmul(self, op, bindings, rows_of):
        for weight, out in zip(op.weights, op.outs, strict=True):
            matrix = self.memory.at(bindings[weight], np.uint16, *reversed(weight.shape))
            rows_of(out)[:] = op.scale * multiply(rows_of(op.x), matrix)

    def _experts(self, op, bindings, rows_of):
        """Every row goes through each expert that any row chose."""
        bank, ids, x = op.bank, rows_of(op.ids), rows_of(op.x)
        out = rows_of(op.out).reshape(*ids.shape, bank.hidden)
        table = self.memory.at(bindings[bank.table], np.uint64, bank.count, 3)
        for expert in np.unique(ids[ids >= 0]):
            if table[expert, 0]:
                gate, up, down = (
                    self.memory.at(address, np.uint16, *part.shape[1:]).T
                    for address, part in zip(table[expert], bank.parts, strict=True)
                )
                gates = multiply(x, gate)
                results = multiply(gates / (1 + np.exp(-gates)) * multiply(x, up), down)
                rows, choices = np.nonzero(ids == expert)
                out[rows, choices] = results[rows]
