"""Runs rows through a stage's Programs: a window at once, and a prompt's chunk in parts."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count, pairwise, takewhile

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..experts import ExpertCounts
from ..placement.plan import PromptPlan
from ..tensor import WINDOW_ROWS, Program
from . import inputs
from .buffers import Buffers
from .messages import Batch, Draw, Result
from .passes import Pass
from .residency import Experts

Values = Mapping[str, ArrayLike]
"""The inputs that have a row for each row of a batch."""

_FEW_OUTPUTS = 4


class _Reader:
    body: Pass

    def __init__(self, buffers: Buffers) -> None:
        self._buffers, self._session = buffers, buffers.session
        self._sampled = self._session.pinned(np.int32, WINDOW_ROWS)
        self._route_names = list(takewhile(buffers.gives, map("routes.{}".format, count())))

    def bucket(self, rows: int) -> int:
        buckets = self._session.device.info.row_buckets
        return buckets[bisect_left(buckets, rows)]

    def _routes(self, rows: int) -> list[NDArray[np.int32]]:
        return [self._buffers.read(name, rows) for name in self._route_names]

    def _result(self, draws: int, keep_logits: bool) -> Result:
        logits = self._buffers.read("logits", draws) if keep_logits and draws else None
        return Result(self._sampled[:draws].tolist(), logits)


def _commit_of(window: Program) -> Program:
    """Their inputs are kept, so any order will do. In this one, many can run at once."""
    recurrent = (op for op in window.ops if op.recurrent)
    return replace(window, ops=tuple(sorted(recurrent, key=lambda op: type(op).__name__)))


class WindowReader(_Reader):
    def __init__(self, buffers: Buffers, experts: Experts) -> None:
        super().__init__(buffers)
        self.body = experts.window_pass(buffers)
        self._is_last = buffers.gives("sampled")
        self._swaps = (
            self._session.pinned(np.int32, WINDOW_ROWS) if buffers.gives("swaps") else None
        )
        self._swapped = ExpertCounts()
        self._hidden = None
        if buffers.gives("hidden"):  # pinned, so it costs no wait of its own
            outputs = (half.program.outputs for half in buffers.halves)
            width = next(each["hidden"].width for each in outputs if "hidden" in each)
            self._hidden = self._session.pinned(np.float32, WINDOW_ROWS, width)
        again = ((half, _commit_of(half.program)) for half in buffers.halves)
        self._commits = [half.compile(program) for half, program in again if program.ops]

    @property
    def counts(self) -> ExpertCounts:
        return self.body.counts if self._swaps is None else self.body.counts + self._swapped

    def read(self, batch: Batch, values: Values) -> Result:
        """`values` are padded to the batch's bucket."""
        buffers = self._buffers
        wanted = inputs.wanted_rows(batch.spans) if self._is_last else []
        outputs = self._outputs(len(wanted), batch.rows) if wanted else 0
        buffers.feed({**values, **inputs.output_inputs(wanted, outputs)})
        self.body.start(batch.rows, self.bucket(batch.rows), outputs)
        if wanted:
            buffers.fetch("sampled", self._sampled)
        if self._swaps is not None:
            buffers.fetch("swaps", self._swaps)
        kept = None
        if (batch.keep_hidden or not self._is_last) and self._hidden is not None:
            buffers.fetch("hidden", kept := self._hidden[: batch.rows])
        self.body.finish(self._session.device.record())
        if self._swaps is not None:
            self._swapped += ExpertCounts(swapped=int(self._swaps[: batch.rows].sum()))
        routes = self._routes(batch.rows)
        hidden = None if kept is None else kept.copy()
        if not self._is_last:
            return Result(hidden=hidden, routes=routes)
        result = self._result(len(wanted), batch.keep_logits)
        return (
            replace(result, hidden=hidden, routes=routes) if routes or batch.keep_hidden else result
        )

    def _outputs(self, wanted: int, rows: int) -> int:
        """A device that pads has a graph for each pair of counts, and can keep only a few."""
        pads = len(self._session.device.info.row_buckets) < WINDOW_ROWS
        return self.bucket(max(wanted, min(rows, _FEW_OUTPUTS) * pads))

    def commit(self, values: Values, rows: int) -> None:
        """Runs the recurrent ops again, on what the last window left them."""
        self._buffers.feed(values)
        self._session.stopwatch.lap("python")
        for executable in self._commits:
            executable.launch(rows, 0)
        self._session.finish()
        self._session.stopwatch.lap(self._session.part)


class PromptReader(_Reader):
    def __init__(self, buffers: Buffers, experts: Experts, prompt: PromptPlan) -> None:
        super().__init__(buffers)
        body, *head = buffers.program.cut(lambda _, op: op.per_output)
        self.body = experts.prompt_pass(buffers, body, prompt)
        head_ops = tuple(op for piece in head for op in piece.ops)
        self._head = buffers.compile(replace(body, ops=head_ops)) if head else None

    def read(self, batch: Batch, values: Values) -> Result:
        """What does not fit at once is cut at multiples of what does."""
        span, most = batch.spans[0], self._buffers.program.rows
        inner = range(most - span.start % most, batch.rows, most) if batch.rows > most else ()
        wanted = inputs.wanted_rows(batch.spans)
        results: list[Result] = []
        routes_by_part = []
        for start, end in pairwise([0, *inner, batch.rows]):
            part = {name: np.asarray(rows)[start:end] for name, rows in values.items()}
            draws = [(row - start, draw) for row, draw in wanted if start <= row < end]
            results += self._read_part(part, end - start, draws, batch.keep_logits)
            routes_by_part.append(self._routes(end - start))
        routes = [np.concatenate(layer) for layer in zip(*routes_by_part, strict=True)]
        if not self._head:
            hidden = [result.hidden for result in results if result.hidden is not None]
            return Result(hidden=np.concatenate(hidden), routes=routes)
        kept = min(batch.keep_hidden, end - start)
        last = self._buffers.read("hidden", kept, first=end - start - kept) if kept else None
        return replace(Result.join(results), hidden=last, routes=routes)

    def _read_part(
        self, values: Values, rows: int, wanted: Sequence[tuple[int, Draw]], keep_logits: bool
    ) -> list[Result]:
        buffers = self._buffers
        buffers.feed(values)
        self.body.start(rows, rows, 0)
        self.body.finish(self._session.device.record())
        if not self._head:
            return [Result(hidden=buffers.read("hidden", rows))]
        results = []
        for at in range(0, len(wanted), WINDOW_ROWS):
            group = wanted[at : at + WINDOW_ROWS]
            outputs = self.bucket(len(group))
            buffers.feed(inputs.output_inputs(group, outputs))
            self._session.stopwatch.lap("python")
            self._head.launch(rows, outputs)
            buffers.fetch("sampled", self._sampled)
            self._session.finish()
            self._session.stopwatch.lap(self._session.part)
            results.append(self._result(len(group), keep_logits))
        return results
