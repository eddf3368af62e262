"""The pass of a prompt on a device that lacks some experts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

import numpy as np
from numpy.typing import NDArray

from ..device import Event, Queue
from ..device.session import Session
from ..experts import ExpertCounts
from ..experts.cache import ExpertCache
from ..placement.cutting import cut_around
from ..tensor import EXPERTS, ExpertBank, Program
from ..tensor.ops import ExpertRows
from .buffers import Buffers
from .prompt_routes import PromptRoutes


@dataclass(frozen=True)
class _Wave:
    """Absent experts that one staging buffer holds. The expert op runs once for each wave."""

    bank: ExpertBank
    index: int
    """Within its layer. The first also has the experts of the cache."""
    experts: NDArray[np.intp]
    address: int


@dataclass(frozen=True)
class _Either:
    one: Event
    other: Event

    def done(self) -> bool:
        return self.one.done() or self.other.done()


class StreamedPass:
    """A prompt uses nearly every expert, so absent ones arrive while those before them compute."""

    def __init__(
        self,
        session: Session,
        buffers: Buffers,
        program: Program,
        cache: ExpertCache,
        staging: int,
        staging_bytes: int,
    ) -> None:
        """Two buffers of `staging_bytes` lie at `staging`."""
        self._session, self._bindings, self._cache = session, buffers.bindings, cache
        self._staging, self._staging_bytes = staging, staging_bytes
        self._banks = banks = cache.store.banks
        pieces = cut_around(program, ExpertRows)
        self._pieces = [(piece.ops[0], buffers.compile(piece)) for piece in pieces]
        most_waves = max(-(-bank.count // self._wave_size(bank)) for bank in banks)
        self._tables = session.pinned(np.uint64, most_waves, *cache.table.shape)
        self._landing = session.pinned(np.int32, len(banks), program.rows, banks[0].top_k)
        self._routes: PromptRoutes | None = None
        self.counts = ExpertCounts()

    def start(self, live: int, rows: int, outputs: int) -> None:
        device, stopwatch = self._session.device, self._session.stopwatch
        waves = self._plan_waves()
        self._routes = routes = PromptRoutes(device, self._cache, self._landing[:, :live])
        stopwatch.lap("python")
        device.upload(self._bindings[EXPERTS], self._tables[0])
        copies = self._copies(waves)
        arrived = list(islice(copies, 2))
        stopwatch.lap("copies")
        at = 0
        for op, executable in self._pieces:
            if not isinstance(op, ExpertRows):
                executable.launch(rows, outputs)
                continue
            bank = op.bank
            routes.gather_arrived()
            while at < len(waves) and waves[at].bank is bank:
                if index := waves[at].index:
                    table = self._tables[index, bank.first : bank.first + bank.count]
                    device.upload(self._bindings[bank.table], table)
                self._await(arrived[at])  # so that no wait has more than a layer before it
                self._cache.store.release(waves[at].experts)
                executable.launch(rows, outputs)
                if at + 2 < len(waves):
                    device.after(computed := device.record(), Queue.COPY)
                    stopwatch.lap("card")
                    arrived.append(next(copies))
                    stopwatch.lap("copies" if computed.done() else "card")
                at += 1
            routes.fetch(bank, self._bindings[op.ids])

    def finish(self, done: Event) -> None:
        self._session.wait(done)
        self._session.stopwatch.lap("card")
        routes, self._routes = self._routes, None
        assert routes
        experts = routes.experts()
        self.counts += ExpertCounts(hit=routes.hits, copied=experts.size - routes.hits)
        self._cache.policy.observe(experts)

    def _await(self, arrived: Event) -> None:
        """The wait counts as the card's while that still has work."""
        session = self._session
        session.wait(_Either(arrived, session.device.record()))
        session.stopwatch.lap("card")
        session.wait(arrived)
        session.stopwatch.lap("copies")

    def _wave_size(self, bank: ExpertBank) -> int:
        return self._staging_bytes // bank.record_bytes

    def _plan_waves(self) -> Sequence[_Wave]:
        """Also fills the tables, in which each expert is present for one wave."""
        self._tables[1:] = 0
        self._tables[0] = self._cache.lend_table()
        waves: list[_Wave] = []
        for bank in self._banks:
            places = self._tables[0, bank.first : bank.first + bank.count, 0]
            absent = bank.first + np.flatnonzero(places == 0)
            size = self._wave_size(bank)
            for index, experts in enumerate(np.split(absent, range(size, len(absent), size))):
                staging = self._staging + len(waves) % 2 * self._staging_bytes
                records = staging + bank.record_bytes * np.arange(len(experts))
                self._tables[index, experts] = records[:, None] + bank.offsets
                waves.append(_Wave(bank, index, experts, staging))
        return waves

    def _copies(self, waves: Sequence[_Wave]) -> Iterator[Event]:
        """Queues a wave's whenever it is asked. The disk is by then reading the next."""
        store = self._cache.store
        store.read_ahead(waves[0].experts)
        for wave, following in zip_longest(waves, waves[1:]):
            store.hold(wave.experts)
            if following:
                store.read_ahead(following.experts)
            store.upload_packed(wave.experts, wave.address, Queue.COPY)
            yield self._session.device.record(Queue.COPY)
