"""The half of a GPU backend that every vendor shares."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

from esker.device import Buffer, Device, Executable
from esker.tensor import WINDOW_ROWS, Bindings, BlockType, Program, doorbell, ops

from . import probe
from .launch import NULL, Address, Launch, Override, Rewrite, Source
from .lowering import Target, can_lower, catalogue, lower

ROW_BUCKETS = (1, 2, 4, 8, 16, 32)

_SPIN_SECONDS = 10.0
_SPIN_SECONDS_UNDER_WATCHDOG = 0.4
_GRAPHS_KEPT = 8
"""Per Executable. Graphs take device memory, which `DeviceInfo.overhead` must cover."""


class SimtDevice(Device):
    """A vendor adds memory, copies and events, and the three abstract methods here."""

    lanes: int
    """Threads in a warp: 16, 32 or 64. Kernels are built with -DWARP set to it."""

    overrides: Mapping[str, Override] = MappingProxyType({})
    """By the stem of the kit's file, which is that of the vendor's too."""
    rewrites: Mapping[str, Rewrite] = MappingProxyType({})
    """Overrides that divide the work in their own way, for kernels named as their file is."""

    def __init__(self) -> None:
        self._modules: dict[Source, Any] = {}
        self._kernels: dict[tuple[Source, str], Any] = {}
        self._codebooks: dict[BlockType, Buffer] = {}

    @abstractmethod
    def load_module(self, source: Source) -> Any:
        """Builds the file and loads it. Called once for each."""

    @abstractmethod
    def find_kernel(self, module: Any, symbol: str) -> Any: ...

    @abstractmethod
    def prepare(self, launches: Sequence[Launch], graph: bool) -> Callable[[], None]:
        """Something that queues them on MAIN. With `graph`, it will be called again and again."""

    def kernel(self, launch: Launch) -> Any:
        source, key = launch.source, (launch.source, launch.name)
        if key not in self._kernels:
            if source not in self._modules:
                # A backend that builds ahead of time would lack it.
                assert source in catalogue(self.lanes) or Path(source.file).is_absolute(), source
                self._modules[source] = self.load_module(source)
            self._kernels[key] = self.find_kernel(self._modules[source], f"esker_{launch.name}")
        return self._kernels[key]

    def supports(self, op: ops.Op) -> bool:
        return can_lower(op) and (not isinstance(op, doorbell.DoorbellOp) or self._polling_rate > 0)

    def workspace(self, program: Program) -> int:
        outputs = min(program.rows, WINDOW_ROWS)
        return lower(program, self._target(program), lambda _: 0, program.rows, outputs)[1]

    def plainer_settings(self, program: Program) -> Mapping[str, str]:
        outputs = min(program.rows, WINDOW_ROWS)
        launches, _ = lower(program, self._target(program), lambda _: 0, program.rows, outputs)
        sources = (self._rewritten(launch).source for launch in launches)
        own = {source.path.stem for source in sources if Path(source.file).is_absolute()}
        return {name: "portable" for name in (*self.overrides, *self.rewrites) if name in own}

    def compile(self, program: Program, bindings: Bindings) -> Executable:
        target = replace(self._target(program), codebook=self._codebook)

        def launches(rows: int, outputs: int) -> list[Launch]:
            portable, _ = lower(program, target, bindings.__getitem__, rows, outputs)
            return [self._rewritten(launch) for launch in portable]

        for rows in (1, 2):  # between them, these use every kernel
            for launch in launches(rows, rows):
                self.kernel(launch)

        @lru_cache(2 if program.is_prompt else _GRAPHS_KEPT)
        def prepared(rows: int, outputs: int) -> Callable[[], None]:
            return self.prepare(launches(rows, outputs), graph=not program.is_prompt)

        return _Executable(prepared)

    def _rewritten(self, launch: Launch) -> Launch:
        rewrite = self.rewrites.get(launch.name)
        return (rewrite and rewrite(launch)) or launch

    def _codebook(self, block_type: BlockType) -> Address:
        """A few KiB that stay, like the kernels' code, and count as the driver's overhead."""
        if (entries := block_type.codebook()) is None:
            return NULL
        if block_type not in self._codebooks:
            self._codebooks[block_type] = self.allocate(entries.nbytes)
            self.upload(self._codebooks[block_type].address, entries)
        return Address(self._codebooks[block_type].address)

    def _target(self, program: Program) -> Target:
        waits = any(isinstance(op, doorbell.DoorbellOp) for op in program.ops)
        seconds = _SPIN_SECONDS_UNDER_WATCHDOG if self.info.watchdog else _SPIN_SECONDS
        rounds = min(int(seconds * self._polling_rate), probe.MOST_ROUNDS) if waits else 0
        return Target(self.lanes, self.info.watchdog, self.overrides, rounds)

    @cached_property
    def _polling_rate(self) -> float:
        return probe.rounds_per_second(self) if self.info.maps_pinned else 0.0


class _Executable:
    def __init__(self, prepared: Callable[[int, int], Callable[[], None]]) -> None:
        self._prepared = prepared

    def launch(self, rows: int, outputs: int) -> None:
        self._prepared(rows, outputs)()
