"""Gives each stage a thread, so that all work at once on a span's pieces or on several windows."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..experts import ExpertCounts
from ..host.times import Times
from ..placement.plan import Handoff, StagePlan
from ..tensor import WINDOW_ROWS
from .messages import Batch, Result
from .stage import Stage


def through(stage: Stage, batch: Batch, before: Result | None) -> Result:
    return _run_parts(stage, _own_parts(stage, batch, before), before)


def _own_parts(stage: Stage, batch: Batch, before: Result | None) -> list[Batch]:
    """What the stage takes at each step, with the hidden rows of the stage before."""
    if before is not None:
        batch = replace(batch, hidden=before.hidden)
    fits = batch.rows <= WINDOW_ROWS or batch.rows <= stage.plan.chunk
    return [batch] if fits else _cut(batch, stage.plan.chunk)


def _run_parts(stage: Stage, parts: Sequence[Batch], before: Result | None) -> Result:
    """Routes add up from stage to stage."""
    if len(parts) == 1:
        result = stage.step(parts[0])
    else:
        result = _joined(parts, [stage.step(part) for part in parts])
    if before is None or not before.routes:
        return result
    return replace(result, routes=[*before.routes, *result.routes])


def _cut(batch: Batch, rows: int) -> list[Batch]:
    """At the positions that are multiples of `rows`."""
    [span] = batch.spans
    cuts = range(span.start + rows - span.start % rows, span.end, rows)

    def part(start: int, end: int) -> Batch:
        own = slice(start - span.start, end - span.start)
        hidden = None if batch.hidden is None else batch.hidden[own]
        return replace(batch, spans=(span.part(start, end),), hidden=hidden)

    return [part(*edges) for edges in pairwise([span.start, *cuts, span.end])]


def _joined(parts: Sequence[Batch], results: Sequence[Result]) -> Result:
    routes = [np.concatenate(layer) for layer in zip(*(r.routes for r in results), strict=True)]
    kept: list[NDArray[np.float32]] = []
    for part, result in zip(parts, results, strict=True):
        if result.hidden is not None:  # only rows that reach back to those before join them
            kept = [*kept, result.hidden] if len(result.hidden) == part.rows else [result.hidden]
    hidden = np.concatenate(kept) if kept else None
    return replace(Result.join(results), hidden=hidden, routes=routes)


@dataclass(frozen=True)
class Passage:
    """A batch's way through the stages so far."""

    result: Result | None = None
    counts: ExpertCounts = field(default_factory=ExpertCounts)
    times: Times = field(default_factory=Times)
    ended: float = field(default_factory=time.perf_counter)


def _waits_on_a_shared_card(plans: Sequence[StagePlan]) -> bool:
    """Another stage's call to the driver could deadlock against a graph that waits for the host."""
    devices = [plan.device for plan in plans]
    return any(p.handoff is Handoff.DOORBELLS and devices.count(p.device) > 1 for p in plans)


class Relay:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = stages
        self._threads = [ThreadPoolExecutor(1, f"stage {n}") for n in range(len(stages))]
        self._last: Future[Passage] | None = None
        # Hand-offs share the pool by themselves, but would time out behind a stage's own ops.
        has_own_ops = any(stage.uses_cpu(WINDOW_ROWS + 1) for stage in stages)
        self._take_turns = _waits_on_a_shared_card([stage.plan for stage in stages])
        self._turn = threading.Lock() if has_own_ops or self._take_turns else nullcontext()
        all_need_cpu = has_own_ops and all(stage.uses_cpu(1) for stage in stages)
        self.overlaps_windows = not (self._take_turns or all_need_cpu)

    def start(self, batch: Batch) -> Future[Passage]:
        """It follows the batches that were started before."""
        step = Future[Passage]()
        step.set_result(Passage())
        for stage, thread in zip(self._stages, self._threads, strict=True):
            self._last = step = thread.submit(self._step, stage, batch, step)
        return step

    def rest(self) -> None:
        """Waits until no stage works. Each step's own waits are bounded."""
        if self._last:
            wait([self._last])

    def run_in_pieces(self, batch: Batch, piece: int) -> Result:
        pieces = _cut(batch, piece)
        passages = [self.start(each) for each in pieces]
        self.rest()
        results = [result for passage in passages if (result := passage.result().result)]
        whole = _joined(pieces, results)
        hidden = None if whole.hidden is None else whole.hidden[-batch.keep_hidden :]
        return replace(whole, hidden=hidden)

    def close(self) -> None:
        self.rest()
        for thread in self._threads:
            thread.shutdown(wait=False)

    def _step(self, stage: Stage, batch: Batch, earlier: Future[Passage]) -> Passage:
        before = earlier.result()
        parts = _own_parts(stage, batch, before.result)
        needs_turn = self._take_turns or any(stage.uses_cpu(part.rows) for part in parts)
        with self._turn if needs_turn else nullcontext():
            started, counts, times = time.perf_counter(), stage.counts(), stage.times()
            result = _run_parts(stage, parts, before.result)
        own = (stage.times() - times).within(time.perf_counter() - started)
        queued = Times(waiting=started - before.ended)
        return Passage(result, before.counts + stage.counts() - counts, before.times + queued + own)
