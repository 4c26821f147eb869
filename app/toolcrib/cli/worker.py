"""The application as `toolcrib serve` runs it: in a process of its own, which it may tune."""

import asyncio
import gc
import multiprocessing
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from types import FrameType

from fastapi import FastAPI
from sse_starlette.sse import AppStatus

from toolcrib.app import app_for, create_service
from toolcrib.core.background import every
from toolcrib.core.home import Home


def worker_app(home: Home, no_auth: bool, root_path: str) -> FastAPI:
    service = create_service(home, no_auth=no_auth)
    app = app_for(service, root_path=root_path)
    running = app.router.lifespan_context
    # Else a stop signal cuts MCP's streams at once, and a call in its grace loses its reply.
    AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        _on_stop_signal(service.pipeline.deadlines.stop)
        async with running(app), every(1, _end_if_orphaned), every(1, _import_freezer()):
            gc.set_threshold(5000)  # above what calls in flight hold, so they are not walked
            # The loop gives up the GIL many times in a call, and each time waits this long for a
            # busy thread. The default is 5 ms.
            sys.setswitchinterval(0.0005)
            yield

    app.router.lifespan_context = lifespan
    return app


def _import_freezer() -> Callable[[], Awaitable[None]]:
    """Spare each full collection all that the imports made, also those of a feature's first use."""
    frozen_modules = 0

    async def freeze() -> None:
        nonlocal frozen_modules
        if len(sys.modules) > frozen_modules:
            frozen_modules = len(sys.modules)
            gc.freeze()

    return freeze


def _on_stop_signal(stop: Callable[[], None]) -> None:
    """Uvicorn tells the application only after its requests end, and long polls must not wait."""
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
