"""The routes, and all that stands before them."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware

from ..errors import EskerError
from ..host.settings import Settings
from .apis import routers
from .apis.route import invalid_request
from .bodies import BodyLimits
from .engine_service import EngineService
from .guards import HEALTH_PATHS, Guard, key_check, site_check
from .llama_routes import llama_router
from .memory_routes import memory_router
from .page_routes import MONITOR_STATE, page_router, static_files
from .refusals import refusal
from .request_log import RequestLog
from .service import DiskError, QueueFullError, WorkerError

_STATUSES = {QueueFullError: 429, WorkerError: 503, DiskError: 507}


def build_app(service: EngineService, settings: Settings) -> FastAPI:
    app = FastAPI(
        title="esker",
        version=version("esker"),
        docs_url=None,  # those pages load scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        middleware=_middleware(service, settings),
        exception_handlers=dict.fromkeys(
            (EskerError, HTTPException, RequestValidationError), _answer_mistake
        ),
    )
    own = llama_router(service), memory_router(service), page_router(service)
    for router in (*routers(service), *own):
        app.include_router(router)
    return app


def _middleware(service: EngineService, settings: Settings) -> list[Middleware]:
    """Outermost first. A browser's preflight carries no key, so it is answered before that."""
    public = {*HEALTH_PATHS, *static_files()}
    unlogged = {*public, "/metrics", "/slots", MONITOR_STATE}
    layers = [
        Middleware(RequestLog, service.metrics.count_request, unlogged),
        Middleware(Guard, site_check(settings)),
    ]
    if origins := settings.allow_origin:
        layers.append(Middleware(CORSMiddleware, origins, ["*"], ["*"]))
    if settings.api_key:
        layers.append(Middleware(Guard, key_check(settings.api_key.get_secret_value(), public)))
    return [*layers, Middleware(BodyLimits)]


async def _answer_mistake(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if isinstance(error, RequestValidationError):
        return refusal(path, 400, invalid_request(error.errors(), error.body).message)
    if isinstance(error, HTTPException):
        advice = "/openapi.json lists the routes and their bodies."
        response = refusal(path, error.status_code, f"{error.detail}. {advice}")
        response.headers.update(error.headers or {})
        return response
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400)
    return refusal(path, status, str(error))
