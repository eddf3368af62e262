"""A stage in another process, and the messages that reach it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..errors import DeviceError
from ..experts import ExpertCounts
from ..host.times import Times
from ..placement.plan import StagePlan
from ..tensor import WINDOW_ROWS
from .messages import Batch, Result
from .stage import Stage

Answer = tuple[Any, ExpertCounts, Times]


def answer(stage: Stage, method: str, *arguments: Any) -> Answer:
    """The figures come along, which saves four round trips in every step."""
    return getattr(stage, method)(*arguments), stage.counts(), stage.times()


class RemoteStage:
    """It stands in for a Stage, whose other methods it passes on as they are."""

    def __init__(self, plan: StagePlan, ask: Callable[..., Answer]) -> None:
        self.plan, self._ask = plan, ask
        self._counts, self._times = ExpertCounts(), Times()
        self._has_borrowed = self._has_failed = False

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def counts(self) -> ExpertCounts:
        return self._counts

    def times(self) -> Times:
        return self._times

    def uses_cpu(self, rows: int) -> bool:
        return False

    def step(self, batch: Batch) -> Result:
        self._has_borrowed |= batch.rows > WINDOW_ROWS
        result: Result = self._call("step", batch)
        return result

    def settle(self) -> None:
        if self._has_borrowed:
            self._has_borrowed = False
            self._call("settle")

    def release(self, sequence: int) -> None:
        if not self._has_failed:
            self._call("release", sequence)

    def close(self) -> None:
        """Its node closes it."""

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            result, self._counts, self._times = self._ask(method, *arguments)
        except DeviceError:
            self._has_failed = True
            raise
        return result
