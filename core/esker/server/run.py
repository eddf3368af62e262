"""The server's life, from its socket to its last signal."""

import asyncio
import gc
import logging
import signal
import socket
from contextlib import suppress
from functools import partial

from ..api.models import find_model
from ..formats import ModelFile
from ..formats.progress import printable
from ..host.settings import Settings
from .app import build_app
from .engine_service import EngineService
from .http_server import HttpServer
from .listener import bind, listen
from .wire import Load, Ready

log = logging.getLogger(__name__)

DRAIN_SECONDS, SAVE_SECONDS = 10.0, 75.0
"""With the last answers, these stay under the 90 s after which systemd kills a service."""


def serve(model: str | None, settings: Settings) -> None:
    logging.getLogger(__package__).setLevel(logging.INFO)
    with bind(settings) as listener:
        file = find_model(model, settings)
        level = logging.getLogger("esker").getEffectiveLevel()
        load = Load(file.path, settings.model_copy(update={"api_key": None}), level)
        asyncio.run(_serve(listener, file, load, settings))


async def _serve(listener: socket.socket, file: ModelFile, load: Load, settings: Settings) -> None:
    signals = _catch_signals()
    service = EngineService(file, load)
    service.on_ready = partial(_announce, listen(listener), service.model_name)
    http = HttpServer(build_app(service, settings))
    gc.freeze()
    answering = asyncio.create_task(http.serve([listener]))
    supervising = asyncio.create_task(service.supervisor.run())
    watchers = [asyncio.create_task(_stop_on_signals(service, signals))]
    if settings.idle_unload:
        watchers.append(asyncio.create_task(service.unload_when_idle(settings.idle_unload)))
    try:
        await asyncio.wait([answering, supervising], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for watcher in watchers:
            watcher.cancel()
        service.stop()
        http.closing.set()
        await asyncio.wait([answering, supervising])
    answering.result()
    supervising.result()


def _announce(url: str, model: str, engine: Ready) -> None:
    slots = f"{engine.slots} slot{'s' * (engine.slots > 1)}"
    line = f"{url}: {model} on {engine.device} ({engine.card}), context {engine.context}, {slots}"
    log.info("Ready at %s; %s", printable(line), engine.outlook)


def _catch_signals() -> asyncio.Queue[None]:
    signals = asyncio.Queue[None]()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
        numbers.append(signal.SIGHUP)
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    return signals


async def _stop_on_signals(service: EngineService, signals: asyncio.Queue[None]) -> None:
    """Each further signal cuts a stage short."""
    await signals.get()
    service.supervisor.refuse_more()
    if not service.idle:
        log.info("Stopping. Open requests get %g s, or until the next signal.", DRAIN_SECONDS)
    with suppress(TimeoutError):
        async with asyncio.timeout(DRAIN_SECONDS):
            while not service.idle and signals.empty():
                await asyncio.sleep(0.05)
    if not signals.empty():
        signals.get_nowait()
    service.stop()
    with suppress(TimeoutError):
        await asyncio.wait_for(signals.get(), SAVE_SECONDS)
    service.supervisor.kill("The engine was ended before it had written them all.")
