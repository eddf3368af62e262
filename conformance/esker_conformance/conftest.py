"""The device under test, once for each of its backend's variants, and a record of each case."""

import faulthandler
import os
import zlib
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from esker.api.devices import HOST_BACKEND, DeviceChoice, open_device
from esker.checks.report import Report, describe_machine
from esker.checks.run import save
from esker.device import Device, DeviceOptions
from esker.errors import EskerError
from esker.host import usable_cores

from .journal import journal
from .serving import impatient
from .subject import description, open_subject, variants

_TRUE_SHAPES = "test_true_shapes.py"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "slow: left out of a quick check")
    config.addinivalue_line("markers", "alone: needs the device to itself")


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """A model's own cases take the place of all others."""
    if not collection_path.match("test_*.py"):
        return None
    has_model = bool(config.getoption("conformance_model"))
    return (collection_path.name == _TRUE_SHAPES) != has_model or None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "variant" not in metafunc.fixturenames:
        return
    try:
        description(metafunc.config)
    except EskerError as error:
        pytest.exit(str(error), returncode=1)
    named = variants(metafunc.config)
    is_timed = "fast_device" in metafunc.fixturenames
    if is_timed and description(metafunc.config)["kind"] == "processor":
        named = dict(list(named.items())[:1])  # the others stand for processors that this is not
    metafunc.parametrize("variant", named.values(), ids=named, indirect=True, scope="session")


@pytest.fixture(scope="session")
def variant(request: pytest.FixtureRequest) -> dict[str, str]:
    return dict(request.param)


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config, variant: dict[str, str]) -> Iterator[Device]:
    with open_subject(pytestconfig, variant) as opened:
        yield opened


@pytest.fixture(scope="session")
def fast_device(pytestconfig: pytest.Config, variant: dict[str, str]) -> Iterator[Device]:
    """With the threads that an engine would have."""
    with open_subject(pytestconfig, variant, usable_cores()) as opened:
        yield opened


@pytest.fixture(scope="session")
def cpu() -> Iterator[Device]:
    with open_device(DeviceChoice(HOST_BACKEND), DeviceOptions(2)) as opened:
        yield opened


@pytest.fixture
def rng(request: pytest.FixtureRequest) -> np.random.Generator:
    """Seeded by the case, and the same on every device."""
    parameters = getattr(getattr(request.node, "callspec", None), "params", {})
    own = [(name, str(value)) for name, value in parameters.items() if name != "variant"]
    return np.random.default_rng(zlib.crc32(repr((request.node.originalname, own)).encode()))


@pytest.fixture(scope="session")
def _terminal(pytestconfig: pytest.Config) -> Iterator[int]:
    """Standard error, past pytest's capture."""
    capture = pytestconfig.pluginmanager.getplugin("capturemanager")
    with capture.global_and_fixture_disabled() if capture else nullcontext():
        descriptor = os.dup(2)
    yield descriptor
    os.close(descriptor)


@pytest.fixture(autouse=True)
def _deadline(pytestconfig: pytest.Config, _terminal: int) -> Iterator[None]:
    """Under plain pytest, a case that hangs ends the run."""
    seconds = pytestconfig.getoption("conformance_deadline")
    if pytestconfig.pluginmanager.has_plugin("esker-server"):  # which keeps the time itself
        yield
        return
    faulthandler.dump_traceback_later(seconds, exit=True, file=_terminal)
    with impatient(seconds):
        yield
    faulthandler.cancel_dump_traceback_later()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    journal.begin(f"{item.path.stem}::{item.name}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.skipped:
        journal.note_skip(str(call.excinfo.value) if call.excinfo else "")
    elif call.excinfo:
        journal.note_failure(call.excinfo.value)
    journal.result.seconds += round(call.duration, 3)
    if call.when == "teardown" and (path := item.config.getoption("conformance_report")):
        _report(item.config).cases.append(journal.result)
        save(_report(item.config), path)
    return report


def pytest_sessionfinish(session: pytest.Session) -> None:
    path = session.config.getoption("conformance_report")
    if path and session.testscollected:
        report = _report(session.config)
        report.complete = len(report.cases) == session.testscollected
        save(report, path)


@cache
def _report(config: pytest.Config) -> Report:
    backend = config.getoption("backend")
    return Report(backend=backend, device=description(config), machine=describe_machine())
