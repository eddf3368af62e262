"""An AMD card, through HIP's runtime."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from esker.device import Buffer, DeviceInfo, DeviceStatus, Event, Queue
from esker.errors import MemoryBudgetError, UnavailableError
from esker_simt import ROW_BUCKETS, Address, Launch, SimtDevice, Source, source_hash

from .compiler import OWN_KERNELS, Compiler
from .runtime import HipError, Runtime, load_runtime
from .sensors import card_status

_PINNED = "pinned"
_CONTEXT_CODE_AND_GRAPHS = 256 << 20
"""An allowance: HIP does not say what a process holds."""
_PAGE_TABLE_SHARE = 8 / 4096


class _Event:
    def __init__(self, runtime: Runtime, stream: Any) -> None:
        self._runtime, hip = runtime, runtime.hip
        self.handle = runtime.get(
            "hipEvent_t", "hipEventCreateWithFlags", hip.hipEventDisableTiming
        )
        _destroy_with(self, hip.hipEventDestroy, self.handle)
        runtime.call("hipEventRecord", self.handle, stream)

    def done(self) -> bool:
        status = self._runtime.hip.hipEventQuery(self.handle)
        if status == self._runtime.hip.hipErrorNotReady:
            return False
        self._runtime.check("hipEventQuery", status)
        return True


def _destroy_with(owner: object, destroy: Callable[[Any], int], handle: Any) -> None:
    """The status is dropped: after a fault every call fails, and that has been reported already.

    Nothing is destroyed at exit, when the card may have stalled.
    """
    weakref.finalize(owner, destroy, handle).atexit = False


def _pointer_type(value: Address | int | float) -> str:
    if isinstance(value, Address):
        return "uint64_t*"
    return "int32_t*" if isinstance(value, int) else "float*"


class HipDevice(SimtDevice):
    def __init__(self, index: int) -> None:
        super().__init__()
        self._index = index
        self._runtime = runtime = load_runtime()
        self._ffi, self._hip = runtime.ffi, runtime.hip
        card = self._ffi.new("hipDeviceProp_tR0600*")
        pci_address = self._ffi.new("char[32]")
        try:
            self._call("hipGetDevicePropertiesR0600", card, index)
            self._call("hipDeviceGetPCIBusId", pci_address, len(pci_address), index)
            flags = self._hip.hipStreamNonBlocking
            self._streams = {
                queue: self._get("hipStream_t", "hipStreamCreateWithFlags", flags)
                for queue in Queue
            }
            free = self._free_memory()
        except HipError as error:
            raise UnavailableError(
                f"hip:{index} does not open ({error.cause})."
                " Close other programs, or check the driver."
            ) from error
        self._pci_address = runtime.text(pci_address).lower()
        self.lanes = card.warpSize
        architecture = runtime.text(card.gcnArchName)
        self._compiler = Compiler(runtime, architecture, self.lanes)
        self.info = DeviceInfo(
            "hip",
            index,
            runtime.text(card.name) or architecture,
            f"HIP {self._compiler.version}, {architecture}, kernels {source_hash(OWN_KERNELS)}",
            free_memory=free,
            overhead=_CONTEXT_CODE_AND_GRAPHS,
            pinning_overhead=_PAGE_TABLE_SHARE,
            maps_pinned=bool(card.canMapHostMemory),
            watchdog=bool(card.kernelExecTimeoutEnabled),
            row_buckets=ROW_BUCKETS,
            prompt_rows=8192,
            kind="integrated" if card.integrated else "card",
            identity=self._pci_address,
        )

    def allocate(self, nbytes: int) -> Buffer:
        try:
            return Buffer(self._runtime.address(self._get("void*", "hipMalloc", nbytes)), nbytes)
        except HipError as error:
            if error.status != self._hip.hipErrorOutOfMemory:
                raise
            raise MemoryBudgetError(
                f"{self.info.label} refused {nbytes} bytes, with {self._free_memory()} free."
                " Lower --vram, or close other programs."
            ) from error

    def allocate_pinned(self, nbytes: int) -> Buffer:
        """HIP's own memory: a card may see registered memory at another address than the host."""
        hip = self._hip
        # Only in coherent memory do a running kernel and the host see each other's writes.
        flags = hip.hipHostMallocPortable | hip.hipHostMallocMapped | hip.hipHostMallocCoherent
        try:
            memory = self._get("void*", "hipHostMalloc", nbytes, flags)
        except HipError as error:
            raise MemoryBudgetError(
                f"The driver cannot pin {nbytes} bytes of RAM ({error.cause}). Lower --ram."
            ) from error
        return Buffer(self._runtime.address(memory), nbytes, _PINNED)

    def free(self, buffer: Buffer) -> None:
        name = "hipHostFree" if buffer.handle == _PINNED else "hipFree"
        self._call(name, self._runtime.pointer(buffer.address))

    def upload(self, address: int, source: NDArray[Any], queue: Queue = Queue.MAIN) -> None:
        kind = self._hip.hipMemcpyHostToDevice
        self._copy(address, source.ctypes.data, source.nbytes, kind, queue)

    def download(self, target: NDArray[Any], address: int, queue: Queue = Queue.MAIN) -> None:
        kind = self._hip.hipMemcpyDeviceToHost
        self._copy(target.ctypes.data, address, target.nbytes, kind, queue)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._copy(target, source, nbytes, self._hip.hipMemcpyDeviceToDevice, Queue.MAIN)

    def record(self, queue: Queue = Queue.MAIN) -> Event:
        self._select()
        return _Event(self._runtime, self._streams[queue])

    def after(self, event: Event, queue: Queue = Queue.MAIN) -> None:
        assert isinstance(event, _Event)
        self._call("hipStreamWaitEvent", self._streams[queue], event.handle, 0)

    def load_module(self, source: Source) -> tuple[Any, bytes]:
        code = self._compiler.build(source)  # kept, since HIP may go on pointing into it
        return self._get("hipModule_t", "hipModuleLoadData", code), code

    def find_kernel(self, module: tuple[Any, bytes], symbol: str) -> Any:
        return self._get("hipFunction_t", "hipModuleGetFunction", module[0], symbol.encode())

    def prepare(self, launches: Sequence[Launch], graph: bool) -> Callable[[], None]:
        stream, calls = self._streams[Queue.MAIN], []
        for launch in launches:
            values = [self._ffi.new(_pointer_type(value), value) for value in launch.arguments]
            shape = *launch.blocks, 1, launch.threads, 1, 1
            pointers = self._ffi.new("void*[]", values)
            calls.append(
                ((self.kernel(launch), *shape, 0, stream, pointers, self._ffi.NULL), values)
            )

        def launch_each() -> None:
            self._select()
            for arguments, _ in calls:
                self._runtime.call("hipModuleLaunchKernel", *arguments)

        return self._capture(launch_each) if graph and launches else launch_each

    def status(self) -> DeviceStatus:
        return card_status(self._pci_address, self._free_memory())

    def close(self) -> None:
        self._hip.hipSetDevice(self._index)
        while self._streams:
            stream = self._streams.popitem()[1]
            # Destroying a stream waits for its work, without a bound.
            if self._hip.hipStreamQuery(stream) == self._hip.hipSuccess:
                self._hip.hipStreamDestroy(stream)

    def _capture(self, work: Callable[[], None]) -> Callable[[], None]:
        stream, graph = self._streams[Queue.MAIN], self._ffi.new("hipGraph_t*")
        # Relaxed, since other threads and the garbage collector may call HIP meanwhile.
        self._call("hipStreamBeginCapture", stream, self._hip.hipStreamCaptureModeRelaxed)
        try:
            try:
                work()
            finally:
                status = self._hip.hipStreamEndCapture(stream, graph)
            self._runtime.check("hipStreamEndCapture", status)
            executable = self._get("hipGraphExec_t", "hipGraphInstantiateWithFlags", graph[0], 0)
        finally:
            if graph[0]:
                self._hip.hipGraphDestroy(graph[0])

        def replay() -> None:
            self._call("hipGraphLaunch", executable, stream)

        _destroy_with(replay, self._hip.hipGraphExecDestroy, executable)
        return replay

    def _copy(self, target: int, source: int, nbytes: int, kind: int, queue: Queue) -> None:
        pointers = map(self._runtime.pointer, (target, source))
        self._call("hipMemcpyAsync", *pointers, nbytes, kind, self._streams[queue])

    def _free_memory(self) -> int:
        return int(self._get("size_t", "hipMemGetInfo", self._ffi.new("size_t*")))

    def _select(self) -> None:
        """The current card belongs to the thread, and threads may take turns with an engine."""
        self._runtime.call("hipSetDevice", self._index)

    def _call(self, name: str, *arguments: object) -> None:
        self._select()
        self._runtime.call(name, *arguments)

    def _get(self, result_type: str, name: str, *arguments: object) -> Any:
        self._select()
        return self._runtime.get(result_type, name, *arguments)
