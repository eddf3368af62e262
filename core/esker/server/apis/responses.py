"""OpenAI's Responses: the routes."""

import time
from typing import Literal

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel

from ...errors import ContextLengthError
from ..service import Progress, Service
from .delivery import ALSO_STREAMS, STREAM_HEADERS, Delivery
from .failures import Failure, FieldError, OpenAIErrorReply
from .responses_output import ResponseReply
from .responses_request import ResponsesRequest
from .responses_store import ResponseStore
from .responses_writer import ResponseWriter
from .route import api_router

_ECHOED = {
    *("instructions", "previous_response_id", "store", "metadata", "max_output_tokens"),
    *("temperature", "top_p", "tools", "tool_choice", "parallel_tool_calls", "reasoning"),
}
_NOT_STORED = "That response is not stored. Only the latest are, until the server stops."


class DeletedResponse(BaseModel):
    id: str
    object: Literal["response"] = "response"
    deleted: bool = True


def responses_router(service: Service) -> APIRouter:
    router = api_router("OpenAI", OpenAIErrorReply)
    store = ResponseStore(service.reads_images)

    @router.post("/responses", response_model=ResponseReply, responses=ALSO_STREAMS)
    async def create_response(body: ResponsesRequest) -> Response:
        history = store.history(body.previous_response_id, body.items)
        echo = body.model_dump(include=_ECHOED, exclude_none=True)
        reply = ResponseReply(created_at=int(time.time()), model=service.model_name, **echo)

        def keep(ended: ResponseReply) -> None:
            if ended.store:
                store.put(ended, history)

        def writer(progress: Progress) -> ResponseWriter:
            return ResponseWriter(reply, body.offers(history), progress, keep)

        try:
            generation = await service.generate(body.request(history))
        except ContextLengthError as error:
            if not body.stream:
                raise
            # Codex compacts on this error only when it comes within the stream.
            failed = writer(Progress(error.tokens))
            frames = [*failed.opening(), *failed.fail(Failure.of(error))]
            return Response("".join(frames), headers=STREAM_HEADERS)
        return Delivery(generation, writer(generation.progress), body.stream)

    @router.get("/responses/{response_id}", response_model=ResponseReply)
    async def get_response(response_id: str, stream: bool = False) -> Response:
        if stream:
            raise FieldError("stream", "A stored response is not streamed again. Leave stream out.")
        if (reply := store.reply(response_id)) is None:
            raise HTTPException(404, _NOT_STORED)
        return Response(reply, media_type="application/json")

    @router.delete("/responses/{response_id}")
    async def delete_response(response_id: str) -> DeletedResponse:
        if not store.delete(response_id):
            raise HTTPException(404, _NOT_STORED)
        return DeletedResponse(id=response_id)

    return router
