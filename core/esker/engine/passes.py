"""The ways to run a Program once, by how it gets at experts that the device lacks.

A pass queues the work in `start`. The caller queues its own copies, records an event and hands it
to `finish`, which returns when all is done.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..device import Event, Executable, Queue
from ..device.session import Session
from ..experts import ExpertCounts
from ..experts.cache import ExpertCache
from ..experts.dispatcher import Dispatcher
from ..tensor import EXPERTS, ExpertBank, Program
from ..tensor.ops import ExpertRows, Op
from .buffers import Buffers


class Pass(Protocol):
    counts: ExpertCounts

    def start(self, live: int, rows: int, outputs: int) -> None:
        """`rows` and `outputs` include the padding, and `live` does not."""

    def finish(self, done: Event) -> None: ...


class ResidentPass:
    """Every expert is on the device."""

    def __init__(self, session: Session, buffers: Buffers, program: Program) -> None:
        self._session = session
        self._executable = buffers.compile(program)
        self._routings = sum(bank.top_k for bank in program.banks)
        self._road = "cpu" if session.device.info.is_host else "hit"
        self.counts = ExpertCounts()

    def start(self, live: int, rows: int, outputs: int) -> None:
        self._executable.launch(rows, outputs)
        self.counts += ExpertCounts(**{self._road: live * self._routings})

    def finish(self, done: Event) -> None:
        self._session.wait(done)


class _DispatchedPass:
    def __init__(self, cache: ExpertCache, dispatcher: Dispatcher) -> None:
        self._cache, self._dispatcher = cache, dispatcher
        self._last_routes: NDArray[np.int32] | None = None
        self._live = self._last_pulled = 0
        self.counts = ExpertCounts()

    def _begin(self, live: int) -> None:
        self._live = live
        self._cache.begin_step()
        self._dispatcher.begin(live)

    def finish(self, done: Event) -> None:
        if self._last_routes is not None:  # the policy works while the device does
            self._cache.policy.observe(_by_row(self._last_routes, self._cache.store.banks))
            self._cache.rank(self._last_pulled)
        self._dispatcher.finish(done)
        self._last_routes = self._dispatcher.mailbox.routes[:, : self._live].copy()
        before, self.counts = self.counts, self._dispatcher.counts
        self._last_pulled = self.counts.copied - before.copied


class DoorbellPass(_DispatchedPass):
    """One launch, whose kernels talk to the dispatcher."""

    def __init__(self, buffers: Buffers, cache: ExpertCache, dispatcher: Dispatcher) -> None:
        super().__init__(cache, dispatcher)
        self._executable = buffers.compile(buffers.program)

    def start(self, live: int, rows: int, outputs: int) -> None:
        self._begin(live)
        self._executable.launch(rows, outputs)


class SegmentedPass(_DispatchedPass):
    """Cut around each expert op, with the host carrying the mail."""

    def __init__(
        self, session: Session, buffers: Buffers, cache: ExpertCache, dispatcher: Dispatcher
    ) -> None:
        super().__init__(cache, dispatcher)
        self._session, self._bindings = session, buffers.bindings
        self._pieces = _around_experts(buffers, buffers.program)

    def start(self, live: int, rows: int, outputs: int) -> None:
        self._begin(live)
        for op, executable in self._pieces:
            if isinstance(op, ExpertRows):
                self._pull(op, live)
                executable.launch(rows, outputs)
                self._receive(op)
            else:
                executable.launch(rows, outputs)

    def _pull(self, op: ExpertRows, live: int) -> None:
        device, mailbox, bank = self._session.device, self._dispatcher.mailbox, op.bank
        device.download(mailbox.routes[bank.layer, :live], self._bindings[op.ids])
        device.download(mailbox.inputs[:live], self._bindings[op.x])
        self._session.finish()
        for _, slot_address, expert, _ in self._dispatcher.ring(bank.layer).tolist():
            self._cache.store.upload(expert, slot_address, Queue.MAIN)
        device.upload(self._bindings[bank.table], self._cache.table[bank.first :][: bank.count])

    def _receive(self, op: ExpertRows) -> None:
        results = self._dispatcher.mailbox.results
        for pair in self._dispatcher.await_rows(op.bank.layer).tolist():
            address = self._bindings[op.out] + pair * results.strides[0]
            self._session.device.upload(address, results[pair])


class StreamedPass:
    """A prompt uses nearly every expert, so each layer's absent ones arrive during the last."""

    def __init__(
        self,
        session: Session,
        buffers: Buffers,
        program: Program,
        cache: ExpertCache,
        staging: tuple[int, int],
    ) -> None:
        self._session, self._bindings = session, buffers.bindings
        self._cache, self._staging = cache, staging
        self._banks = banks = cache.store.banks
        self._pieces = _around_experts(buffers, program)
        self._table = session.pinned(np.uint64, *cache.table.shape)
        self._routes = session.pinned(np.int32, len(banks), program.rows, banks[0].top_k)
        self._live = 0
        self.counts = ExpertCounts()

    def start(self, live: int, rows: int, outputs: int) -> None:
        device = self._session.device
        self._live = live
        self._table[:] = self._cache.lend_table()
        absent = [self._place_absent(bank) for bank in self._banks]
        device.upload(self._bindings[EXPERTS], self._table)
        arrived = [self._stream(experts) for experts in absent[:2]]
        for op, executable in self._pieces:
            if not isinstance(op, ExpertRows):
                executable.launch(rows, outputs)
                continue
            layer = op.bank.layer
            self._session.wait(arrived[layer])  # so that no wait has more than a layer before it
            executable.launch(rows, outputs)
            device.download(self._routes[layer, :live], self._bindings[op.ids])
            if layer + 2 < len(absent):
                device.after(device.record(), Queue.COPY)
                arrived.append(self._stream(absent[layer + 2]))

    def finish(self, done: Event) -> None:
        self._session.wait(done)
        routes = _by_row(self._routes[:, : self._live], self._banks)
        hits = int(self._cache.resident[routes].sum())
        self.counts += ExpertCounts(hit=hits, copied=routes.size - hits)
        self._cache.policy.observe(routes)

    def _place_absent(self, bank: ExpertBank) -> list[int]:
        experts = bank.first + np.flatnonzero(self._table[bank.first :][: bank.count, 0] == 0)
        records = self._staging[bank.layer % 2] + bank.record_bytes * np.arange(len(experts))
        self._table[experts] = records[:, None] + bank.offsets
        return experts.tolist()

    def _stream(self, experts: Sequence[int]) -> Event:
        for expert in experts:
            self._cache.store.upload(expert, int(self._table[expert, 0]), Queue.COPY)
        return self._session.device.record(Queue.COPY)


def _around_experts(buffers: Buffers, program: Program) -> list[tuple[Op, Executable]]:
    """Pieces with their first op. Each expert op is a piece of its own."""
    pieces = program.cut(lambda *pair: any(isinstance(op, ExpertRows) for op in pair))
    return [(piece.ops[0], buffers.compile(piece)) for piece in pieces]


def _by_row(routes: NDArray[np.int32], banks: Sequence[ExpertBank]) -> NDArray[np.int32]:
    """[layer, row, choice] of ids within a layer -> [row, all choices] of experts."""
    firsts = np.array([bank.first for bank in banks], np.int32)
    return (routes + firsts[:, None, None]).swapaxes(0, 1).reshape(routes.shape[1], -1)
