"""The ASGI application."""

import asyncio
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.metadata import version
from types import FrameType

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from toolcrib.api import calls, health, mcp, tools, turns
from toolcrib.api.docs import add_docs
from toolcrib.api.gate import Gate
from toolcrib.api.replies import Json, answer_failures
from toolcrib.core.background import every
from toolcrib.core.home import Home
from toolcrib.ops.metrics import routes as metrics
from toolcrib.service import Service

_FOR_THE_OPERATOR = ("toolcrib.api.operator", "toolcrib.console")


def create_app(home: Home | None = None, *, no_auth: bool = False, root_path: str = "") -> ASGIApp:
    service = Service(home or Home.find(), no_auth=no_auth)
    routed = _OperatorOnDemand(agent_routes(service))
    return Gate(calls.StraightToCall(routed, service), service, root_path)


def agent_routes(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        _on_stop_signal(service.pipeline.deadlines.stop)
        async with service.running(), every(1, _end_if_orphaned):
            gc.freeze()  # else each full collection walks all that the imports made
            gc.set_threshold(5000)  # above what calls in flight hold, so they are not walked
            yield

    app = FastAPI(
        title="Toolcrib",
        summary="Tools for LLM agents: only those that a profile allows, every call on record.",
        version=version("toolcrib"),
        lifespan=lifespan,
        default_response_class=Json,
        generate_unique_id_function=lambda route: route.name,
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = service
    app.add_middleware(
        ProxyHeadersMiddleware, os.environ.get("FORWARDED_ALLOW_IPS", "127.0.0.1,::1")
    )
    answer_failures(app)
    for routes in (calls, turns, mcp, tools, health, metrics):
        app.include_router(routes.router)
    add_docs(app)
    return app


def add_operator_routes(app: FastAPI) -> None:
    for module in _FOR_THE_OPERATOR:
        app.include_router(import_module(module).router)


class _OperatorOnDemand:
    """Agents need neither the operator's routes nor the console, and both are slow to build."""

    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._added = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._added and scope["type"] == "http":
            path = scope["path"].removeprefix(scope["root_path"])
            if not path.startswith(("/profiles", "/healthz", "/readyz", "/metrics")):
                await self._add()
        await self._app(scope, receive, send)

    async def _add(self) -> None:
        for module in _FOR_THE_OPERATOR:
            await asyncio.to_thread(import_module, module)
        if not self._added:
            self._added = True
            add_operator_routes(self._app)


def _on_stop_signal(stop: Callable[[], None]) -> None:
    """Uvicorn tells the application only after its requests end, and long polls must not wait."""
    if threading.current_thread() is not threading.main_thread():
        return
    loop = asyncio.get_running_loop()
    uvicorns = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def handle(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(stop)
        if callable(handler := uvicorns[signal.Signals(number)]):
            handler(number, frame)

    for number, handler in uvicorns.items():
        if callable(handler):
            signal.signal(number, handle)


async def _end_if_orphaned() -> None:
    """Left alone, a worker would outlive a killed supervisor and keep its port."""
    if (supervisor := multiprocessing.parent_process()) and not supervisor.is_alive():
        signal.raise_signal(signal.SIGTERM)
