"""The binding of the native dispatcher, and the mailbox through which it talks to a card."""

import atexit
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..device import Event, ExpertWorker
from ..device.session import PATIENCE, Session
from ..errors import DeviceError
from ..host.timeline import Timeline, Track
from ..tensor import WINDOW_ROWS, ExpertBank, doorbell
from .cache import ExpertCache
from .costs import MissCosts
from .counts import ExpertCounts
from .native import job_shape, library, pointer

CPU_PATIENCE = 5.0
"""Seconds without any progress after which the CPU pool counts as stalled."""


class Mailbox:
    """Pinned memory, laid out as esker_dispatch.h says."""

    def __init__(self, session: Session, banks: Sequence[ExpertBank]) -> None:
        top_k, hidden = banks[0].top_k, banks[0].hidden
        if any((bank.top_k, bank.hidden) != (top_k, hidden) for bank in banks):
            raise ValueError("the layers of a stage must choose equally many experts")
        self.control = session.pinned(np.int32, doorbell.SIGNAL_BYTES // 4)
        self.signals = session.pinned(np.int32, len(banks), doorbell.SIGNAL_BYTES // 4)
        self.routes = session.pinned(np.int32, len(banks), WINDOW_ROWS, top_k)
        self.inputs = session.pinned(np.float32, WINDOW_ROWS, hidden)
        self.orders = session.pinned(np.int64, WINDOW_ROWS * top_k, 4)
        self.results = session.pinned(np.float32, WINDOW_ROWS * top_k, hidden)

    @property
    def addresses(self) -> dict[str, int]:
        return {f"mailbox.{name}": array.ctypes.data for name, array in vars(self).items()}


class Dispatcher:
    def __init__(
        self,
        session: Session,
        cache: ExpertCache,
        worker: ExpertWorker,
        *,
        pulls_pageable: bool,
        caller_spins: bool,
        follows_cpu: bool,
    ) -> None:
        self._session, self._cache = session, cache  # the native side points into the cache
        self._ffi, self._lib = library()
        store = cache.store
        self.mailbox = Mailbox(session, store.banks)
        self._counts, self._miss_seconds = np.zeros(4, np.int64), np.zeros(3)
        self._marks = np.zeros((len(store.banks), self._ffi.sizeof("esker_marks") // 8))
        self._began = 0.0
        self.host_pairs = np.zeros(WINDOW_ROWS * store.banks[0].top_k, np.int32)
        layers = [
            {
                "job": job_shape(bank),
                "first": bank.first,
                "pool": cache.pool_sizes.index(bank.record_bytes),
                "offsets": bank.offsets,
                "bytes": [part.nbytes // bank.count for part in bank.parts],
            }
            for bank in store.banks
        ]
        self._layers = self._ffi.new("esker_layer[]", layers)
        arrays: dict[str, NDArray[Any]] = {
            "host_table": store.table,
            "records": store.records,
            "table": cache.table,
            "owners": cache.owners,
            "slot_addresses": cache.slot_addresses,
            "victims": cache.victims,
            "victim_ends": cache.victim_ends,
            "host_pairs": self.host_pairs,
            "counts": self._counts,
            "marks": self._marks,
            "miss_seconds": self._miss_seconds,
            **vars(self.mailbox),
            **({"tier_slots": store.tier.slot_of} if store.tier else {}),
        }
        setup = {name: pointer(array) for name, array in arrays.items()} | {
            "layers": self._layers,
            "layer_count": len(layers),
            "pool_count": len(cache.pool_sizes),
            "tier": store.tier.native if store.tier else self._ffi.NULL,
            "pulls_pageable": pulls_pageable,
            "caller_spins": caller_spins,
            "follows_cpu": follows_cpu,
            "worker": self._ffi.cast("esker_expert_fn", worker.function),
            "worker_context": self._ffi.cast("void*", worker.context),
            "cpu_patience": CPU_PATIENCE,
            "card_patience": PATIENCE,
        }
        self._native = self._lib.esker_dispatcher_open(self._ffi.new("esker_setup*", setup))
        if not self._native:
            raise DeviceError("The system refused a thread. Raise the limit on processes.")
        atexit.register(self.abort)

    @property
    def counts(self) -> ExpertCounts:
        return ExpertCounts(*self._counts.tolist())

    def set_costs(self, costs: Sequence[MissCosts]) -> None:
        """One for each bank. Between steps."""
        for layer, cost in zip(self._layers, costs, strict=True):
            layer.pull_seconds, layer.cpu_seconds = cost.pull, cost.cpu
            layer.cpu_extra_row_seconds = cost.cpu_extra_row

    def begin(self, rows: int) -> None:
        """From here to `finish`, nothing may allocate, free, pin or load on the card."""
        self._began = time.perf_counter()
        self._lib.esker_dispatcher_begin(self._native, rows)

    def ring(self, layer: int) -> NDArray[np.int64]:
        """Rings in the card's stead, and returns the orders as rows of `esker_order`."""
        self._check(self._lib.esker_dispatcher_ring(self._native, layer))
        return self.mailbox.orders[: self.mailbox.signals[layer, self._lib.ESKER_ORDERED] - 1]

    def await_rows(self, layer: int) -> NDArray[np.int32]:
        """The rows of `mailbox.results` that the CPU wrote."""
        self._check(self._lib.esker_dispatcher_await_rows(self._native, layer))
        return self.host_pairs[: self.mailbox.signals[layer, self._lib.ESKER_COMPUTED] - 1]

    def finish(self, card_done: Event) -> None:
        """Waits until every layer is served and the event is done."""
        self.await_layers(card_done)
        self.await_card(card_done)

    def await_layers(self, card_done: Event) -> None:
        while not self._lib.esker_dispatcher_finish(self._native, 0.1):
            card_done.done()  # raises if the card has failed, which would never ring
        self._check(self._lib.esker_dispatcher_fault(self._native))

    def await_card(self, card_done: Event) -> None:
        self._session.wait(card_done)
        self._check(self._lib.esker_dispatcher_fault(self._native))

    def charge_misses(self) -> None:
        """After the laps in which all the layers' time counted as the card's."""
        stopwatch = self._session.stopwatch
        waiting, cpu, copies = self._miss_seconds.tolist()
        stopwatch.move(waiting, "card", "waiting")
        stopwatch.move(cpu, "card", "cpu")
        stopwatch.move(copies, "card", "copies")
        if stopwatch.timeline:
            self._add_layers(stopwatch.timeline)

    def abort(self) -> None:
        self.mailbox.control[self._lib.ESKER_ABORT] = 1

    def close(self) -> bool:
        """False if the worker never came back. All that it might still touch is then kept."""
        atexit.unregister(self.abort)
        if self._lib.esker_dispatcher_close(self._native):
            return True
        _stuck.append(self)
        return False

    def _add_layers(self, timeline: Timeline) -> None:
        moments = (self._marks[:, :4] + self._began).tolist()
        for layer, (pulls, cpu_rows) in enumerate(self._marks[:, 4:].astype(int).tolist()):
            rung, ordered, computed, pulled = moments[layer]
            name = f"layer {layer}"
            timeline.add(Track.HAND_OFFS, name, rung, ordered)
            if cpu_rows:
                timeline.add(Track.CPU_EXPERTS, name, ordered, computed, {"routings": cpu_rows})
            if pulls:
                timeline.add(Track.PULLS, name, ordered, pulled, {"experts": pulls})

    def _check(self, fault: Any) -> None:
        if fault.side == self._lib.ESKER_NO_FAULT:
            return
        if fault.side == self._lib.ESKER_READ_FAILED and self._cache.store.tier:
            self._cache.store.tier.check()
        label = self._session.device.info.label
        if fault.side == self._lib.ESKER_CARD_LATE:
            raise DeviceError(
                f"{label} did not reach the experts of layer {fault.layer} in time."
                " Start again with --handoff segments."
            )
        raise DeviceError(
            f"The CPU did not deliver the experts of layer {fault.layer} to {label} in time."
            " Free the processor or the disk, and start again."
        )


_stuck: list[Dispatcher] = []
