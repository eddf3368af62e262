"""The pool's threads keep to their CPUs, until another program crowds them there."""

import os
import subprocess
import sys
import time
from pathlib import Path

import cpu_cases as cases
import numpy as np
import psutil
import pytest

from esker.device import DeviceOptions
from esker_cpu import device as cpu_device

pytestmark = pytest.mark.skipif(
    not Path("/proc/thread-self/schedstat").exists() or len(os.sched_getaffinity(0)) < 2,
    reason="needs two CPUs, and Linux's count of a thread's waits",
)


def thread_ids():
    return {thread.id for thread in psutil.Process().threads()}


def wait_for(condition, meanwhile):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        meanwhile()


def test_a_worker_keeps_its_seat_until_it_is_crowded(monkeypatch):
    allowed = os.sched_getaffinity(0)
    seat = max(allowed)
    monkeypatch.setattr(cpu_device, "preferred_cpus", lambda threads: [seat] * threads)
    case, others = cases.matmul(np.random.default_rng(0), 9, ["Q8_0"]), thread_ids()
    with cpu_device.CpuDevice(0, DeviceOptions(2)) as device:
        (worker,) = thread_ids() - others
        wait_for(lambda: os.sched_getaffinity(worker) == {seat}, lambda: case.run(device))
        assert os.sched_getaffinity(0) == allowed

        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
            try:
                os.sched_setaffinity(rival.pid, {seat})
                wait_for(lambda: os.sched_getaffinity(worker) == allowed, lambda: case.run(device))
            finally:
                rival.kill()
        wait_for(lambda: os.sched_getaffinity(worker) == {seat}, lambda: case.run(device))
