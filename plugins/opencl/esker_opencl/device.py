"""An OpenCL device. Memory is shared virtual memory, since kernels find it through tables."""

import ctypes
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from esker.device import Buffer, DeviceInfo, DeviceOptions, Event, Queue
from esker.errors import DeviceError, MemoryBudgetError
from esker.host import available_memory, view
from esker_simt import (
    ROW_BUCKETS,
    Address,
    Launch,
    SimtDevice,
    Source,
    cached_binary,
    source_hash,
)

from .building import compiler_input
from .dialect import OWN_KERNELS, dialect_for
from .identity import identity_of, unwrapped

_CARD_OVERHEAD = 256 << 20  # OpenCL cannot tell what the driver takes
_EXEC_INFO_SVM_PTRS = 0x11B6


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        cause = " ".join(str(error).split())
        raise DeviceError(f"OpenCL failed: {cause}. Check the driver.") from error


class _Event:
    def __init__(self, marker: Any) -> None:
        self.marker = marker

    def done(self) -> bool:
        status: int = self.marker.command_execution_status
        if status < 0:
            raise DeviceError(f"OpenCL work failed with status {status}. Check the driver.")
        return status == 0


def _pointer(address: int, nbytes: int = 1) -> Any:
    return cl.SVM(view(address, np.uint8, nbytes))


def _argument(value: Address | int | float) -> Any:
    if isinstance(value, Address):
        return _pointer(value) if value else None
    return np.int32(value) if isinstance(value, int) else np.float32(value)


class OpenClDevice(SimtDevice):
    def __init__(self, device: Any, index: int, options: DeviceOptions) -> None:
        super().__init__()
        on_cpu = bool(device.type & cl.device_type.CPU)
        self.dialect = dialect_for(device, options.settings)
        self.lanes = self.dialect.lanes
        self._device = device
        with _reported():
            self._context = cl.Context([device])
            self._queues = {queue: cl.CommandQueue(self._context) for queue in Queue}
        self._allocations: set[int] = set()
        self._announced: set[int] = set()
        memory = min(device.global_mem_size, device.max_mem_alloc_size)
        self.info = DeviceInfo(
            "opencl",
            index,
            device.name.strip(),
            f"{device.platform.name} {device.driver_version}, kernels {source_hash(OWN_KERNELS)}",
            free_memory=min(memory, available_memory()) if on_cpu else memory,
            overhead=0 if on_cpu else _CARD_OVERHEAD,
            maps_pinned=bool(
                device.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_BUFFER
            ),
            watchdog=not on_cpu,
            row_buckets=ROW_BUCKETS,
            prompt_rows=512 if on_cpu else 4096,
            kind="processor" if on_cpu else "integrated" if device.host_unified_memory else "card",
            identity=identity_of(device),
        )

    def _allocate(self, nbytes: int, flags: int) -> Buffer:
        try:
            memory = cl.SVMAllocation(self._context, nbytes + 256, 128, flags)
        except cl.Error as error:
            raise MemoryBudgetError(
                f"{self.info.label} refused {nbytes} bytes of memory. Lower --vram."
            ) from error
        self._allocations.add(memory.svm_ptr)
        self._announced.clear()
        return Buffer(memory.svm_ptr + -memory.svm_ptr % 256, nbytes, memory)

    def allocate(self, nbytes: int) -> Buffer:
        return self._allocate(nbytes, cl.svm_mem_flags.READ_WRITE)

    def allocate_pinned(self, nbytes: int) -> Buffer:
        if not self.info.maps_pinned:
            try:
                memory = np.empty(nbytes + 256, np.uint8)
            except (MemoryError, ValueError) as error:
                raise MemoryBudgetError(f"RAM has no {nbytes} bytes left. Lower --ram.") from error
            return Buffer(memory.ctypes.data + -memory.ctypes.data % 256, nbytes, memory)
        flags = cl.svm_mem_flags.READ_WRITE | cl.svm_mem_flags.SVM_FINE_GRAIN_BUFFER
        if self._device.svm_capabilities & cl.device_svm_capabilities.ATOMICS:
            flags |= cl.svm_mem_flags.SVM_ATOMICS
        return self._allocate(nbytes, flags)

    def free(self, buffer: Buffer) -> None:
        if isinstance(buffer.handle, cl.SVMAllocation):
            self._allocations.remove(buffer.handle.svm_ptr)
            self._announced.clear()
            buffer.handle.release()

    def _copy(self, target: int, source: int, nbytes: int, queue: Queue) -> None:
        ends = _pointer(target, nbytes), _pointer(source, nbytes)
        with _reported():
            cl.enqueue_copy(self._queues[queue], *ends, is_blocking=False)

    def upload(self, address: int, source: NDArray[Any], queue: Queue = Queue.MAIN) -> None:
        self._copy(address, source.ctypes.data, source.nbytes, queue)

    def download(self, target: NDArray[Any], address: int, queue: Queue = Queue.MAIN) -> None:
        self._copy(target.ctypes.data, address, target.nbytes, queue)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._copy(target, source, nbytes, Queue.MAIN)

    def record(self, queue: Queue = Queue.MAIN) -> Event:
        with _reported():
            marker = cl.enqueue_marker(self._queues[queue])
            self._queues[queue].flush()
        return _Event(marker)

    def after(self, event: Event, queue: Queue = Queue.MAIN) -> None:
        assert isinstance(event, _Event)
        with _reported():
            cl.enqueue_barrier(self._queues[queue], wait_for=[event.marker])

    def load_module(self, source: Source) -> Any:
        built = None

        def build() -> bytes:
            nonlocal built
            with compiler_input(source, self.dialect) as (text, options):
                program: Any = cl.Program(self._context, text)
                built = program.build(options, cache_dir=False)
            return bytes(built.binaries[0])

        with _reported(), warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            driver = self.info.name, self._device.platform.name, self._device.driver_version
            binary = cached_binary((driver, source.digest(OWN_KERNELS), self.dialect), build)
            return built or cl.Program(self._context, [self._device], [binary]).build()

    def find_kernel(self, module: Any, symbol: str) -> Any:
        @cache
        def with_nulls(nulls: tuple[bool, ...]) -> Any:
            """NVIDIA's driver refuses a kernel whose argument changes between pointer and null."""
            with _reported():
                return cl.Kernel(module, symbol)

        return with_nulls

    def _announce_memory(self, kernel: Any) -> None:
        """A driver must be told of memory that a kernel reaches other than by its arguments."""
        if kernel.int_ptr not in self._announced:
            pointers = (ctypes.c_void_p * len(self._allocations))(*self._allocations)
            size = ctypes.c_size_t(ctypes.sizeof(pointers))
            call = unwrapped("clSetKernelExecInfo")
            if status := call(ctypes.c_void_p(kernel.int_ptr), _EXEC_INFO_SVM_PTRS, size, pointers):
                raise DeviceError(f"clSetKernelExecInfo gave {status}. Update the driver.")
            self._announced.add(kernel.int_ptr)

    def prepare(self, launches: Sequence[Launch], graph: bool) -> Callable[[], None]:
        steps = []
        for launch in launches:
            arguments = [_argument(value) for value in launch.arguments]
            kernel = self.kernel(launch)(tuple(argument is None for argument in arguments))
            steps.append((kernel, arguments, launch))
        queue = self._queues[Queue.MAIN]

        def run() -> None:
            with _reported():
                for kernel, arguments, launch in steps:
                    self._announce_memory(kernel)
                    kernel.set_args(*arguments)
                    size = launch.blocks[0] * launch.threads, launch.blocks[1]
                    cl.enqueue_nd_range_kernel(queue, kernel, size, (launch.threads, 1))
                queue.flush()

        return run
