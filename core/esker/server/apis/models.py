"""The served model, in one listing that OpenAI's and Anthropic's clients both read."""

from datetime import UTC, datetime
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from ..service import Service
from .failures import OpenAIErrorReply
from .route import api_router


class ServedModel(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "esker"
    max_model_len: int = Field(description="The context, in tokens.")

    type: Literal["model"] = "model"
    display_name: str
    created_at: datetime
    lifecycle: Literal["active"] = "active"
    max_input_tokens: int = Field(description="The context again, under Anthropic's name.")


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ServedModel]
    has_more: bool = False
    first_id: str
    last_id: str


def models_router(service: Service) -> APIRouter:
    router = api_router("Models", OpenAIErrorReply)
    started = datetime.now(UTC).replace(microsecond=0)

    def described(name: str) -> ServedModel:
        return ServedModel(
            id=name,
            created=int(started.timestamp()),
            max_model_len=service.context,
            display_name=service.model_name,
            created_at=started,
            max_input_tokens=service.context,
        )

    @router.get("/models")
    async def list_models() -> ModelList:
        name = service.model_name
        return ModelList(data=[described(name)], first_id=name, last_id=name)

    @router.get("/models/{name:path}")
    async def get_model(name: str) -> ServedModel:
        """Any name is served."""
        return described(name)

    return router
