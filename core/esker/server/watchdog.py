"""Tells a worker that is slow from one that is stuck."""

from contextlib import suppress

import psutil

CHECKS = 4
"""In each stall timeout."""
STEP_TIMEOUTS, LOAD_TIMEOUTS = 60, 240
"""How many stall timeouts a silent worker gets, while it computes or moves bytes."""
_LEAST_CPU_SHARE = 0.01
"""A driver's idle threads take less."""
_BUSY_DISK = 1 << 20
"""Bytes between two checks. A thread that is stuck in a driver sleeps like one on a disk."""
_USUAL_SILENCE = 2
"""Checks. Until then, nothing costly is looked at."""


class Watchdog:
    """It counts checks, not seconds, so a front that was itself suspended blames nobody."""

    def __init__(self, pid: int, stall_timeout: float) -> None:
        self._process, self._timeout = psutil.Process(pid), stall_timeout
        self.interval = stall_timeout / CHECKS
        self._allowed = LOAD_TIMEOUTS
        self._silent = self._still = 0
        self._cpu_seconds, self._bytes, self._disk_bytes = 0.0, 0, 0

    def heard(self) -> None:
        self._silent = self._still = 0
        self._allowed = STEP_TIMEOUTS

    def check(self) -> str | None:
        """To be called every `interval`. Returns the charge against a worker that is stuck."""
        self._silent += 1
        self._still = 0 if self._has_worked() or self._waits_for_a_disk() else self._still + 1
        if self._still > CHECKS:
            return f"made no progress for {self._timeout:g} s"
        if self._silent > CHECKS * self._allowed:
            return f"finished no step in {self._timeout * self._allowed:g} s"
        return None

    def _has_worked(self) -> bool:
        before = self._cpu_seconds, self._bytes
        self._cpu_seconds, self._bytes = 0.0, 0
        with suppress(psutil.Error):
            # Its children compile and check kernels.
            children = (
                self._process.children(recursive=True) if self._silent > _USUAL_SILENCE else []
            )
            for process in (self._process, *children):
                self._cpu_seconds += sum(process.cpu_times()[:4])
                self._bytes += _bytes_moved(process)
        computed = abs(self._cpu_seconds - before[0]) > _LEAST_CPU_SHARE * self.interval
        return computed or self._bytes != before[1]

    def _waits_for_a_disk(self) -> bool:
        """A write counts when it is cached, and flushing it may take minutes more."""
        if self._silent <= _USUAL_SILENCE:
            return False
        before, self._disk_bytes = self._disk_bytes, _disk_traffic()
        with suppress(psutil.Error):
            states = [psutil.Process(each.id).status() for each in self._process.threads()]
            return psutil.STATUS_DISK_SLEEP in states and self._disk_bytes - before > _BUSY_DISK
        return False


def _disk_traffic() -> int:
    try:
        counters = psutil.disk_io_counters()
    except (NotImplementedError, OSError):
        return 0
    return counters.read_bytes + counters.write_bytes if counters else 0


def _bytes_moved(process: psutil.Process) -> int:
    try:
        counters = process.io_counters()
    except (AttributeError, psutil.Error, ValueError):  # not every system counts them
        return 0
    return int(counters.read_bytes + counters.write_bytes)
