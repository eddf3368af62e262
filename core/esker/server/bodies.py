"""Reads a request's body within limits, before any parser sees it."""

import asyncio

import numpy as np
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .refusals import refusal

LARGEST_BODY = 32 << 20
DEEPEST_JSON = 128
BODY_SECONDS = 120.0
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'"[]{}'))


class _RefusedError(Exception):
    """Holds a status and a message."""


class BodyLimits:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            unread = await _checked_body(scope, receive)
        except _RefusedError as refused:
            return await refusal(scope["path"], *refused.args)(scope, receive, send)

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        if unread:
            await self._app(scope, replay, send)
        return None


async def _checked_body(scope: Scope, receive: Receive) -> list[Message]:
    """As one message, or none if the client has left."""
    _check_size(int(Headers(scope=scope).get("content-length", 0)))
    body, more = bytearray(), True
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while more:
                if (message := await receive())["type"] == "http.disconnect":
                    return []
                body += message.get("body", b"")
                more = message.get("more_body", False)
                _check_size(len(body))
    except TimeoutError:
        raise _RefusedError(408, f"The body took over {BODY_SECONDS:g} s. Send it again.") from None
    if b"\0" in body:  # UTF-16, in which the nesting could hide
        raise _RefusedError(400, "The body holds a zero byte. Send JSON in UTF-8.")
    if json_depth(body) > DEEPEST_JSON:
        raise _RefusedError(400, f"The body is nested over {DEEPEST_JSON} levels deep. Flatten it.")
    return [{"type": "http.request", "body": bytes(body)}]


def _check_size(nbytes: int) -> None:
    if nbytes > LARGEST_BODY:
        raise _RefusedError(413, f"The body is over {LARGEST_BODY >> 20} MiB. Send less.")


def json_depth(text: bytes | bytearray) -> int:
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _ALL_BUT_MARKS), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(quotes) | quotes)]
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    return int(steps.cumsum(dtype=np.int32).max(initial=0))
