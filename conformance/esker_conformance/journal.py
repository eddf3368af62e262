"""What the running case has found so far, so that even a crash can be blamed on an op."""

from collections.abc import Callable

from esker.checks.results import Accuracy, Outcome, Result, Timing
from esker.device import Device
from esker.tensor import ops


class Journal:
    def __init__(self) -> None:
        self.result = Result(name="")
        self.spent = False
        """A driver call failed, after which a driver may fail every other."""
        self.on_change: Callable[[Result], None] = lambda result: None

    def begin(self, name: str) -> None:
        self.result, self.spent = Result(name=name), False

    def note_op(self, op: ops.Op, device: Device) -> None:
        if str(op) not in self.result.ops:
            self.result.ops[str(op)] = Accuracy(tolerance=device.info.tolerance(op))
            self.on_change(self.result)

    def note_error(self, op: ops.Op, error: float) -> None:
        if accuracy := self.result.ops.get(str(op)):
            accuracy.error = max(accuracy.error or 0.0, error)

    def forget_error(self, op: ops.Op) -> None:
        if accuracy := self.result.ops.get(str(op)):
            accuracy.error = None

    def note_timing(self, timing: Timing) -> None:
        self.result.timing = timing

    def note_skip(self, reason: str) -> None:
        self.result.end(Outcome.UNSUPPORTED, reason.removeprefix("unsupported: "))

    def note_failure(self, error: BaseException) -> None:
        wrong_result = isinstance(error, AssertionError)
        self.spent |= not wrong_result
        reason = str(error).partition("\nassert ")[0]
        if self.result.outcome is not Outcome.FAILED:  # the first is the cause
            kind = "" if wrong_result and reason else f"{type(error).__name__}: "
            self.result.end(Outcome.FAILED, kind + reason)


journal = Journal()
