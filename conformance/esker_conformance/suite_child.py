"""The process in which `esker conformance` runs cases: pytest, told which comes next."""

import os
from pathlib import Path
from typing import Any

import pytest

from esker.checks.child import Greeting, Planned
from esker.errors import EskerError

from .serving import Line
from .subject import description

_SUITE = Path(__file__).parent


class _Server:
    __name__ = "esker-server"

    def __init__(self, line: Line) -> None:
        self._line = line
        self._trouble: list[str] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            cause = report.longreprtext.splitlines()[-1].removeprefix("E").strip()
            self._trouble.append(f"{report.nodeid} does not load ({cause}). Reinstall esker.")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool | None:
        try:
            description(session.config)
        except EskerError as error:
            self._trouble.append(str(error))
            return True
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {f"{item.path.stem}::{item.name}": item for item in session.items}
        if self._trouble or not items:
            nothing = "No case has those words. Change --only or --skip."
            self._line.refuse([*self._trouble, nothing][0])
            return True
        cases = [
            Planned(
                name=name,
                family=name.partition("[")[0],
                alone=bool(item.get_closest_marker("alone")),
            )
            for name, item in items.items()
        ]

        def run(name: str) -> None:
            # With the session as what comes next, the device stays open.
            session.ihook.pytest_runtest_protocol(item=items[name], nextitem=session)

        self._line.serve(Greeting(cases=cases, device=description(session.config)), run)
        return True


def _arguments(request: dict[str, Any]) -> list[str]:
    only = " or ".join(f"({words})" for words in request["only"])
    wanted = [*[f"({only})"] * bool(only), *(f"not ({words})" for words in request["skip"])]
    return [
        str(_SUITE),
        *("-c", os.devnull, f"--rootdir={_SUITE}", f"--confcutdir={_SUITE}"),
        *("-p", "esker_conformance.plugin", "-p", "no:cacheprovider", "-p", "no:faulthandler"),
        *("--capture=no", "--tb=line", "-qq", "-k", " and ".join(wanted)),
        f"--backend={request['backend']}",
        f"--device-index={request['index']}",
        f"--conformance-repeat={request['repeat']}",
        *(f"--backend-option={name}={value}" for name, value in request["settings"].items()),
        *[f"--conformance-model={request['model']}"] * bool(request["model"]),
    ]


def main() -> None:
    line = Line()
    # The report must not depend on what else the user has set up for pytest.
    os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="", PYTEST_PLUGINS="")
    if pytest.main(_arguments(line.request), [_Server(line)]) == pytest.ExitCode.USAGE_ERROR:
        line.refuse("--only or --skip is no expression. Write it like 'matmul and not Q4_K'.")


if __name__ == "__main__":
    main()
