"""What a stage keeps in RAM beside a device: the ops that the CPU runs for it, and their state."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..device import Device
from ..device.session import Session
from ..device.slabs import GrowingSlabs, SlabAllocator
from ..errors import MemoryBudgetError
from ..placement.cutting import computing
from ..placement.plan import StagePlan
from ..state.sequences import Homes, Sequences, most_pages
from ..tensor import EXPERTS, PAGES, STATES, Program
from ..tensor.program import lay_out
from .buffers import Buffers


class HostHalf:
    def __init__(self, plan: StagePlan, cpu: Device) -> None:
        self._plan = plan
        self.session = Session(cpu)

    def buffers(self, rows: int, sequences: Sequences) -> Buffers | None:
        """Weights and experts are used where they lie."""
        if not self._plan.fallback:
            return None
        program = replace(self._plan.fallback.program, rows=rows)
        shared: dict[Any, int] = {weight: weight.data.ctypes.data for weight in program.weights}
        shared |= sequences.tables_in_ram | {EXPERTS.name: self._expert_table(program)}
        nbytes = lay_out(program).nbytes + self.session.device.workspace(computing(program))
        return Buffers(self.session, program, self.session.allocate(nbytes), shared)

    def _expert_table(self, program: Program) -> int:
        address = self.session.allocate(program.expert_table_bytes)
        if program.banks:
            self.session.write(address, np.concatenate([b.host_addresses() for b in program.banks]))
        return address


def place_state(
    plan: StagePlan, session: Session, slabs: SlabAllocator, host: HostHalf | None
) -> Homes:
    """`session` and `slabs` are the device's."""
    page_bytes, state_bytes = plan.state.page.nbytes, plan.sequences * plan.state.recurrent.nbytes
    pages_side, states_side = (
        host.session if host and table in plan.host_tables else session for table in (PAGES, STATES)
    )

    def pin(nbytes: int) -> int:
        try:
            return int(session.pinned(np.uint8, nbytes, zeroed=False).ctypes.data)
        except MemoryBudgetError as error:
            raise MemoryBudgetError(
                "The driver pins no more RAM for the context."
                " Lower --ram, so that experts take less, or use --kv-place device."
            ) from error

    pages: SlabAllocator | GrowingSlabs = slabs
    if pages_side is not session:
        read_by_cpu = plan.fallback and PAGES in plan.fallback.tables
        count = most_pages(plan.context, plan.sequences)
        pages = GrowingSlabs(pages_side.allocate if read_by_cpu else pin, count, page_bytes)
    if states_side is not session:
        states = states_side.allocate(state_bytes)
    else:
        states = slabs.lease(state_bytes).address if state_bytes else 0
    return Homes(pages_side, pages, states_side, states)
