"""What a backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, Protocol, Self

from numpy.typing import NDArray

from ..tensor import WINDOW_ROWS, Bindings, Program, Weight
from ..tensor.ops import WIDE_TOLERANCE, Op, is_wide

API_VERSION = 1

_LAST_PLACE = {"float32": 0.0, "float16": 2.0**-10, "bfloat16": 2.0**-7}


@dataclass(frozen=True)
class DeviceInfo:
    backend: str
    index: int
    name: str
    driver: str
    """Names the driver and the kernels' source. Timings are measured again when it changes."""
    free_memory: int
    """What this process may use in all, `overhead` included."""
    overhead: int = 0
    """Device memory that the driver takes for this process: context, code and graphs."""
    pinning_overhead: float = 0.0
    """Device memory taken by each byte of pinned host memory, for its page tables."""
    is_host: bool = False
    """Its memory is the host's, so weights are used where they lie."""
    maps_pinned: bool = False
    """Its kernels can use pinned memory, at the host's address."""
    watchdog: bool = False
    """The system resets it when a launch runs long, as on a card that drives a display."""
    row_buckets: tuple[int, ...] = tuple(range(1, WINDOW_ROWS + 1))
    """A window is padded with dead rows to the next of these."""
    prompt_rows: int = 512
    """The most rows worth giving it at once."""
    fixed_shapes: bool = False
    """It takes no row count but those of `row_buckets`, so prompts are read in windows."""
    precision: Literal["float32", "float16", "bfloat16"] = "float32"
    """What it computes in. With 16 bits, that takes the place of rounding activations to int8."""
    kind: Literal["card", "integrated", "processor"] = "card"
    """`--backend auto` prefers them in this order, and leaves a processor to the CPU backend."""
    identity: str | None = None
    """The same under every driver: its PCI address, like 0000:03:00.0, or failing that its UUID."""

    @property
    def label(self) -> str:
        return f"{self.backend}:{self.index}"

    @property
    def card(self) -> str:
        """Tells cards apart, whatever drives them."""
        return (self.identity or self.label).lower()

    def takes(self, rows: int) -> bool:
        return not self.fixed_shapes or rows in self.row_buckets

    def tolerance(self, op: Op) -> float:
        """How far it may stray from the op's reference, at the precision that it declares."""
        own = WIDE_TOLERANCE if is_wide(op) else op.tolerance
        return own + _LAST_PLACE[self.precision] ** 2


@dataclass(frozen=True)
class DeviceStatus:
    """The whole device at this moment, other programs included. None is for what it cannot tell."""

    load: float | None = None
    """The share of the last moments in which it was busy, from 0 to 1."""
    free_memory: int | None = None
    problems: tuple[str, ...] | None = None
    """What its health checks found, each with a remedy."""


@dataclass(frozen=True)
class DeviceOptions:
    threads: int
    settings: Mapping[str, str] = field(default_factory=dict)
    """The user's settings for this backend, such as {"isa": "avx2"}."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """An allocation, aligned to 256 bytes. `handle` is the backend's own."""

    address: int
    nbytes: int
    handle: Any = None


class Queue(Enum):
    """Work on one queue runs in order. Executables run on MAIN."""

    MAIN = 0
    COPY = 1


class Event(Protocol):
    def done(self) -> bool:
        """Never blocks. Raises DeviceError if the work before it failed."""


class Executable(Protocol):
    def launch(self, rows: int, outputs: int) -> None:
        """Queues the Program. With no outputs, ops on the OUTPUTS extent do not run."""


@dataclass(frozen=True)
class ExpertWorker:
    """The address of an `esker_expert_fn` (see esker_dispatch.h), and its first argument."""

    function: int
    context: int


class Device(ABC):
    """One card, or the CPU. Used by one thread at a time.

    Copies may be asynchronous: the caller keeps the host's array alive and unchanged until an
    event recorded after the copy is done.
    """

    info: DeviceInfo

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer:
        """Device memory of undefined content. Raises MemoryBudgetError when there is none."""

    @abstractmethod
    def allocate_pinned(self, nbytes: int) -> Buffer:
        """Host memory that the device copies at full speed. Raises MemoryBudgetError likewise."""

    @abstractmethod
    def free(self, buffer: Buffer) -> None: ...

    @abstractmethod
    def upload(self, address: int, source: NDArray[Any], queue: Queue = Queue.MAIN) -> None: ...

    @abstractmethod
    def download(self, target: NDArray[Any], address: int, queue: Queue = Queue.MAIN) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Within the device, on MAIN."""

    @abstractmethod
    def record(self, queue: Queue = Queue.MAIN) -> Event: ...

    @abstractmethod
    def after(self, event: Event, queue: Queue = Queue.MAIN) -> None:
        """Holds the queue's later work until the event is done."""

    @abstractmethod
    def supports(self, op: Op) -> bool: ...

    @abstractmethod
    def compile(self, program: Program, bindings: Bindings) -> Executable:
        """Builds and loads all that the Program needs, so that no launch has to."""

    def workspace(self, program: Program) -> int:
        """The bytes that the Program needs at WORKSPACE."""
        return 0

    def weight_bytes(self, weight: Weight) -> int:
        """The device memory that a dense weight takes once it is stored."""
        return weight.nbytes

    def store_weight(self, address: int, weight: Weight) -> None:
        """Puts a dense weight in its `weight_bytes` of device memory. A backend may repack it."""
        self.upload(address, weight.data)

    def plainer_settings(self, program: Program) -> Mapping[str, str]:
        """The settings that would switch off the overrides which this Program uses, if any."""
        return {}

    def expert_worker(self) -> ExpertWorker | None:
        """How the dispatcher has this device compute the experts that a card lacks."""
        return None

    def memory_in_use(self) -> int | None:
        """The driver's own count of this process's device memory, if it keeps one."""
        return None

    def status(self) -> DeviceStatus:
        return DeviceStatus()

    def close(self) -> None:  # noqa: B027
        """Gives up what the device holds. Buffers must have been freed."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class Backend:
    """A plugin's entry. `count` and `open` raise UnavailableError, saying what to install."""

    name: str
    api: int
    count: Callable[[], int]
    open: Callable[[int, DeviceOptions], Device]
    priority: int = 0
    """`--backend auto` looks at those above 0, and takes the highest of one card's drivers."""
    variants: Callable[[], list[Mapping[str, str]]] = lambda: [{}]
    """The settings under which conformance runs, once for each."""
