"""Carries a generation to its client, streamed or whole, and ends it when the client leaves."""

import asyncio
import json
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Protocol

from fastapi import Response
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from ...chat.events import Event
from ...errors import EskerError
from ..service import Generation
from .failures import Failure

QUIET_SECONDS = 5.0
"""After this long with nothing to say, a stream says so in an event that clients count."""
UNREAD_SECONDS = 300.0
"""How long a client may leave its stream unread."""

STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
ALSO_STREAMS: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


class Writer(Protocol):
    """Turns events into one protocol's frames, and gathers the whole reply as it goes."""

    def opening(self) -> Iterable[str]: ...

    def take(self, event: Event) -> Iterable[str]: ...

    def keep_alive(self) -> Iterable[str]: ...

    def fail(self, failure: Failure) -> Iterable[str]: ...

    def whole(self) -> BaseModel:
        """After `Ended`."""


def frame(data: Mapping[str, Any], *, named: bool = False) -> str:
    """A server-sent event. It is ASCII, since some readers end a line at U+2028."""
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data, separators=(',', ':'))}\n\n"


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


class Delivery(Response):
    def __init__(self, generation: Generation, writer: Writer, stream: bool | None) -> None:
        super().__init__()
        self._generation, self._writer, self._streams = generation, writer, stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sending = asyncio.create_task(
            self._stream(send) if self._streams else self._send_whole(scope, receive, send)
        )
        leaving = asyncio.create_task(_disconnection(receive))
        try:
            await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                with suppress(OSError):  # the client is gone, or has stopped reading
                    sending.result()
        finally:
            self._generation.cancel()
            sending.cancel()
            leaving.cancel()

    async def _stream(self, send: Send) -> None:
        async def write(frames: Iterable[str]) -> None:
            if text := "".join(frames):
                async with asyncio.timeout(UNREAD_SECONDS):
                    await send(
                        {"type": "http.response.body", "body": text.encode(), "more_body": True}
                    )

        headers = [(k.lower().encode(), v.encode()) for k, v in STREAM_HEADERS.items()]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await write(self._writer.opening())
        clock = asyncio.get_running_loop().time
        written_at = clock()
        try:
            async for event in self._generation.events(QUIET_SECONDS):
                frames = list(self._writer.take(event)) if event else []
                # A writer that holds events back must not leave the stream silent either.
                if not frames and (event is None or clock() - written_at > QUIET_SECONDS):
                    frames = list(self._writer.keep_alive())
                if frames:
                    await write(frames)
                    written_at = clock()
        except EskerError as error:
            await write(self._writer.fail(Failure.of(error)))
        await send({"type": "http.response.body"})

    async def _send_whole(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async for event in self._generation.events(QUIET_SECONDS):
                if event:
                    list(self._writer.take(event))
            body = self._writer.whole().model_dump_json(by_alias=True)
            response = Response(body, media_type="application/json")
        except EskerError as error:
            response = Failure.of(error).response(scope["path"])
        await response(scope, receive, send)


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
