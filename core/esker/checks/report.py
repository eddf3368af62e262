"""The stored report of a conformance run."""

import json
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError, computed_field

from ..errors import EskerError
from ..host import processor_name, replacing
from .results import Outcome, Result

REPORT_VERSION = 1


class Selection(BaseModel):
    only: list[str] = []
    skip: list[str] = []
    model: str | None = None
    """The file's name, without its folder."""


class Change(BaseModel):
    name: str
    kind: str
    detail: str


class Report(BaseModel):
    version: int = REPORT_VERSION
    backend: str
    device: dict[str, Any] = {}
    machine: dict[str, str] = {}
    selection: Selection = Selection()
    complete: bool = False
    running: list[str] = []
    """If the machine froze, these cases did it."""
    regressions: list[Change] | None = None
    cases: list[Result] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> int:
        return sum(case.outcome is Outcome.PASSED for case in self.cases)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def failed(self) -> int:
        return sum(case.outcome.is_failure for case in self.cases)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unsupported(self) -> int:
        return sum(case.outcome is Outcome.UNSUPPORTED for case in self.cases)

    def to_json(self) -> str:
        return json.dumps(self.model_dump(mode="json", exclude_none=True))


def describe_machine() -> dict[str, str]:
    """With no name of a user, a host or a folder."""
    facts = {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "processor": processor_name(),
        "python": platform.python_version(),
    }
    plugins = {entry.dist.name for entry in metadata.entry_points(group="esker") if entry.dist}
    for package in [*sorted(plugins | {"esker"}), "numpy"]:
        with suppress(metadata.PackageNotFoundError):
            facts[package] = metadata.version(package)
    return facts


def write_text(path: Path, text: str) -> None:
    try:
        with replacing(path) as partial:
            partial.write_text(text, encoding="utf-8")
    except OSError as error:
        raise EskerError(
            f"{path} cannot be written ({error.strerror}). Give another --report."
        ) from error


def read_report(path: Path) -> Report:
    remedy = "Give a JSON file that `esker conformance` wrote."
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise EskerError(f"{path}: {error.strerror}. {remedy}") from error
    except (ValueError, RecursionError):
        raise EskerError(f"{path} is not JSON. {remedy}") from None
    version = content.get("version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > REPORT_VERSION:
        raise EskerError(f"{path} is a report of version {version}. Update esker.")
    with suppress(ValidationError):
        if version == REPORT_VERSION and "cases" in content:
            return Report.model_validate(content)
    raise EskerError(f"{path} is no conformance report. {remedy}")
