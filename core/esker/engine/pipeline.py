"""The stages of a model, in order. One device is the case of one stage."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path

from ..experts import ExpertCounts
from ..host.timeline import Timeline
from ..host.times import Times
from ..state.layout import Parts, SavedSequence
from .messages import Batch, Result
from .stage import Stage


class Pipeline:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self.chunk = min(stage.chunk() for stage in stages)
        self.short_prompt_rows = max(stage.short_prompt_rows() for stage in stages)
        self._timeline: Timeline | None = None

    def step(self, batch: Batch) -> Result:
        earlier: list[Result] = []
        for stage in self.stages[:-1]:
            earlier.append(stage.step(batch))
            batch = replace(batch, hidden=earlier[-1].hidden)
        result = self.stages[-1].step(batch)
        routes = [layer for each in earlier for layer in each.routes]
        return replace(result, routes=[*routes, *result.routes]) if routes else result

    def commit(self, accepted: Mapping[int, int]) -> None:
        for stage in self.stages:
            stage.commit(accepted)

    def settle(self) -> None:
        for stage in self.stages:
            stage.settle()

    def fork(self, source: int, target: int) -> None:
        for stage in self.stages:
            stage.fork(source, target)

    def checkpoint(self, sequence: int) -> Parts:
        return {n: part for stage in self.stages for n, part in stage.checkpoint(sequence).items()}

    def rewind(self, sequence: int, length: int, checkpoint: Parts) -> None:
        for stage in self.stages:
            stage.rewind(sequence, length, checkpoint)

    def save(self, sequence: int) -> SavedSequence:
        saved = [stage.save(sequence) for stage in self.stages]
        parts = {name: part for each in saved for name, part in each.parts.items()}
        return SavedSequence(saved[0].length, parts)

    def load(self, sequence: int, saved: SavedSequence) -> None:
        for stage in self.stages:
            stage.load(sequence, saved)

    def release(self, sequence: int) -> None:
        for stage in self.stages:
            stage.release(sequence)

    def counts(self) -> ExpertCounts:
        return reduce(add, [stage.counts() for stage in self.stages])

    def times(self) -> Times:
        return reduce(add, [stage.times() for stage in self.stages])

    def trace_to(self, path: Path) -> None:
        self._timeline = Timeline(path)
        for stage in self.stages:
            stage.trace_to(self._timeline)

    def close(self) -> None:
        if self._timeline:
            self._timeline.close()
        for stage in self.stages:
            stage.close()
