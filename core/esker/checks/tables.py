"""A report as tables, for a terminal and for a bug report."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .report import Report
from .results import Outcome, Result

_MOST_CASES = 40
"""Bug trackers limit a comment's length. The JSON has them all."""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def summary(report: Report) -> str:
    counts = f"{report.passed} passed, {report.failed} failed, {report.unsupported} unsupported"
    if report.regressions is not None:
        counts += f", {len(report.regressions)} worse than before"
    if report.complete:
        return counts
    return f"{counts}; the run did not finish" + "".join(f", at {n}" for n in report.running)


def as_text(report: Report) -> str:
    lines = []
    for table in _tables(report):
        rows = [table.header, *table.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += [table.title, *("  " + "  ".join(map(str.ljust, r, widths)) for r in rows), ""]
    return "\n".join([*map(str.rstrip, lines), summary(report)])


def as_markdown(report: Report) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [f"## esker conformance: {_code(report.backend)}", "", _code(summary(report))]
    for table in _tables(report):
        lines += ["", f"### {table.title}", "", line(table.header)]
        lines += [line(["---"] * len(table.header)), *(line([*map(_code, r)]) for r in table.rows)]
    return "\n".join(lines) + "\n"


def _code(text: str) -> str:
    """A driver's words must not become markup."""
    plain = " ".join(text.replace("`", "'").replace("|", "\\|").split())
    return f"`{plain}`" if plain else ""


def _tables(report: Report) -> Iterator[Table]:
    chosen = report.selection.model_dump(exclude_defaults=True)
    facts = [[name, _words(value)] for name, value in (report.device | chosen).items() if value]
    failures = [[c.name, c.outcome, c.reason] for c in report.cases if c.outcome.is_failure]
    lacking = Counter(c.reason for c in report.cases if c.outcome is Outcome.UNSUPPORTED)
    changes = [[each.name, each.kind, each.detail] for each in report.regressions or ()]
    tables = [
        Table("Device", ["what", "is"], [*facts, *report.machine.items()]),
        Table("Ops", ["op", "error", "tolerance", "passed", "failed", "unsupported"], _ops(report)),
        _speeds(report),
        Table("Unsupported", ["what", "cases"], _few([[r, str(n)] for r, n in lacking.items()])),
        Table("Failures", ["case", "outcome", "why"], _few(failures)),
        Table("Worse than before", ["case", "became", "how"], _few(changes)),
    ]
    return (table for table in tables if table.rows)


def _words(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _few(rows: list[list[str]]) -> list[list[str]]:
    if len(rows) <= _MOST_CASES:
        return rows
    more = [f"and {len(rows) - _MOST_CASES} more", *[""] * (len(rows[0]) - 1)]
    return [*rows[:_MOST_CASES], more]


def _ops(report: Report) -> list[list[str]]:
    by_op: dict[str, list[Result]] = defaultdict(list)
    for case in report.cases:
        for op in case.ops:
            by_op[op].append(case)
    rows = []
    for op, cases in sorted(by_op.items()):
        errors = [error for case in cases if (error := case.ops[op].error) is not None]
        part = Report(backend=report.backend, cases=cases)
        counts = map(str, (part.passed, part.failed, part.unsupported))
        worst = f"{max(errors):.1e}" if errors else ""
        rows.append([op, worst, f"{cases[0].ops[op].tolerance:.0e}", *counts])
    return rows


def _speeds(report: Report) -> Table:
    rows = []
    for case in report.cases:
        if timing := case.timing:
            share = (
                f"{timing.share:.0%} of {timing.bandwidth / 1e9:.0f} GB/s" if timing.share else ""
            )
            kernel = case.name.partition("[")[2].removesuffix("]") or case.name
            rows.append([kernel, f"{timing.best * 1e6:.1f}", f"{timing.spread:.0%}", share])
    return Table("Speed", ["kernel", "microseconds", "spread", "share of bandwidth"], rows)
