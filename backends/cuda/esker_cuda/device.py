"""An NVIDIA card, through CuPy's thin bindings. CuPy's arrays and pools are not used."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from cupy_backends.cuda.api import driver, runtime
from numpy.typing import NDArray

from esker.device import Buffer, DeviceInfo, DeviceStatus, Event, Queue
from esker.errors import DeviceError, MemoryBudgetError, UnavailableError
from esker.host import map_zeros
from esker_simt import ROW_BUCKETS, Launch, SimtDevice, Source, source_hash

from .compiler import LANES, build_cubin, compiler_version
from .graphs import Call, Graph, quietly
from .management import MemoryMeter, card_status, check_driver
from .matvec import with_prefetches
from .overrides import overrides_for, rewrites_for
from .sources import OWN_KERNELS

P = ParamSpec("P")
R = TypeVar("R")

_OUT_OF_MEMORY, _NOT_READY = 2, 600
_PORTABLE_AND_MAPPED = 3
_BRANCHES = 5
_CODE_AND_GRAPHS = 96 << 20
"""Also covers the rounding of each allocation to 2 MiB."""
_PAGE_TABLE_SHARE = 1 / 448


def _failure(error: object) -> DeviceError:
    return DeviceError(f"CUDA failed: {error}. Start again; `esker conformance` checks the card.")


def _on_card(method: Callable[Concatenate["CudaDevice", P], R]) -> Callable[..., R]:
    """The current card belongs to the thread, and threads may take turns with an engine."""

    @wraps(method)
    def called(self: "CudaDevice", *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            runtime.setDevice(self.index)
            return method(self, *args, **kwargs)
        except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
            raise _failure(error) from error

    return called


class _Event:
    def __init__(self, handle: int, spare: list[int]) -> None:
        self.handle, self._spare = handle, spare

    def __del__(self) -> None:
        """Destroying it would hold up the next step. A queue's wait for it outlasts its reuse."""
        self._spare.append(self.handle)

    def done(self) -> bool:
        status: int = runtime.eventQuery(self.handle)
        if status not in (0, _NOT_READY):
            raise _failure(runtime.CUDARuntimeError(status))
        return status == 0


class CudaDevice(SimtDevice):
    lanes = LANES

    def __init__(self, index: int, settings: Mapping[str, str]) -> None:
        super().__init__()
        self.index = index
        self._spare_events: list[int] = []
        try:
            properties = runtime.getDeviceProperties(index)
            self._architecture = 10 * properties["major"] + properties["minor"]
            compiler = compiler_version(self._architecture)
            self._pci_address: str = runtime.deviceGetPCIBusId(index)
            self._meter = MemoryMeter(self._pci_address)
            runtime.setDevice(index)
            # The default reserves a kilobyte for every thread that fits. It grows to what we need.
            runtime.deviceSetLimit(runtime.cudaLimitStackSize, 0)
            new_stream = partial(runtime.streamCreateWithFlags, runtime.streamNonBlocking)
            self._streams = {queue: new_stream() for queue in Queue}
            self._side_streams = [new_stream() for _ in range(_BRANCHES - 1)]
            context_bytes, (free, _) = self._meter.context_bytes(), runtime.memGetInfo()
            watchdog = runtime.deviceGetAttribute(runtime.cudaDevAttrKernelExecTimeout, index)
            host_pointers = runtime.cudaDevAttrCanUseHostPointerForRegisteredMem
            maps_pinned = runtime.deviceGetAttribute(host_pointers, index)
        except runtime.CUDARuntimeError as error:
            raise UnavailableError(
                f"cuda:{index} does not open ({error}). Close other programs, or check the driver."
            ) from error
        self.overrides = overrides_for(self._architecture, settings)
        self._multiprocessors = properties["multiProcessorCount"]
        self.rewrites = rewrites_for(self._architecture, settings, self._multiprocessors)
        self.info = DeviceInfo(
            "cuda",
            index,
            properties["name"].decode(),
            f"driver {check_driver()}, NVRTC {compiler}, kernels {source_hash(OWN_KERNELS)}",
            free_memory=free + context_bytes,
            overhead=context_bytes + _CODE_AND_GRAPHS,
            pinning_overhead=_PAGE_TABLE_SHARE,
            maps_pinned=bool(maps_pinned),
            watchdog=bool(watchdog),
            row_buckets=ROW_BUCKETS,
            prompt_rows=8192,
            kind="integrated" if properties["integrated"] else "card",
            identity=self._pci_address.lower(),
        )

    @_on_card
    def allocate(self, nbytes: int) -> Buffer:
        try:
            return Buffer(runtime.malloc(nbytes), nbytes)
        except runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise MemoryBudgetError(
                f"{self.info.label} refused {nbytes} bytes, with {runtime.memGetInfo()[0]} free."
                " Lower --vram, or close other programs."
            ) from error

    @_on_card
    def allocate_pinned(self, nbytes: int) -> Buffer:
        """Our own huge pages, registered: the CPU pool reads them with fewer TLB misses."""
        try:
            memory = map_zeros(nbytes)
            runtime.hostRegister(memory.ctypes.data, nbytes, _PORTABLE_AND_MAPPED)
        except (OSError, runtime.CUDARuntimeError) as error:
            raise MemoryBudgetError(
                f"The driver cannot pin {nbytes} bytes of RAM ({error}). Lower --ram."
            ) from error
        return Buffer(memory.ctypes.data, nbytes, memory)

    @_on_card
    def free(self, buffer: Buffer) -> None:
        (runtime.free if buffer.handle is None else runtime.hostUnregister)(buffer.address)

    @_on_card
    def upload(self, address: int, source: NDArray[Any], queue: Queue = Queue.MAIN) -> None:
        kind, stream = runtime.memcpyHostToDevice, self._streams[queue]
        runtime.memcpyAsync(address, source.ctypes.data, source.nbytes, kind, stream)

    @_on_card
    def download(self, target: NDArray[Any], address: int, queue: Queue = Queue.MAIN) -> None:
        kind, stream = runtime.memcpyDeviceToHost, self._streams[queue]
        runtime.memcpyAsync(target.ctypes.data, address, target.nbytes, kind, stream)

    @_on_card
    def copy(self, target: int, source: int, nbytes: int) -> None:
        kind, stream = runtime.memcpyDeviceToDevice, self._streams[Queue.MAIN]
        runtime.memcpyAsync(target, source, nbytes, kind, stream)

    @_on_card
    def record(self, queue: Queue = Queue.MAIN) -> Event:
        try:
            handle = self._spare_events.pop()
        except IndexError:
            handle = runtime.eventCreateWithFlags(runtime.eventDisableTiming)
        runtime.eventRecord(handle, self._streams[queue])
        return _Event(handle, self._spare_events)

    @_on_card
    def after(self, event: Event, queue: Queue = Queue.MAIN) -> None:
        assert isinstance(event, _Event)
        runtime.streamWaitEvent(self._streams[queue], event.handle)

    @_on_card
    def load_module(self, source: Source) -> Any:
        return driver.moduleLoadData(build_cubin(source, self._architecture))

    @_on_card
    def find_kernel(self, module: Any, symbol: str) -> Any:
        return driver.moduleGetFunction(module, symbol)

    @_on_card
    def prepare(self, launches: Sequence[Launch], graph: bool) -> Callable[[], None]:
        stream = self._streams[Queue.MAIN]
        launches = with_prefetches(launches, self._multiprocessors)
        calls = [Call(self.kernel(launch), launch) for launch in launches]

        def queue_each() -> None:
            for call in calls:
                call.queue(stream)

        work = Graph(calls, stream, self._side_streams).replay if graph and calls else queue_each
        return partial(self._call, work)

    @_on_card
    def _call(self, work: Callable[[], None]) -> None:
        work()

    def memory_in_use(self) -> int | None:
        return self._meter.in_use()

    def status(self) -> DeviceStatus:
        return card_status(self._pci_address)

    def close(self) -> None:
        while self._spare_events:
            quietly(runtime.eventDestroy, self._spare_events.pop())
        while self._streams:
            quietly(runtime.streamDestroy, self._streams.popitem()[1])
        while self._side_streams:
            quietly(runtime.streamDestroy, self._side_streams.pop())
