"""Passes a long span through several stages in pieces, so that all work at once."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise

import numpy as np

from .messages import Batch, Result
from .stage import Stage


def through(stage: Stage, batch: Batch, before: Result | None) -> Result:
    """Routes add up from stage to stage."""
    if before is None:
        return stage.step(batch)
    result = stage.step(replace(batch, hidden=before.hidden))
    return replace(result, routes=[*before.routes, *result.routes]) if before.routes else result


class Relay:
    """Each stage has a thread. They share one CPU pool, and take turns at it."""

    def __init__(self, stages: Sequence[Stage], piece: int) -> None:
        self._stages, self._piece = stages, piece
        self._threads = [ThreadPoolExecutor(1, f"stage {n}") for n in range(len(stages))]
        self._cpu = threading.Lock()

    def run(self, batch: Batch) -> Result:
        [span], piece = batch.spans, self._piece
        cuts = range(span.start + piece - span.start % piece, span.end, piece)
        steps: list[Future[Result]] = []
        for start, end in pairwise([span.start, *cuts, span.end]):
            part, before = replace(batch, spans=(span.part(start, end),)), None
            for stage, thread in zip(self._stages, self._threads, strict=True):
                steps.append(before := thread.submit(self._step, stage, part, before))
        wait(steps)  # each step's own waits are bounded
        results = [step.result() for step in steps][len(self._stages) - 1 :: len(self._stages)]
        routes = [np.concatenate(layer) for layer in zip(*(r.routes for r in results), strict=True)]
        return replace(Result.join(results), routes=routes)

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown(wait=False)

    def _step(self, stage: Stage, batch: Batch, before: Future[Result] | None) -> Result:
        given = before.result() if before else None
        with self._cpu if stage.uses_cpu(batch.rows) else nullcontext():
            return through(stage, batch, given)
