"""Finds out whether a running kernel sees the host's writes, and how fast it polls."""

import time
from typing import TYPE_CHECKING

import numpy as np

from esker.errors import DeviceError
from esker.host import view

from .launch import Address, Launch
from .lowering.builder import THREADS
from .lowering.handoff import SOURCE

if TYPE_CHECKING:
    from .device import SimtDevice

_RUNG, _ORDERED, _COMPUTED = range(3)
_TIMED_SECONDS = 0.005
_ANSWER_SECONDS = 0.3
_DEADLINE_SECONDS = 30.0
MOST_ROUNDS = 2**31 - 1


def rounds_per_second(device: "SimtDevice") -> float:
    """0 if the kernel does not see the host's answer. Kernels have no portable clock."""
    buffer = device.allocate_pinned(128)
    words = view(buffer.address, np.int32, 32)

    def poll(rounds: int, answer: bool) -> float:
        words[:] = 0
        arguments = Address(buffer.address), Address(buffer.address + 64), min(rounds, MOST_ROUNDS)
        run = device.prepare([Launch(SOURCE, "probe", (1, 1), THREADS, arguments)], graph=False)
        started = time.perf_counter()
        run()
        event = device.record()
        while not event.done():
            if time.perf_counter() - started > _DEADLINE_SECONDS:
                raise DeviceError(f"{device.info.label} does not run kernels. Check its driver.")
            words[_ORDERED] = words[_RUNG] if answer else 0
            time.sleep(0)
        return time.perf_counter() - started

    rounds = 16
    # A busy machine only ever makes a run longer, so the shortest is the true one.
    while (seconds := min(poll(rounds, False) for _ in range(3))) < _TIMED_SECONDS:
        rounds *= 4
    poll(int(_ANSWER_SECONDS * rounds / seconds), True)
    answered = bool(words[_COMPUTED])
    device.free(buffer)
    return rounds / seconds if answered else 0.0
