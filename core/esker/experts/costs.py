"""What a miss costs on each road: measured once per machine and kind of expert, then stored."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np

from ..device import Device, ExpertWorker, Queue
from ..device.session import Session
from ..device.timings import read_timings, write_timings
from ..tensor import ExpertBank
from .native import job_shape, library, pointer
from .store import ExpertStore

_TRIALS = 24
_MANY_EXPERTS = 4
_MANY_ROWS = 4


@dataclass(frozen=True)
class MissCosts:
    """Seconds for one more expert."""

    pull: float
    cpu: float
    cpu_extra_row: float = 0.0


NEVER_PULL = MissCosts(pull=math.inf, cpu=0.0)


def kind_of(store: ExpertStore, bank: ExpertBank) -> str:
    """Banks of one shape cost alike, if both are pinned or neither is."""
    return f"{job_shape(bank)}, {store.is_pinned(bank)}"


def stored_costs(
    session: Session, cpu: Device, threads: int, store: ExpertStore, bank: ExpertBank, slot: int
) -> MissCosts:
    """`slot` is the address of an empty slot for this bank's experts."""
    devices = [(each.name, each.driver, each.card) for each in (session.device.info, cpu.info)]
    key = f"[{devices}, {threads}, {kind_of(store, bank)}]"
    match read_timings(key):
        case {"pull": float(pull), "cpu": float(first), "cpu_extra_row": float(extra)}:
            return MissCosts(pull, first, extra)
    worker = cpu.expert_worker()
    assert worker
    store.hold(experts := bank.first + np.arange(bank.count))
    costs = _measure(session, worker, store, bank, slot)
    store.release(experts)
    write_timings(key, asdict(costs))
    return costs


def _measure(
    session: Session, worker: ExpertWorker, store: ExpertStore, bank: ExpertBank, slot: int
) -> MissCosts:
    ffi, _ = library()
    compute = ffi.cast("esker_expert_fn", worker.function)
    alike = [bank] if store.tier else [b for b in store.banks if job_shape(b) == job_shape(bank)]
    rng = np.random.default_rng(0)  # fresh experts each time: a miss is not in the CPU's caches
    at_once = min(_MANY_EXPERTS, bank.top_k)
    x = rng.standard_normal((_MANY_ROWS, bank.hidden), np.float32)
    out = np.zeros((_MANY_ROWS, bank.top_k, bank.hidden), np.float32)
    ids, progress = np.full((_MANY_ROWS, bank.top_k), -1, np.int32), np.zeros(1, np.int32)

    def typical_seconds(prepare: Callable[[], Callable[[], None]]) -> float:
        seconds = []
        for _ in range(_TRIALS):
            work = prepare()
            started = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - started)
        return sorted(seconds)[_TRIALS // 4]  # other work on the machine only ever adds time

    def on_cpu(experts: int, rows: int) -> Callable[[], None]:
        ids[:] = -1
        ids[:, :experts] = rng.choice(bank.count, experts, replace=False)
        table = store.table[alike[rng.integers(len(alike))].first :]
        arrays = {"x": x, "ids": ids, "table": table, "out": out, "progress": progress}
        fields = {name: pointer(array) for name, array in arrays.items()}
        job = ffi.new("esker_expert_job*", job_shape(bank) | fields | {"rows": rows})
        return lambda: compute(ffi.cast("void*", worker.context), job)

    def pull_layer() -> None:
        for expert in range(bank.first, bank.first + bank.count):
            store.upload(expert, slot, Queue.MAIN)
        session.finish()

    lone = typical_seconds(lambda: on_cpu(1, 1))
    several = typical_seconds(lambda: on_cpu(at_once, 1))
    with_rows = typical_seconds(lambda: on_cpu(at_once, _MANY_ROWS))
    further = max((several - lone) / max(1, at_once - 1), several / (at_once + 1))
    pull = typical_seconds(lambda: pull_layer) / bank.count
    return MissCosts(pull, further, max(0.0, with_rows - several) / at_once / (_MANY_ROWS - 1))
