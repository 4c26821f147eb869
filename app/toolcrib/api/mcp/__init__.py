"""A profile as an MCP server. This module is the route; the others load the SDK, which is slow."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI, Request
from starlette.types import Receive, Scope, Send

from toolcrib.api.access import caller_of
from toolcrib.api.calls import call_from
from toolcrib.api.gate import is_loopback
from toolcrib.core.errors import RequestError
from toolcrib.core.settings import Cors
from toolcrib.service import Service
from toolcrib.sources.mcp.sdk import import_with_sdk
from toolcrib.toolkit.context import never


class Endpoint:
    """A class, since a function would be taken for a route that returns its response."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        caller = await caller_of(request, request.path_params["profile_id"])
        profile = await request.app.state.service.pipeline.profile_for(caller, "mcp")
        if origin := request.headers.get("origin"):
            _check_origin(origin, request.app.state.service)
        request.app.state.mcp_wanted.set()
        transport = await asyncio.shield(request.app.state.mcp_transport)
        await transport.serve(request, call_from(request, caller, profile, "", None), send)


def _check_origin(origin: str, service: Service) -> None:
    """Refuse a foreign web page. The protocol demands this, with a key or without."""
    if is_loopback(re.sub(r"^\w+://|:\d+$", "", origin)):
        return
    if not {origin, "*"} & set(service.settings.section(Cors, "cors").origins):
        message = "To let this web page use MCP, add its origin to cors.origins in the settings."
        raise RequestError(403, "FORBIDDEN", message)


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    """Make the transport at the first request, and keep it running."""
    wanted = app.state.mcp_wanted = asyncio.Event()
    made = app.state.mcp_transport = asyncio.get_running_loop().create_future()

    async def run() -> None:
        await wanted.wait()
        try:
            module = await import_with_sdk("toolcrib.api.mcp.http")
            transport = module.Transport(app.state.service)
            async with transport.running():
                made.set_result(transport)
                await never()
        except Exception as error:
            made.set_exception(error)

    task = asyncio.create_task(run())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


router = APIRouter(lifespan=_lifespan)
# Many clients do not follow the redirect that a trailing slash would get.
for path in ("/profiles/{profile_id}/mcp", "/profiles/{profile_id}/mcp/"):
    router.add_route(path, Endpoint(), include_in_schema=False)  # type: ignore[arg-type]
