"""MCP over Streamable HTTP. It keeps no sessions, so any worker can answer any request."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import cast

from fastapi import APIRouter, FastAPI, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from toolcrib.api.access import profile_of
from toolcrib.api.calls import call_from
from toolcrib.api.gate import is_loopback
from toolcrib.core.context import never
from toolcrib.core.errors import RequestError
from toolcrib.core.limits import REQUEST_BYTES
from toolcrib.core.settings import Cors
from toolcrib.service import Service


class Sdk:
    """The SDK's transport. Its import would double the start time, so the first request does it."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._wanted = asyncio.Event()
        self._app: asyncio.Future[ASGIApp] = asyncio.Future()

    async def app(self) -> ASGIApp:
        self._wanted.set()
        return await asyncio.shield(self._app)

    async def run(self) -> None:
        await self._wanted.wait()
        try:
            await asyncio.to_thread(import_module, "toolcrib.api.mcp_server")
            from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

            from toolcrib.api.mcp_server import mcp_server

            manager = StreamableHTTPSessionManager(
                mcp_server(self._service, lambda ctx: cast(Request, ctx.request).scope["call"]),
                json_response=True,
                stateless=True,
                max_request_body_size=REQUEST_BYTES,
            )
        except Exception as error:
            self._app.set_exception(error)
            return
        async with manager.run():
            self._app.set_result(manager.handle_request)
            await never()


class Endpoint:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        profile = await profile_of(request, request.path_params["profile_id"])
        if origin := request.headers.get("origin"):
            _check_origin(origin, request.app.state.service)
        scope["call"] = call_from(request, profile, "", None)
        await (await request.app.state.mcp.app())(scope, receive, send)


def _check_origin(origin: str, service: Service) -> None:
    """The protocol demands this, with a key or without."""
    if is_loopback(re.sub(r"^\w+://|:\d+$", "", origin)):
        return
    if not {origin, "*"} & set(service.settings.section(Cors, "cors").origins):
        message = "To let this web page use MCP, add its origin to cors.origins in the settings."
        raise RequestError(403, "FORBIDDEN", message)


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.mcp = Sdk(app.state.service)
    task = asyncio.create_task(app.state.mcp.run())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


router = APIRouter(lifespan=_lifespan)
router.add_route("/profiles/{profile_id}/mcp", Endpoint(), include_in_schema=False)  # type: ignore[arg-type]
