"""Queues launches one by one, or as a graph."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from cupy_backends.cuda.api import driver, runtime

from esker_simt import Address, Launch, Order

_SHARED_BYTES_UNASKED, _MOST_SHARED_BYTES = 48 << 10, 99 << 10
"""For a block, on any card from sm_80 on."""
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


def quietly(destroy: Callable[[int], None], handle: int) -> None:
    """After a fault every call fails, and that has been reported already."""
    with suppress(runtime.CUDARuntimeError):
        destroy(handle)


def _argument(value: Address | int | float) -> Any:
    if isinstance(value, Address):
        return ctypes.c_uint64(value)
    return ctypes.c_int32(value) if isinstance(value, int) else ctypes.c_float(value)


class Call:
    def __init__(self, function: int, launch: Launch) -> None:
        self.order = launch.order
        self._function = function
        if launch.shared_bytes > _SHARED_BYTES_UNASKED:
            driver.funcSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, _MOST_SHARED_BYTES)
        self._shape = *launch.blocks, 1, launch.threads, 1, 1, launch.shared_bytes
        self._values = values = [_argument(value) for value in launch.arguments]
        self._pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))

    def queue(self, stream: int) -> None:
        pointers = ctypes.addressof(self._pointers)
        driver.launchKernel(self._function, *self._shape, stream, pointers, 0)


class Graph:
    """Calls that may run at the same time become branches, captured through `side_streams`."""

    def __init__(self, calls: Sequence[Call], stream: int, side_streams: Sequence[int]) -> None:
        self._stream, (self._background, *self._side_streams) = stream, side_streams
        groups: list[list[Call]] = []
        for call in calls:
            if call.order is not Order.BESIDE_LAST:
                groups.append([])
            groups[-1].append(call)
        runtime.streamBeginCapture(stream)
        try:
            self._queue(groups)
        finally:
            captured = runtime.streamEndCapture(stream)
        self._executable = runtime.graphInstantiate(captured)
        runtime.graphDestroy(captured)
        weakref.finalize(self, quietly, runtime.graphExecDestroy, self._executable)

    def replay(self) -> None:
        runtime.graphLaunch(self._executable, self._stream)

    def _queue(self, groups: Sequence[Sequence[Call]]) -> None:
        has_background = False
        for group in groups:
            if group[0].order is Order.BACKGROUND:
                _follow(self._background, self._stream)
                group[0].queue(self._background)
                has_background = True
                continue
            if group[0].order is Order.AFTER_ALL and has_background:
                _follow(self._stream, self._background)
                has_background = False
            self._branch(group)
        if has_background:
            _follow(self._stream, self._background)

    def _branch(self, calls: Sequence[Call]) -> None:
        streams = [self._stream, *self._side_streams][: len(calls)]
        for side in streams[1:]:
            _follow(side, self._stream)
        for at, call in enumerate(calls):
            call.queue(streams[at % len(streams)])
        for side in streams[1:]:
            _follow(self._stream, side)


def _follow(later: int, earlier: int) -> None:
    event = runtime.eventCreateWithFlags(runtime.eventDisableTiming)
    runtime.eventRecord(event, earlier)
    runtime.streamWaitEvent(later, event)
    runtime.eventDestroy(event)
