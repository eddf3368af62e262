"""A run of the whole suite, with its report kept on disk as it goes."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import EskerError
from .child import Planned
from .compare import regressions
from .report import Report, write_text
from .results import Result
from .supervisor import Supervisor
from .tables import as_markdown

_SAVE_SECONDS = 1.0
_SECOND_CHANCES = 2
"""How often a kernel that seems slower is timed again, in case the machine was busy."""


def save(report: Report, path: Path) -> None:
    write_text(path, report.to_json())
    write_text(path.with_suffix(".md"), as_markdown(report))


def run_suite(
    supervisor: Supervisor,
    report: Report,
    path: Path,
    jobs: int,
    old: Report | None,
    show: Callable[[Result, int, int], None],
) -> None:
    """Fills the report. `show` gets each result, and how many cases are done of how many."""
    greeting = supervisor.start()
    cases, report.device = greeting.cases, greeting.device
    if old and not {case.name for case in old.cases} & {case.name for case in cases}:
        raise EskerError(
            "The old report has none of these cases. Give the same --backend, --option and --model."
        )
    save(report, path)
    saved_at, saved = time.monotonic(), (0, report.running)
    results = supervisor.run(cases, jobs)
    try:
        for result in results:
            if result:
                report.cases.append(result)
                show(result, len(report.cases), len(cases))
            report.running = sorted(supervisor.running.copy())
            now = len(report.cases), report.running
            if now != saved and time.monotonic() - saved_at > _SAVE_SECONDS:
                save(report, path)
                saved_at, saved = time.monotonic(), now
        order = {case.name: at for at, case in enumerate(cases)}
        report.cases.sort(key=lambda result: order[result.name])
        if old:
            _compare(supervisor, cases, old, report)
        report.complete, report.running = True, []
    finally:
        results.close()
        save(report, path)


def _compare(supervisor: Supervisor, cases: Sequence[Planned], old: Report, new: Report) -> None:
    """`new.cases` is in the order of `cases`."""
    places = {case.name: at for at, case in enumerate(cases)}
    for _ in range(_SECOND_CHANCES):
        slower = [cases[places[c.name]] for c in regressions(old, new) if c.kind == "slower"]
        for again in filter(None, supervisor.run(slower)):
            first = new.cases[places[again.name]].timing
            if not again.timing or not first or again.timing.best < first.best:
                new.cases[places[again.name]] = again
    new.regressions = regressions(old, new)
