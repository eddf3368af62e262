"""A route that reads JSON as clients write it, and answers mistakes in its protocol's shape."""

import json
import math
import re
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from ...errors import EskerError
from ...formats.tokenizer import well_formed
from .failures import Failure, documented_errors

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_LONGEST_NAME = 200


def api_router(tag: str, error_shape: type[BaseModel]) -> APIRouter:
    return APIRouter(
        prefix="/v1", tags=[tag], route_class=_Route, responses=documented_errors(error_shape)
    )


def read_json(text: str) -> Any:
    """Half an emoji, which clients leave when they cut a string, becomes U+FFFD."""
    value = json.loads(text, parse_constant=_finite, parse_float=_finite)
    if _SURROGATE_ESCAPE.search(text):
        return json.loads(well_formed(json.dumps(value, ensure_ascii=False)))
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


class _Request(Request):
    async def json(self) -> Any:
        try:
            return read_json((await self.body()).decode("utf-8-sig", "replace"))
        except ValueError as error:
            raise HTTPException(400, f"The body is not JSON: {error}.") from None
        except RecursionError:
            raise HTTPException(400, "The body is nested too deeply.") from None


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                return await handle(_Request(request.scope, request.receive))
            except RequestValidationError as error:
                failure = invalid_request(error.errors(), error.body)
            except HTTPException as error:
                failure = Failure(error.status_code, error.detail)
            except EskerError as error:
                failure = Failure.of(error)
            return failure.response(request.scope["path"])

        return answer


def invalid_request(errors: Sequence[Any], body: Any) -> Failure:
    # Each form of a union complains. The one that got furthest is the one that was meant.
    path, error = max(((_path(error, body), error) for error in errors), key=lambda e: len(e[0]))
    if not path:
        return Failure(400, "Send a JSON object, with Content-Type: application/json.")
    field = ".".join(path)[:_LONGEST_NAME]
    return Failure(400, f"{field}: {error['msg']}.", "invalid_value", field)


def _path(error: Any, body: Any) -> list[str]:
    """Where in the request an error lies, without pydantic's names for a union's forms."""
    source, *steps = error["loc"]
    if source != "body":
        return [str(step) for step in steps]
    path = []
    for step in steps:
        in_list = isinstance(body, list) and isinstance(step, int) and step < len(body)
        if in_list or (isinstance(body, dict) and step in body):
            path.append(str(step))
            body = body[step]
    if error["type"] == "missing" and steps:
        path.append(str(steps[-1]))
    return path
