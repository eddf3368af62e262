"""Leaves the machine only so much RAM, page cache included, with no need of root or a cgroup."""

import mmap
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray

from esker.host import available_memory, map_zeros, usable_cores
from esker.host.system import read_fact

from .children import ROOT, BenchmarkError

_STEP = 64 << 20


@contextmanager
def ram_limited_to(nbytes: int | None) -> Iterator[None]:
    """Another process fills the rest, and is the first that the system would kill."""
    if nbytes is None:
        yield
        return
    if psutil.swap_memory().total:
        raise BenchmarkError("the ballast would be swapped out; run `sudo swapoff -a` first")
    command = [sys.executable, "-m", __name__, str(nbytes)]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as ballast:
        assert ballast.stdout
        ballast.stdout.readline()
        yield
        if ballast.poll() is not None:
            raise BenchmarkError("memory ran out and the ballast was killed, so nothing counts")


def drop_cached_pages(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def say_read_ahead(path: Path, root: Path = Path("/")) -> None:
    """Each of llama.cpp's page faults reads up to twice this much, needed or not."""
    device = path.stat().st_dev
    block = root / f"sys/dev/block/{os.major(device)}:{os.minor(device)}"
    settings = (read_fact(disk / "queue/read_ahead_kb") for disk in (block, block / ".."))
    if kibibytes := next(filter(None, settings), None):
        print(f"the disk's read-ahead is {kibibytes} KiB; Linux's default is 128", flush=True)


def _taken_step(_: int) -> NDArray[np.uint8]:
    block = map_zeros(_STEP)
    block[:: mmap.PAGESIZE] = 1
    return block


def _fill(leaving: int) -> None:
    Path("/proc/self/oom_score_adj").write_text("1000")
    held: list[NDArray[np.uint8]] = []
    with ThreadPoolExecutor(usable_cores()) as fillers:  # a virtual machine gives pages slowly
        while (steps := (available_memory() - leaving) // _STEP) > 0:
            held += fillers.map(_taken_step, range(-(-steps // 2)))
    print("full", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _fill(int(sys.argv[1]))
