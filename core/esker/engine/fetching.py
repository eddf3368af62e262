"""The pass of the CPU when RAM holds only some experts, and the others are read as it goes."""

import numpy as np
from numpy.typing import NDArray

from ..device import Event, Executable
from ..experts import CachePolicy, ExpertCounts
from ..experts.store import ExpertStore
from ..host import view
from ..placement.cutting import cut_around
from ..tensor import EXPERTS, WINDOW_ROWS, ExpertBank, Program
from ..tensor.ops import ExpertRows
from .buffers import Buffers

_ROUTINGS_TO_USE_ALL = 8
"""For each expert. So long a chunk reads the next layer ahead, before it knows the routes."""
_HORIZON = 64
"""Rows of a chunk whose uses weigh like a score, until the policy has seen the chunk."""


class FetchingPass:
    """Cut at each layer's experts. Those in RAM run while the others are read."""

    def __init__(
        self, buffers: Buffers, program: Program, store: ExpertStore, policy: CachePolicy
    ) -> None:
        assert store.tier
        self._store, self._tier, self._policy = store, store.tier, policy
        self._bindings, self._stopwatch = buffers.bindings, buffers.session.stopwatch
        self._table = view(buffers.bindings[EXPERTS], np.uint64, *store.table.shape)
        self._pieces = [(p.ops[0], buffers.compile(p)) for p in cut_around(program, ExpertRows)]
        self._read_ahead = np.empty(0, np.intp)
        self.counts = ExpertCounts()

    def start(self, live: int, rows: int, outputs: int) -> None:
        routes = []
        self._stopwatch.lap("python")
        for op, executable in self._pieces:
            if isinstance(op, ExpertRows):
                ids = view(self._bindings[op.ids], np.int32, live, op.bank.top_k)
                routes.append(op.bank.first + ids.clip(0, op.bank.count - 1))
                self._run_experts(op.bank, routes[-1], executable, rows)
            else:
                executable.launch(rows, outputs)
            self._stopwatch.lap("cpu")
        self._policy.observe(np.concatenate(routes, axis=1))
        self._tier.worth[:] = self._policy.scores

    def finish(self, done: Event) -> None:
        pass

    def _run_experts(
        self, bank: ExpertBank, routes: NDArray[np.int32], executable: Executable, rows: int
    ) -> None:
        tier, layer = self._tier, slice(bank.first, bank.first + bank.count)
        used, uses = np.unique(routes, return_counts=True)
        self._await_reads()
        is_late = tier.slot_of[used] < 0
        from_disk = int(uses[is_late | np.isin(used, self._read_ahead)].sum())
        self.counts += ExpertCounts(cpu=routes.size - from_disk, disk=from_disk)
        is_prompt, banks = len(routes) > WINDOW_ROWS, self._store.banks
        tier.fetch(used, spared=0 if is_prompt else len(banks), sweeping=is_prompt)
        tier.worth[used] += uses * min(1, _HORIZON / len(routes))

        self._read_ahead = np.empty(0, np.intp)
        if routes.size >= _ROUTINGS_TO_USE_ALL * bank.count and bank is not banks[-1]:
            self._await_reads()
            is_late[:] = False
            self._start_reading(banks[bank.layer + 1], sparing=used)
        for group, must_wait in ((used[~is_late], False), (used[is_late], True)):
            if len(group):
                if must_wait:
                    self._await_reads()
                self._table[layer] = 0
                self._table[group] = self._store.table[group]
                executable.launch(rows, 0)

    def _start_reading(self, bank: ExpertBank, sparing: NDArray[np.int32]) -> None:
        experts = bank.first + np.arange(bank.count)
        self._read_ahead = experts[self._tier.slot_of[experts] < 0]
        self._tier.hold(sparing)
        self._tier.fetch(experts, sweeping=True)
        self._tier.release(sparing)

    def _await_reads(self) -> None:
        self._stopwatch.lap("cpu")
        self._tier.wait()
        self._stopwatch.lap("waiting")
