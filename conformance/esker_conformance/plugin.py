"""The suite's pytest options and report. Every run of pytest loads this, so it imports little."""

import json
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("esker")
    group.addoption("--backend", default="cpu", help="the esker backend to check")
    group.addoption("--device-index", type=int, default=0, help="which of its devices")
    group.addoption("--conformance-report", type=Path, help="write the counts there, as JSON")


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    path = config.getoption("conformance_report")
    if not path:
        return

    def cases(*outcomes: str) -> list[str]:
        reports = [each for outcome in outcomes for each in terminalreporter.stats.get(outcome, [])]
        return [report.nodeid.partition("::")[2] or report.nodeid for report in reports]

    failed, unsupported = cases("failed", "error"), cases("skipped")
    report = {
        "version": 1,
        "backend": config.getoption("backend"),
        "passed": len(cases("passed")),
        "failed": len(failed),
        "unsupported": len(unsupported),
        "failed_cases": failed,
        "unsupported_cases": unsupported,
    }
    path.write_text(json.dumps(report), encoding="utf-8")
