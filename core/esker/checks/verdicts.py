"""Which kernels of a device are right: found once in a child process, then stored."""

import hashlib
import logging
import pickle
import tempfile
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ..device import DeviceInfo
from ..errors import UnavailableError
from ..host import storage_root
from ..host.storage import read_versioned, write_versioned
from ..tensor.ops import Op
from .child import WAITS_IN_A_DEADLINE
from .needs import signature
from .results import Outcome, Result
from .supervisor import Supervisor

log = logging.getLogger(__name__)

VERDICTS_VERSION = 1
DEADLINE = 180.0
"""Seconds for one op. A slow driver on a busy machine compiles for a minute."""
_MOST_HANGS = 3
_CHILD = "esker_conformance.first_use_child"


@dataclass(frozen=True)
class Trial:
    op: Op
    rows: int

    @property
    def key(self) -> str:
        return f"{self.rows} rows of {signature(self.op)}"


class Verdicts:
    """Of one card, driver and kernel source, under one choice of settings."""

    def __init__(self, info: DeviceInfo, settings: Mapping[str, str]) -> None:
        self._info, self._settings = info, dict(settings)
        esker = metadata.version("esker")
        self._key = [info.backend, info.name, info.driver, sorted(settings.items()), esker]
        digest = hashlib.sha256(repr([*self._key, info.identity]).encode()).hexdigest()
        self.path = storage_root() / "verdicts" / f"{digest[:24]}.json"

    def faults(self, trials: Sequence[Trial]) -> dict[Trial, str]:
        """The trials that go wrong, and how. Only those with no stored verdict are run."""
        known = self._stored()
        if new := {trial.key: trial for trial in trials if trial.key not in known}:
            log.info("Checking %d kernels on %s, once", len(new), self._info.label)
            if found := self._run(new):
                known = self._stored() | known | found
                self._store(known)
        return {trial: known[trial.key] for trial in trials if known.get(trial.key)}

    def _run(self, trials: dict[str, Trial]) -> dict[str, str]:
        found: dict[str, str] = {}
        obstacle, hangs = "", 0
        try:
            with closing(self._results(trials)) as results:
                for result in results:
                    if (verdict := _verdict(result, trials, found)) is None:
                        obstacle = obstacle or result.reason
                        continue
                    found[result.name] = verdict
                    hangs += bool(verdict) and result.seconds >= DEADLINE / WAITS_IN_A_DEADLINE
                    if hangs == _MOST_HANGS:
                        untried = f"it was not tried, after {hangs} other ops hung"
                        return dict.fromkeys(trials, untried) | found
        except (UnavailableError, OSError) as error:
            obstacle = str(error)
        if len(found) < len(trials):
            log.warning(
                "%d kernels of %s go unchecked (%s). `esker conformance` checks them all.",
                len(trials) - len(found),
                self._info.label,
                obstacle.rstrip("."),
            )
        return found

    def _results(self, trials: dict[str, Trial]) -> Generator[Result, None, None]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trials.pickle")
            path.write_bytes(pickle.dumps(trials))
            device = {"backend": self._info.backend, "index": self._info.index}
            request = {**device, "settings": self._settings, "trials": str(path)}
            with (
                closing(Supervisor(_CHILD, request, DEADLINE, hurried=True)) as supervisor,
                closing(supervisor.run(supervisor.start().cases)) as results,
            ):
                yield from filter(None, results)

    def _stored(self) -> dict[str, str]:
        match read_versioned(self.path, VERDICTS_VERSION):
            case {"faults": dict(faults)}:
                return {key: fault for key, fault in faults.items() if isinstance(fault, str)}
        return {}

    def _store(self, known: dict[str, str]) -> None:
        try:
            write_versioned(self.path, VERDICTS_VERSION, {"key": self._key, "faults": known})
        except OSError as error:
            log.warning("The check was not saved (%s). Set ESKER_HOME to a writable folder.", error)


def _verdict(result: Result, trials: Mapping[str, Trial], found: Mapping[str, str]) -> str | None:
    """Empty for a kernel that is right, and None if nothing was learnt."""
    if result.outcome is Outcome.NOT_RUN:  # as after another form of the op crashed
        name = str(trials[result.name].op)
        return next(
            (found[key] for key in found if found[key] and str(trials[key].op) == name), None
        )
    if result.outcome is Outcome.UNSUPPORTED:
        return None
    return result.reason or result.outcome if result.outcome.is_failure else ""
