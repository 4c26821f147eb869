"""A profile as an MCP server. This module is the route; the others load the SDK, which is slow."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Request
from starlette.types import Receive, Scope, Send

from toolcrib.api.access import caller_of, header
from toolcrib.api.gate import is_loopback
from toolcrib.core.background import import_late
from toolcrib.core.errors import RequestError
from toolcrib.core.settings import Cors
from toolcrib.service import Service

# Many clients do not follow the redirect that a trailing slash would get.
PATHS = ("/profiles/{profile_id}/mcp", "/profiles/{profile_id}/mcp/")


class McpEndpoint:
    """An ASGI application, which makes the transport at its first request."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._transport: Any = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._transport = None
        try:
            yield
        finally:
            if self._transport:
                await self._transport.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        caller = await caller_of(request, request.path_params["profile_id"])
        profile = await self._service.pipeline.profile_for(caller, "mcp")
        if origin := header(scope, b"origin"):
            self._check_origin(origin)
        if self._transport is None:
            module = await import_late("toolcrib.api.mcp.http")
            self._transport = self._transport or module.Transport(self._service)
        await self._transport.serve(request, caller, profile, send)

    def _check_origin(self, origin: str) -> None:
        """Refuse a foreign web page. The protocol demands this, with a key or without."""
        allowed = {origin, "*"} & set(self._service.settings.section(Cors, "cors").origins)
        if not (allowed or is_loopback(re.sub(r"^\w+://|:\d+$", "", origin))):
            message = "To let this web page use MCP, add its origin to the setting cors.origins."
            raise RequestError(403, "FORBIDDEN", message)
