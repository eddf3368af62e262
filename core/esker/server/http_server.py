"""uvicorn, as this server needs it."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

KEEP_ALIVE_SECONDS = 120
"""Longer than clients keep a connection, so that none is closed just as it is used again."""
_LAST_ANSWER_SECONDS = 2


class HttpServer(uvicorn.Server):
    """Without uvicorn's own signal handlers, and its timer, which would wake an idle server."""

    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            http=_Connection,
            lifespan="off",
            log_config=None,
            log_level=logging.CRITICAL,  # its lines quote requests
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_LAST_ANSWER_SECONDS,
        )
        super().__init__(config)
        self.closing = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await self.closing.wait()


class _Connection(H11Protocol):
    """uvicorn alone would wait for a request's headers for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._look_again()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _look_again(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            self._timer = self.loop.call_later(KEEP_ALIVE_SECONDS, self._look_again)
        else:
            self._timer = self.loop.call_later(KEEP_ALIVE_SECONDS, self._close_if_at, self.cycle)

    def _close_if_at(self, last_request: object) -> None:
        if self.cycle is last_request:
            self.transport.close()
        else:
            self._look_again()
