"""The stages of a model, in order. One device is the case of one stage."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import reduce
from operator import add
from pathlib import Path

from ..device import DeviceStatus
from ..experts import ExpertCounts
from ..host.timeline import TRACK_NAMES, Timeline
from ..host.times import Times
from ..host.trace_file import TraceFile
from ..state.layout import Parts, SavedSequence
from ..tensor import WINDOW_ROWS
from .messages import Batch, Result
from .relay import Passage, Relay, through
from .stage import Stage
from .views import StageView

_PIECES = 4
"""In a chunk, when there are several stages."""
_FAST_ROWS = 1024
"""A shorter piece leaves a card idle."""


class Pipeline:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self._trace: TraceFile | None = None
        self.take(stages)

    def take(self, stages: Sequence[Stage]) -> None:
        """At first, or after `close_stages`."""
        self.stages = stages
        self._piece = self.chunk = shortest = min(stage.plan.chunk for stage in stages)
        self._relay = Relay(stages) if len(stages) > 1 else None
        if self._relay and self.chunk > WINDOW_ROWS:
            longest = max(stage.plan.chunk for stage in stages)
            dear = (stage.plan.chunk for stage in stages if stage.plan.has_dear_chunks)
            # A stage whose own chunk is shorter reads the piece in parts.
            self._piece = max([min(shortest, max(_FAST_ROWS, longest // _PIECES)), *dear])
            self.chunk = max(self._piece, _PIECES * min(self._piece, shortest))
        self._most_uncut_rows = max(min(self._piece, shortest), WINDOW_ROWS)
        self.short_prompt_rows = max(stage.short_prompt_rows() for stage in stages)
        self.windows_at_once = len(stages) if self._relay and self._relay.overlaps_windows else 1
        self._join_trace()

    def step(self, batch: Batch) -> Result:
        if self._relay and batch.rows > self._most_uncut_rows:
            return self._relay.run_in_pieces(batch, self._piece)
        result = None
        for stage in self._at_rest():
            result = through(stage, batch, result)
        assert result
        return result

    def start(self, window: Batch) -> Future[Passage]:
        """Only with several stages. Every other method first waits for what was started."""
        assert self._relay
        return self._relay.start(window)

    def commit(self, accepted: Mapping[int, int]) -> None:
        for stage in self._at_rest():
            stage.commit(accepted)

    def settle(self) -> None:
        for stage in self._at_rest():
            stage.settle()

    def fork(self, source: int, target: int) -> None:
        for stage in self._at_rest():
            stage.fork(source, target)

    def checkpoint(self, sequence: int) -> Parts:
        return {
            n: part for stage in self._at_rest() for n, part in stage.checkpoint(sequence).items()
        }

    def rewind(self, sequence: int, length: int, checkpoint: Parts) -> None:
        for stage in self._at_rest():
            stage.rewind(sequence, length, checkpoint)

    def save(self, sequence: int) -> SavedSequence:
        saved = [stage.save(sequence) for stage in self._at_rest()]
        parts = {name: part for each in saved for name, part in each.parts.items()}
        return SavedSequence(saved[0].length, parts)

    def load(self, sequence: int, saved: SavedSequence) -> None:
        for stage in self._at_rest():
            stage.load(sequence, saved)

    def release(self, sequence: int) -> None:
        for stage in self._at_rest():
            stage.release(sequence)

    def counts(self) -> ExpertCounts:
        return reduce(add, [stage.counts() for stage in self._at_rest()])

    def times(self) -> Times:
        return reduce(add, [stage.times() for stage in self._at_rest()])

    def views(self) -> list[StageView]:
        return [stage.view() for stage in self._at_rest()]

    def statuses(self) -> list[list[DeviceStatus]]:
        return [stage.statuses() for stage in self._at_rest()]

    def sample_routes(self) -> None:
        for stage in self._at_rest():
            stage.sample_routes()

    def trace_to(self, path: Path) -> None:
        self._trace = TraceFile(path, [stage.plan.device for stage in self.stages], TRACK_NAMES)
        self._join_trace()

    def close_stages(self) -> None:
        """It lets go of them too, since their graphs take device memory while they live."""
        stages, self.stages = self.stages, ()
        if self._relay:
            self._relay.close()
        self._relay = None
        for stage in stages:
            stage.close()

    def close(self) -> None:
        self._at_rest()
        if self._trace:
            self._trace.close()
        self.close_stages()

    def _at_rest(self) -> Sequence[Stage]:
        if self._relay:
            self._relay.rest()
        return self.stages

    def _join_trace(self) -> None:
        for index, stage in enumerate(self.stages):
            if self._trace:
                stage.trace_to(Timeline(self._trace, index))
