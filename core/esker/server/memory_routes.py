"""The routes that change how much memory the engine takes while it runs."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from ..errors import EskerError
from ..formats.model_file import quoted
from ..host.settings import Vram
from .engine_service import EngineService
from .refusals import LlamaErrorReply
from .wire import VramCall

Json = dict[str, Any]


class VramRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    vram: Vram = Field(description='Bytes, a size such as "8GiB", or "auto".')
    device: str | None = Field(None, description="Such as cuda:0. By default, every card.")


def memory_router(service: EngineService) -> APIRouter:
    refused = {"model": LlamaErrorReply, "description": "The request was refused, or failed."}
    router = APIRouter(tags=["memory"], responses={"4XX": refused, "5XX": refused})
    supervisor = service.supervisor

    @router.get("/v1/vram")
    async def get_vram() -> Json:
        """While the model is unloaded, these are the figures that it last had."""
        engine, loaded = service.engine, not supervisor.is_unloaded
        return {"loaded": loaded, "context": engine.context, "cards": engine.cards}

    @router.post("/v1/vram")
    async def set_vram(body: VramRequest) -> Json:
        engine = supervisor.check_ready()
        if not any(body.device in (None, card["device"]) for card in engine.cards):
            named = f" {quoted(body.device)}" if body.device else ""
            raise EskerError(f"No card{named} is in use, only {engine.device}.")
        if body.device and body.vram == "auto":
            raise EskerError("auto is for every card. Leave out the device.")
        if supervisor.is_unloaded:  # the old budget may no longer be free
            supervisor.try_next_load_with(body.vram, body.device)
        await service.call(VramCall(body.vram, body.device))
        return await get_vram()

    @router.post("/load")
    async def load() -> Json:
        await service.call(VramCall())
        return await get_vram()

    @router.post("/unload")
    async def unload() -> Json:
        await service.unload()
        return await get_vram()

    return router
