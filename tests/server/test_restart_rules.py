import itertools
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

from esker.errors import DeviceError, EskerError
from esker.server.restarts import Restarts
from esker.server.watchdog import CHECKS, LOAD_TIMEOUTS, STEP_TIMEOUTS, Watchdog
from esker.server.wire import Cancel, Fault, Frames, Ready, frame
from tests.server.server_rig import wait_until

CARD = Ready("cuda:1", "Some Card", 4096, 4)
CRASH, DEVICE_FAULT = Fault("It crashed."), Fault("Layer 3 was late.", of_device=True)


@pytest.fixture
def life():
    """Returns the delay after a worker that served so long and then met that fault."""
    clock = SimpleNamespace(now=0.0)
    restarts = Restarts(lambda: clock.now)

    def live(seconds, fault):
        if seconds is not None:
            restarts.note_ready()
            clock.now += seconds
        return restarts.delay_after(fault, CARD)

    return live


def test_delays_double_until_a_worker_lasts(life):
    assert [life(5, CRASH) for _ in range(8)] == [0.5, 1, 2, 4, 8, 16, 30, 30]
    assert life(61, CRASH) == 0.5


def test_only_device_faults_that_come_close_together_stop_the_server(life):
    for seconds in (1, 1000, 1000, 1000):
        life(seconds, DEVICE_FAULT)
    with pytest.raises(DeviceError, match=r"cuda:1 \(Some Card\) has failed 3 times.*Layer 3"):
        life(1, DEVICE_FAULT)


def test_a_worker_that_no_longer_starts_stops_the_server(life):
    for seconds in (*[None] * 5, 1, *[None] * 5):
        life(seconds, CRASH)
    with pytest.raises(EskerError, match="failed to start on cuda:1"):
        life(None, CRASH)


@contextmanager
def watched(code):
    command = [sys.executable, "-c", f"print(flush=True)\n{code}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield psutil.Process(process.pid), Watchdog(process.pid, 1)
        finally:
            process.stdin.close()
            process.kill()


def test_a_process_that_does_nothing_is_stuck():
    with watched("input()") as (process, watchdog):
        wait_until(lambda: process.status() == psutil.STATUS_SLEEPING)
        watchdog.check()
        watchdog.heard()
        assert [watchdog.check() for _ in range(CHECKS + 1)] == [
            *[None] * CHECKS,
            "made no progress for 1 s",
        ]


def test_a_process_whose_child_computes_is_only_slow():
    spin = (
        "import os, select\nif os.fork(): os.wait()\nwhile not select.select([0], [], [], 0)[0]: 0"
    )
    with watched(spin) as (process, watchdog):
        [child] = wait_until(process.children)
        for _ in range(3 * CHECKS):
            before = sum(child.cpu_times()[:2])
            wait_until(lambda before=before: sum(child.cpu_times()[:2]) > before)
            assert watchdog.check() is None


@pytest.mark.parametrize(("bytes_per_check", "is_stuck"), [(4096, True), (50 << 20, False)])
def test_sleep_on_a_disk_is_progress_only_while_the_disk_works(
    bytes_per_check, is_stuck, monkeypatch
):
    totals = itertools.count(step=bytes_per_check)
    monkeypatch.setattr(
        psutil, "disk_io_counters", lambda: SimpleNamespace(read_bytes=0, write_bytes=next(totals))
    )
    monkeypatch.setattr(psutil.Process, "status", lambda _: psutil.STATUS_DISK_SLEEP)
    with watched("input()") as (_, watchdog):
        assert any(watchdog.check() for _ in range(5 * CHECKS)) == is_stuck


@pytest.mark.parametrize(
    ("has_loaded", "timeouts"), [(False, LOAD_TIMEOUTS), (True, STEP_TIMEOUTS)]
)
def test_even_a_busy_process_has_a_deadline(has_loaded, timeouts, monkeypatch):
    monkeypatch.setattr(Watchdog, "_has_worked", lambda _: True)
    watchdog = Watchdog(psutil.Process().pid, 1)
    if has_loaded:
        watchdog.heard()
    assert not any(watchdog.check() for _ in range(CHECKS * timeouts))
    assert watchdog.check() == f"finished no step in {timeouts} s"


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_messages_survive_any_cutting(size):
    sent, frames = [Cancel(1), CRASH, CARD], Frames()
    data = b"".join(map(frame, sent))
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    assert [message for piece in pieces for message in frames.push(piece)] == sent
