"""The SDK's Streamable HTTP transport, with no sessions."""

from typing import cast

from fastapi import Request
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Send

from toolcrib.api.mcp.server import mcp_server
from toolcrib.calls.call import Call
from toolcrib.core.limits import REQUEST_BYTES
from toolcrib.service import Service


class Transport:
    def __init__(self, service: Service) -> None:
        server = mcp_server(service, lambda ctx: cast(Request, ctx.request).scope["call"])
        self.sdk = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=REQUEST_BYTES
        )

    async def serve(self, request: Request, call: Call, send: Send) -> None:
        await self.sdk.handle_request({**request.scope, "call": call}, request.receive, send)
