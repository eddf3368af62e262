"""A SYCL device: dpctl's queues and memory, and the host library for the rest."""

import ctypes
import logging
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dpctl
import dpctl.memory
from numpy.typing import NDArray

from esker.device import Buffer, DeviceInfo, DeviceOptions, DeviceStatus, Event, Queue
from esker.errors import DeviceError, MemoryBudgetError, UnavailableError
from esker.host import available_memory
from esker.tensor import Program
from esker_simt import ROW_BUCKETS, Address, Launch, SimtDevice, Source, cached_binary, source_hash

from . import artifacts
from .discovery import DRIVERS, Found, facts_of
from .library import Handle, load_library

log = logging.getLogger(__name__)

_CARD_OVERHEAD = 256 << 20
"""An allowance: SYCL does not say what a process holds."""
_PAGE_TABLE_SHARE = 8 / 4096
_ALIGNMENT = 256

_held: dict[int, object] = {}
"""Memory and queues, by id. dpctl ends them with their last reference, and waits for the card when
it does. So this outlives the interpreter, and what a stalled card might use is never ended."""
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_held))


class _Event:
    def __init__(self, handle: Handle) -> None:
        self.handle = handle

    def done(self) -> bool:
        return bool(load_library().get("int32_t", "is_done", self.handle.pointer))


def _argument(value: Address | int | float) -> tuple[bool, int]:
    if isinstance(value, Address):
        return True, value
    return False, int.from_bytes(struct.pack(">i" if isinstance(value, int) else ">f", value))


def _choose(found: Found, settings: Mapping[str, str]) -> dict[str, str]:
    """The first of each setting's choices is its default."""
    built = ("16", "32", "64") if artifacts.IN_CHECKOUT else (str(artifacts.SHIPPED_LANES),)
    choices = {
        "lanes": [each for each in built if int(each) in found.device.sub_group_sizes],
        "dot": ["native", "portable"] if found.integer_dot else ["portable"],
        "graphs": ["on", "off"] if found.graphs else ["off"],
    }
    if any(value not in choices.get(name, ()) for name, value in settings.items()):
        known = ", ".join(f"{name}={'|'.join(values)}" for name, values in choices.items())
        raise UnavailableError(f"sycl has these settings here: {known}.")
    return {name: values[0] for name, values in choices.items()} | dict(settings)


class SyclDevice(SimtDevice):
    def __init__(self, found: Found, index: int, options: DeviceOptions) -> None:
        super().__init__()
        chosen, device = _choose(found, options.settings), found.device
        self.lanes = int(chosen["lanes"])
        self._integer_dot, self._graphs = chosen["dot"] == "native", chosen["graphs"] == "on"
        self._found, self._library = found, load_library()
        try:
            # The default context has every card, and mirrors each one's memory in RAM for the rest.
            context = dpctl.SyclContext(device)
            self._queues = {
                queue: dpctl.SyclQueue(context, device, property="in_order") for queue in Queue
            }
        except (dpctl.SyclContextCreationError, dpctl.SyclQueueCreationError) as error:
            raise UnavailableError(
                f"sycl:{index} does not open ({error}). Close other programs, or check the driver."
            ) from error
        _held[id(self._queues)] = self._queues

        is_gpu = found.kind != "processor"
        driver = f"{DRIVERS[found.driver]} {device.driver_version}"
        self.info = DeviceInfo(
            "sycl",
            index,
            device.name.strip(),
            f"{driver}, kernels {source_hash(artifacts.OWN_KERNELS)}",
            # Most of it becomes one allocation, which OpenCL bounds at 4 GiB on some cards.
            free_memory=min(self._free_memory(), device.max_mem_alloc_size),
            overhead=_CARD_OVERHEAD if is_gpu else 0,
            pinning_overhead=_PAGE_TABLE_SHARE if is_gpu else 0.0,
            maps_pinned=True,
            watchdog=is_gpu,  # Intel's kernel drivers reset a busy card even if it has no display
            row_buckets=ROW_BUCKETS,
            prompt_rows=4096 if is_gpu else 512,
            kind=found.kind,
            identity=found.pci_address or found.uuid,
        )

    def allocate(self, nbytes: int) -> Buffer:
        return self._allocate(dpctl.memory.MemoryUSMDevice, nbytes, "memory. Lower --vram")

    def allocate_pinned(self, nbytes: int) -> Buffer:
        return self._allocate(dpctl.memory.MemoryUSMHost, nbytes, "pinned RAM. Lower --ram")

    def free(self, buffer: Buffer) -> None:
        del _held[buffer.handle]

    def upload(self, address: int, source: NDArray[Any], queue: Queue = Queue.MAIN) -> None:
        self._library.call("copy", self._queue(queue), address, source.ctypes.data, source.nbytes)

    def download(self, target: NDArray[Any], address: int, queue: Queue = Queue.MAIN) -> None:
        self._library.call("copy", self._queue(queue), target.ctypes.data, address, target.nbytes)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._library.call("copy", self._queue(), target, source, nbytes)

    def record(self, queue: Queue = Queue.MAIN) -> Event:
        return _Event(self._library.make("record", self._queue(queue)))

    def after(self, event: Event, queue: Queue = Queue.MAIN) -> None:
        assert isinstance(event, _Event)
        self._library.call("after", self._queue(queue), event.handle.pointer)

    def load_module(self, source: Source) -> Handle:
        module = artifacts.module(source, self.lanes, self._integer_dot)
        spirv = module.path().read_bytes()
        try:
            return self._load(module.name, spirv)
        except DeviceError as error:
            if not self._integer_dot:
                raise
            # The card has the instruction, but older drivers do not know its name in SPIR-V.
            log.warning("Trying %s without its dot product: %s", self.info.label, error)
            self._integer_dot = False
            return self.load_module(source)

    def find_kernel(self, module: Handle, symbol: str) -> Handle:
        return self._library.make("find", module.pointer, f"__sycl_kernel_{symbol}".encode())

    def prepare(self, launches: Sequence[Launch], graph: bool) -> Callable[[], None]:
        library, ffi = self._library, self._library.ffi
        arguments = [
            ffi.new("esker_sycl_argument[]", [_argument(value) for value in each.arguments])
            for each in launches
        ]
        rows = [
            (self.kernel(each).pointer, *each.blocks, each.threads, len(own), own)
            for each, own in zip(launches, arguments, strict=True)
        ]
        table = ffi.new("esker_sycl_launch[]", rows)
        if graph and self._graphs and launches:
            captured = library.make("capture", self._queue(), table, len(rows))
            return lambda: library.call("replay", self._queue(), captured.pointer)
        # Naming `rows` keeps alive the arguments that the table points to.
        return lambda: library.call("run", self._queue(), table, len(rows))

    def plainer_settings(self, program: Program) -> Mapping[str, str]:
        plainer = {"dot": "portable"} if self._integer_dot else {}
        return plainer | ({"graphs": "off"} if self._graphs and not program.is_prompt else {})

    def status(self) -> DeviceStatus:
        free = facts_of(self._found.device).free_memory
        return DeviceStatus(free_memory=free if free >= 0 else None)

    def close(self) -> None:
        _held.pop(id(self._queues), None)

    def _allocate(self, kind: Any, nbytes: int, complaint: str) -> Buffer:
        try:
            memory = kind(max(nbytes, 1), alignment=_ALIGNMENT, queue=self._queues[Queue.MAIN])
        except (dpctl.memory.USMAllocationError, OverflowError) as error:
            raise MemoryBudgetError(
                f"{self.info.label} refused {nbytes} bytes of {complaint}."
            ) from error
        _held[id(memory)] = memory
        return Buffer(memory.__sycl_usm_array_interface__["data"][0], nbytes, id(memory))

    def _load(self, name: str, spirv: bytes) -> Handle:
        library = self._library
        if self._found.kind != "processor":  # Intel's drivers for cards keep binaries themselves
            return library.make("load", self._queue(), spirv, len(spirv))

        def translate() -> bytes:
            made = library.get("esker_sycl_bytes", "translate", self._queue(), spirv, len(spirv))
            return bytes(library.ffi.buffer(made.start, made.size))

        driver = self.info.name, self._found.uuid, self._found.device.driver_version
        binary = cached_binary((driver, name), translate)
        return library.make("load_binary", self._queue(), binary, len(binary))

    def _free_memory(self) -> int:
        free = self.status().free_memory
        if free is None:
            free = int(self._found.device.global_mem_size)
        return free if self._found.kind == "card" else min(free, available_memory())

    def _queue(self, queue: Queue = Queue.MAIN) -> Any:
        return self._library.reference(self._queues[queue])
