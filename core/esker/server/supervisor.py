"""Keeps one worker running, and knows whether it can take requests."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import EskerError
from .process import WorkerProcess
from .restarts import Restarts
from .service import WorkerError
from .wire import Command, Fault, Load, Notice, Ready, Stop

log = logging.getLogger(__name__)

LOADING, STOPPING = "Loading model", "The server is stopping."


class Supervisor:
    def __init__(
        self, load: Load, on_notice: Callable[[Notice], None], on_loss: Callable[[str], None]
    ) -> None:
        self._load, self._on_notice, self._on_loss = load, on_notice, on_loss
        self._restarts, self._stopped = Restarts(), asyncio.Event()
        self._worker: WorkerProcess | None = None
        self._loaded = False
        self._file_identity = _identity(load.path)
        self.engine: Ready | None = None
        """The last that loaded."""
        self.trouble: str | None = LOADING
        """Why no request can be taken now."""

    def check_ready(self) -> Ready:
        if self.trouble or not self.engine:
            raise WorkerError(self.trouble)
        return self.engine

    def send(self, command: Command) -> None:
        if self._worker:
            self._worker.send(command)

    async def run(self) -> None:
        """Until `stop`. Raises if the engine cannot be kept running."""
        try:
            while self.trouble != STOPPING and (delay := await self._run_worker()) is not None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopped.wait(), delay)
        finally:
            self.trouble = STOPPING

    def refuse_more(self) -> None:
        self.trouble = STOPPING

    def stop(self) -> None:
        """A worker that has loaded writes its conversations first."""
        self.refuse_more()
        self._stopped.set()
        if self._loaded:
            self.send(Stop())
        else:
            self.kill(STOPPING)

    def kill(self, reason: str) -> None:
        if self._worker:
            self._worker.kill(reason)

    async def _run_worker(self) -> float | None:
        """Returns the delay before the next, if there is to be one."""
        if _identity(self._load.path) != self._file_identity:  # the front has the old tokenizer
            raise EskerError(f"{self._load.path} has changed. Start the server again.")
        worker = WorkerProcess(self._heard)
        try:
            await worker.start(self._load)
        except OSError as error:
            return self._note_end(Fault(f"The engine cannot start: {error}. Check the limits."))
        self._worker = worker
        try:
            if self._stopped.is_set():
                worker.kill(STOPPING)
            return self._note_end(await worker.watch())
        finally:
            self._loaded = False
            await worker.close()
            self._worker = None

    def _note_end(self, fault: Fault | None) -> float | None:
        if self.trouble == STOPPING:
            self._on_loss(STOPPING)
            if fault and self._loaded:
                raise EskerError(f"Some conversations may not be saved. {fault.message}")
            return None
        fault = fault or Fault("The engine left unasked. Please report it.")
        self.trouble = "The engine failed, and is starting again. Try again shortly."
        self._on_loss(fault.message)
        delay = self._restarts.delay_after(fault, self.engine)
        log.warning("%s It starts again in %g s.", fault.message, delay)
        return delay

    def _heard(self, notice: Notice) -> None:
        if isinstance(notice, Ready):
            self.engine, self._loaded = notice, True
            self._restarts.note_ready()
            self._keep_to(notice)
            if self.trouble == STOPPING:
                return
            self.trouble = None
        self._on_notice(notice)

    def _keep_to(self, engine: Ready) -> None:
        """Or a card that failed would be passed over, and the CPU would serve unnoticed."""
        settings = self._load.settings.model_copy(update=engine.same_devices)
        self._load = replace(self._load, settings=settings)


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None
