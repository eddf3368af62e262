"""One worker process, as the front sees it. No wait for it is without a deadline."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress

import psutil

from .bugs import report_bug
from .watchdog import Watchdog
from .wire import Command, Fault, Frames, Load, Notice, frame

# Without -P, a file in the working folder could stand in for a module.
WORKER_COMMAND = [sys.executable, "-P", "-m", "esker.server.worker"]
_EXIT_SECONDS = 10.0
"""For a worker to leave by itself, and again after a kill, which a driver can hold up."""


class WorkerProcess(asyncio.Protocol):
    def __init__(self, on_notice: Callable[[Notice], None]) -> None:
        self._on_notice, self._frames = on_notice, Frames()
        self._ending: asyncio.Future[Fault | None] = asyncio.get_running_loop().create_future()

    async def start(self, load: Load) -> None:
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as unless_started:
            unless_started.enter_context(ours)
            self._process = subprocess.Popen(
                [*WORKER_COMMAND, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=sys.stderr,
                pass_fds=[theirs.fileno()],
                env={k: v for k, v in os.environ.items() if k.upper() != "ESKER_API_KEY"},
                process_group=0,  # out of Ctrl-C's reach
            )
            unless_started.pop_all()
        self._watchdog = Watchdog(self._process.pid, load.settings.stall_timeout)
        loop = asyncio.get_running_loop()
        self._transport, _ = await loop.create_connection(lambda: self, sock=ours)
        self.send(load)

    def send(self, command: Command) -> None:
        if not self._ending.done():
            self._transport.write(frame(command))

    def data_received(self, data: bytes) -> None:
        self._watchdog.heard()
        try:
            for notice in self._frames.push(data):
                if isinstance(notice, Fault):
                    self._end(notice)
                elif not self._ending.done():
                    self._on_notice(notice)
        except Exception as error:
            self.kill(report_bug(error))

    def connection_lost(self, error: Exception | None) -> None:
        self._end(None)

    async def watch(self) -> Fault | None:
        """Returns when the worker is of no more use: None if it left as it was told to."""
        while not (await asyncio.wait([self._ending], timeout=self._watchdog.interval))[0]:
            if self._process.poll() is not None:  # a child of its own may hold the socket open
                self._end(None)
            elif charge := self._watchdog.check():
                self.kill(f"The engine {charge}. If it is only slow, raise --stall-timeout.")
        return self._ending.result() or _fault_of(await self._exit_status())

    def kill(self, reason: str) -> None:
        self._end(Fault(reason))
        self._kill_group()

    async def close(self) -> None:
        """Afterwards its memory is free for the next."""
        self._transport.abort()
        await self._exit_status()
        self._kill_group()
        await self._exit_status()
        assert self._process.stdin
        self._process.stdin.close()

    def _end(self, fault: Fault | None) -> None:
        if not self._ending.done():
            self._ending.set_result(fault)

    def _kill_group(self) -> None:
        # Once it has been reaped, a process with its id is a stranger.
        if self._process.returncode is None or not psutil.pid_exists(self._process.pid):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def _exit_status(self) -> int | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                while self._process.poll() is None:
                    await asyncio.sleep(0.01)
        return self._process.returncode


def _fault_of(status: int | None) -> Fault | None:
    if status == 0:
        return None
    if status == -signal.SIGKILL:
        return Fault("The engine was killed. If memory ran out, lower --ram or --park-ram.")
    if status is None:
        return Fault("The engine is stuck in its exit. Check the card's driver.")
    cause = signal.strsignal(-status) if status < 0 else f"status {status}"
    return Fault(f"The engine crashed ({cause}). Please report it, with the server's log.")
