"""When a worker that has ended is started again, and when it no longer is."""

import time
from collections.abc import Callable

from ..errors import DeviceError, EskerError
from .wire import Fault, Ready

FIRST_DELAY, LONGEST_DELAY = 0.5, 30.0
_HEALTHY_SECONDS = 60.0
"""A worker that served this long ends the back-off."""
_DEVICE_FAULTS, _DEVICE_FAULT_SECONDS = 3, 1800.0
_FAILED_STARTS = 6


class Restarts:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._delay, self._failed_starts = FIRST_DELAY, 0
        self._ready_at: float | None = None
        self._device_faults: list[float] = []

    def note_ready(self) -> None:
        self._ready_at, self._failed_starts = self._clock(), 0

    def delay_after(self, fault: Fault, engine: Ready | None) -> float:
        """Raises if the server should stop. `engine` is the last that loaded."""
        if engine is None:
            raise EskerError(fault.message)
        now, card = self._clock(), f"{engine.device} ({engine.card})"
        if fault.of_device:
            recent = (at for at in self._device_faults if now - at < _DEVICE_FAULT_SECONDS)
            self._device_faults = [*recent, now]
            if len(self._device_faults) >= _DEVICE_FAULTS:
                raise DeviceError(
                    f"{card} has failed {_DEVICE_FAULTS} times, so the server stops. Check it with"
                    f" `esker conformance`, or choose another --device. Last: {fault.message}"
                )
        if self._ready_at is None:
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS:
                raise EskerError(
                    f"The engine failed to start on {card} {_FAILED_STARTS} times in a row, so the"
                    f" server stops. Last: {fault.message}"
                )
        elif now - self._ready_at > _HEALTHY_SECONDS:
            self._delay = FIRST_DELAY
        delay, self._delay = self._delay, min(2 * self._delay, LONGEST_DELAY)
        self._ready_at = None
        return delay
