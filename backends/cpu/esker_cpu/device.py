"""The CPU as a Device."""

from dataclasses import dataclass
from typing import Any

from esker.device import DeviceInfo, DeviceOptions, Executable, ExpertWorker, HostDevice
from esker.errors import DeviceError, UnavailableError
from esker.host import available_memory, preferred_cpus, processor_name
from esker.tensor import BLOCK_TYPES, WINDOW_ROWS, WORKSPACE, Bindings, Program, ops

from .library import (
    INSTRUCTION_SETS,
    available_instruction_sets,
    fingerprint,
    give_codebook,
    interface,
    load,
)
from .lowering import can_lower, lower, types_read_by

MAX_THREADS = 1024


def _instruction_set(options: DeviceOptions) -> str:
    if unknown := sorted(set(options.settings) - {"isa"}):
        raise UnavailableError(f"The CPU backend has no setting {unknown[0]!r}. It has only 'isa'.")
    available = available_instruction_sets()
    name = options.settings.get("isa", available[0])
    if name not in available:
        cause = "This machine lacks the" if name in INSTRUCTION_SETS else "There is no"
        raise UnavailableError(
            f"{cause} instruction set {name!r}. Choose from {', '.join(available)}."
        )
    return name


class CpuDevice(HostDevice):
    def __init__(self, index: int, options: DeviceOptions) -> None:
        if index != 0:
            raise UnavailableError(f"There is no device cpu:{index}. Use cpu:0.")
        if not 1 <= options.threads <= MAX_THREADS:
            raise UnavailableError(
                f"The CPU cannot use {options.threads} threads. Choose from 1 to {MAX_THREADS}."
            )
        name = _instruction_set(options)
        self.info = DeviceInfo(
            "cpu",
            index,
            processor_name(),
            f"{name} {fingerprint(name)}",
            available_memory(),
            is_host=True,
            prompt_rows=512,
        )
        self._name, self._library = name, load(name)
        cpus = preferred_cpus(options.threads)
        handle = self._library.esker_cpu_open(options.threads, cpus, len(cpus))
        if not handle:
            raise UnavailableError(
                f"The system refused {options.threads} threads. Lower --threads."
            )
        self._handle = interface().gc(handle, self._library.esker_cpu_close)

    def supports(self, op: ops.Op) -> bool:
        return can_lower(op, self._library)

    def workspace(self, program: Program) -> int:
        return self._workspace(lower(program, self._library, None), program.rows)

    def compile(self, program: Program, bindings: Bindings) -> Executable:
        for op in program.ops:
            if not self.supports(op):
                raise DeviceError(f"The CPU cannot run {op} at this shape. Use another model file.")
            for kind in types_read_by(op):
                give_codebook(self._name, kind)
        records = lower(program, self._library, bindings)
        address = bindings[WORKSPACE] if self._workspace(records, program.rows) else 0
        return _Records(self, records, interface().cast("void *", address), program.rows)

    def expert_worker(self) -> ExpertWorker:
        for kind in BLOCK_TYPES:
            give_codebook(self._name, kind)
        context = int(interface().cast("uintptr_t", self._open_handle()))
        return ExpertWorker(self._library.esker_cpu_expert_fn(), context)

    def close(self) -> None:
        if self._handle is not None:
            interface().release(self._handle)
            self._handle = None

    def run(self, records: Any, workspace: Any, rows: int, outputs: int) -> None:
        handle = self._open_handle()
        self._library.esker_cpu_run(handle, records, len(records), workspace, rows, outputs)

    def _open_handle(self) -> Any:
        if self._handle is None:
            raise DeviceError("The CPU device is closed. Open it again.")
        return self._handle

    def _workspace(self, records: Any, rows: int) -> int:
        sizes = (
            self._library.esker_cpu_workspace(
                records + i, min(rows, WINDOW_ROWS) if record.on_outputs else rows
            )
            for i, record in enumerate(records)
        )
        return max(sizes, default=0)


@dataclass(frozen=True)
class _Records:
    device: CpuDevice
    records: Any
    workspace: Any
    most_rows: int

    def launch(self, rows: int, outputs: int) -> None:
        if rows > self.most_rows or outputs > min(self.most_rows, WINDOW_ROWS):
            raise ValueError(f"{rows} rows with {outputs} outputs exceed the Program's buffers")
        self.device.run(self.records, self.workspace, rows, outputs)
