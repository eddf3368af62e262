"""What became wrong, missing or slower between two reports."""

from collections.abc import Iterator

from .report import Change, Report
from .results import Outcome, Result

SLOWER = 0.2
"""The least slowdown that counts."""


def regressions(old: Report, new: Report) -> list[Change]:
    return [*_changed(old, new), *_vanished(old, new)]


def timings_compare(old: Report, new: Report) -> bool:
    return old.device.get("name") == new.device.get("name")


def _changed(old: Report, new: Report) -> Iterator[Change]:
    earlier = {case.name: case for case in old.cases}
    for case in new.cases:
        before = earlier.get(case.name)
        if case.outcome.is_failure and not (before and _was_known(before.outcome, case.outcome)):
            yield Change(name=case.name, kind="wrong", detail=case.reason)
        elif not before or before.outcome is not Outcome.PASSED:
            continue
        elif case.outcome is Outcome.UNSUPPORTED:
            yield Change(name=case.name, kind="missing", detail=f"unsupported: {case.reason}")
        elif timings_compare(old, new) and (factor := _slowdown(before, case)):
            yield Change(name=case.name, kind="slower", detail=f"{factor:.2f} times as long")


def _was_known(before: Outcome, failure: Outcome) -> bool:
    return before.is_failure and (before is not Outcome.NOT_RUN or failure is before)


def _slowdown(before: Result, now: Result) -> float | None:
    """Noise only adds time, so even the best new run must lose to a typical old one."""
    if not before.timing or not now.timing:
        return None
    allowed = before.timing.median * (1 + max(SLOWER, before.timing.spread))
    return now.timing.best / before.timing.best if now.timing.best > allowed else None


def _vanished(old: Report, new: Report) -> Iterator[Change]:
    """Under a narrower selection, a case that is gone cannot be told from one left out."""
    filters = [(report.selection.only, report.selection.skip) for report in (old, new)]
    if filters[1] in (filters[0], ([], [])):
        names = {case.name for case in new.cases}
        for case in old.cases:
            if case.outcome is Outcome.PASSED and case.name not in names:
                yield Change(name=case.name, kind="missing", detail="there is no such case now")
