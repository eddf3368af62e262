"""The ways to run a Program once, by how it gets at experts that the device lacks.

A pass queues the work in `start`. The caller queues its own copies, records an event and hands it
to `finish`, which returns when all is done.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..device import Event, Executable, Queue
from ..device.session import Session
from ..experts import ExpertCounts
from ..experts.cache import ExpertCache
from ..experts.dispatcher import Dispatcher
from ..placement.cutting import OnHost, cut_around
from ..tensor import ExpertBank, Program
from ..tensor.doorbell import DoorbellOp, Receive, Ring, with_doorbells
from ..tensor.ops import ExpertRows
from .buffers import Buffers
from .helper import HelperCard


class Pass(Protocol):
    counts: ExpertCounts

    def start(self, live: int, rows: int, outputs: int) -> None:
        """`rows` and `outputs` include the padding, and `live` does not."""

    def finish(self, done: Event) -> None: ...


class ResidentPass:
    """Every expert is on the device."""

    def __init__(self, session: Session, buffers: Buffers, program: Program) -> None:
        self._session = session
        self._executable = self._compile(buffers, program)
        self._routings = sum(bank.top_k for bank in program.banks)
        self._road = "cpu" if session.device.info.is_host else "hit"
        self.counts = ExpertCounts()

    def start(self, live: int, rows: int, outputs: int) -> None:
        self._session.stopwatch.lap("python")
        self._executable.launch(rows, outputs)
        self.counts += ExpertCounts(**{self._road: live * self._routings})

    def finish(self, done: Event) -> None:
        self._session.wait(done)
        self._session.stopwatch.lap(self._session.part)

    def _compile(self, buffers: Buffers, program: Program) -> Executable:
        return buffers.compile(program)


class ResidentPromptPass(ResidentPass):
    """A layer at a time, one ahead of the device, so that no wait is for a whole slow chunk."""

    def _compile(self, buffers: Buffers, program: Program) -> Executable:
        layers = program.cut(lambda _, op: isinstance(op, ExpertRows))
        return _Paced(self._session, [buffers.compile(layer) for layer in layers])


@dataclass(frozen=True)
class _Paced:
    session: Session
    pieces: Sequence[Executable]

    def launch(self, rows: int, outputs: int) -> None:
        for piece in self.pieces:
            earlier = self.session.device.record()
            piece.launch(rows, outputs)
            self.session.wait(earlier)


class _DispatchedPass:
    def __init__(self, session: Session, cache: ExpertCache, dispatcher: Dispatcher) -> None:
        self._session, self._cache, self._dispatcher = session, cache, dispatcher
        self._last_routes: NDArray[np.int32] | None = None
        self._live = self._last_pulled = 0
        self.counts = ExpertCounts()

    def _begin(self, live: int) -> None:
        self._live = live
        self._cache.begin_step()
        self._dispatcher.begin(live)
        self._session.stopwatch.lap("python")

    def finish(self, done: Event) -> None:
        stopwatch = self._session.stopwatch
        if self._last_routes is not None:  # the policy works while the device does
            stopwatch.lap("card")
            self._cache.policy.observe(_by_row(self._last_routes, self._cache.store.firsts))
            self._cache.rank(self._last_pulled)
            stopwatch.lap("python" if done.done() else "card")
        self._dispatcher.await_layers(done)
        self._cache.offer_victims()
        self._last_routes = self._dispatcher.mailbox.routes[:, : self._live].copy()
        before, self.counts = self.counts, self._dispatcher.counts
        self._last_pulled = self.counts.copied - before.copied
        stopwatch.lap("card")
        self._dispatcher.charge_misses()
        self._dispatcher.await_card(done)  # last, since the card still had the logits to compute
        stopwatch.lap("card")


class DoorbellPass(_DispatchedPass):
    """One launch, whose kernels talk to the dispatcher."""

    def __init__(self, buffers: Buffers, cache: ExpertCache, dispatcher: Dispatcher) -> None:
        super().__init__(buffers.session, cache, dispatcher)
        program = buffers.program
        last = max(at for at, op in enumerate(program.ops) if isinstance(op, DoorbellOp))
        stops = (at for at, op in enumerate(program.ops) if at > last and isinstance(op, OnHost))
        stop = next(stops, len(program.ops))
        self._executable = buffers.compile(replace(program, ops=program.ops[:stop]))
        rest = replace(program, ops=program.ops[stop:])
        self._rest = buffers.compile(rest) if rest.ops else None

    def start(self, live: int, rows: int, outputs: int) -> None:
        self._begin(live)
        self._executable.launch(rows, outputs)
        if self._rest:  # it needs the CPU pool, which may have stalled on an expert
            self._dispatcher.finish(self._session.device.record())
            self._rest.launch(rows, outputs)


class SegmentedPass(_DispatchedPass):
    """Cut where kernels would ring or wait, with the host carrying the mail."""

    def __init__(
        self, session: Session, buffers: Buffers, cache: ExpertCache, dispatcher: Dispatcher
    ) -> None:
        super().__init__(session, cache, dispatcher)
        self._bindings = buffers.bindings
        marked = with_doorbells(buffers.program, keep_order=True)  # on which the buffers rely
        pieces = cut_around(marked, DoorbellOp, OnHost)
        self._steps: list[Ring | Receive | Executable] = []
        for piece in _receiving_before_host_runs(pieces):
            op = piece.ops[0]
            self._steps.append(op if isinstance(op, Ring | Receive) else buffers.compile(piece))

    def start(self, live: int, rows: int, outputs: int) -> None:
        self._begin(live)
        for step in self._steps:
            if isinstance(step, Ring):
                self._pull(step, live)
            elif isinstance(step, Receive):
                self._receive(step)
            else:
                step.launch(rows, outputs)

    def _pull(self, op: Ring, live: int) -> None:
        device, mailbox, bank = self._session.device, self._dispatcher.mailbox, op.bank
        device.download(mailbox.routes[bank.layer, :live], self._bindings[op.ids])
        device.download(mailbox.inputs[:live], self._bindings[op.x])
        self._session.finish()
        for _, slot_address, expert, _ in self._ring(bank, live).tolist():
            self._cache.store.upload(expert, slot_address, Queue.MAIN)
        device.upload(self._bindings[bank.table], self._cache.table[bank.first :][: bank.count])

    def _ring(self, bank: ExpertBank, live: int) -> NDArray[np.int64]:
        return self._dispatcher.ring(bank.layer)

    def _receive(self, op: Receive) -> None:
        self._put_rows(op, self._dispatcher.await_rows(op.bank.layer).tolist())

    def _put_rows(self, op: Receive, pairs: list[int]) -> None:
        results = self._dispatcher.mailbox.results
        for pair in pairs:
            address = self._bindings[op.out] + pair * results.strides[0]
            self._session.device.upload(address, results[pair])


class HelpedPass(SegmentedPass):
    """A helper card takes the misses that it holds, which the dispatcher then never sees."""

    def __init__(
        self,
        session: Session,
        buffers: Buffers,
        cache: ExpertCache,
        dispatcher: Dispatcher,
        helper: HelperCard,
    ) -> None:
        super().__init__(session, buffers, cache, dispatcher)
        self._helper = helper

    def start(self, live: int, rows: int, outputs: int) -> None:
        self._helper.begin_step()
        super().start(live, rows, outputs)

    def finish(self, done: Event) -> None:
        super().finish(done)
        self._helper.rank()
        self.counts += ExpertCounts(hit=self._helper.routings)

    def _ring(self, bank: ExpertBank, live: int) -> NDArray[np.int64]:
        mailbox = self._dispatcher.mailbox
        ids = (posted := mailbox.routes[bank.layer, :live]).copy()
        posted[:] = self._helper.start(bank, ids, mailbox.inputs[:live])
        orders = super()._ring(bank, live)
        posted[:] = ids  # for the policy
        return orders

    def _receive(self, op: Receive) -> None:
        pairs = self._helper.await_rows()
        self._dispatcher.mailbox.results[pairs] = self._helper.results[pairs]
        self._put_rows(op, pairs.tolist())
        super()._receive(op)


def _receiving_before_host_runs(pieces: Sequence[Program]) -> list[Program]:
    """The CPU pool does one thing at a time."""
    ordered: list[Program] = []
    earliest_host_run = None
    for piece in pieces:
        op = piece.ops[0]
        if isinstance(op, Ring):
            earliest_host_run = None
        elif isinstance(op, OnHost) and earliest_host_run is None:
            earliest_host_run = len(ordered)
        at = earliest_host_run if isinstance(op, Receive) else None
        ordered.insert(len(ordered) if at is None else at, piece)
    return ordered


def _by_row(routes: NDArray[np.int32], firsts: NDArray[np.int32]) -> NDArray[np.int32]:
    """[layer, row, choice] of ids within a layer -> [row, all choices] of experts."""
    return (routes + firsts[:, None, None]).swapaxes(0, 1).reshape(routes.shape[1], -1)
