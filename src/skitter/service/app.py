"""The web application: the routes, the dashboard's files and MCP, all behind the gate."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp

import skitter
from skitter.service import api
from skitter.service.core import Service
from skitter.service.gate import Gate
from skitter.service.monitoring import Monitor, add_monitoring
from skitter.service.refusals import Refusal, as_refusal, invalid
from skitter.service.replies import Refused
from skitter.service.tools import make_server

_FILES = {
    "/": ("index.html", "text/html"),
    "/static/dashboard.css": ("dashboard.css", "text/css"),
    "/static/dashboard.js": ("dashboard.js", "text/javascript"),
    "/static/icon.svg": ("icon.svg", "image/svg+xml"),
}


@asynccontextmanager
async def application(service: Service) -> AsyncIterator[ASGIApp]:
    app = FastAPI(
        title="skitter",
        version=skitter.__version__,
        description="Websites as Markdown, in the shapes of Firecrawl's v2 API.",
        # FastAPI's own pages load scripts from other sites.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        responses={"default": {"model": Refused, "description": "A refusal or a failure."}},
    )
    for kind in (Refusal, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    # Without this, the framework would answer in plain text before the gate sees the error.
    app.add_exception_handler(Exception, _refuse)
    monitor = Monitor(service)
    for add_routes in (api.add_calls, api.add_jobs, api.add_team):
        add_routes(app, service)
    add_monitoring(app, service, monitor)
    for path, (name, media_type) in _FILES.items():
        content = files("skitter.service").joinpath("static", name).read_bytes()
        app.router.routes.append(
            Route(path, Response(content, media_type=media_type), methods=["GET"])
        )
    # Stateless, so that any replica can answer and no session can pass to another caller.
    mcp = StreamableHTTPSessionManager(
        make_server(service), stateless=True, json_response=True, json_cancel_on_disconnect=True
    )
    app.router.routes.append(Route("/mcp", StreamableHTTPASGIApp(mcp), methods=["POST"]))
    description = app.openapi()
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}]
    async with service.running(), mcp.run():
        sampler = asyncio.create_task(monitor.sample_forever())
        try:
            yield Gate(
                api.with_short_cut(app, service), service, {"/health", *_FILES}, monitor.answers
            )
        finally:
            sampler.cancel()


async def _refuse(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, RequestValidationError):
        problems: list[Any] = [each | {"loc": each["loc"][1:]} for each in error.errors()]
        refusal = invalid(problems)
    elif isinstance(error, HTTPException):
        is_unknown = error.status_code == 404
        message = (
            "this service has no such route: see /openapi.json" if is_unknown else error.detail
        )
        refusal = Refusal(error.status_code, "NOT_FOUND" if is_unknown else "BAD_REQUEST", message)
        headers |= error.headers or {}
    else:
        refusal = as_refusal(error)
    return api.as_json(refusal.body, refusal.status, headers | refusal.headers)
