"""The SDK's HTTP transport, and a short cut for the one message that comes by the thousand."""

from typing import Any, cast

from fastapi import Request
from mcp import types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.inbound import (
    InboundModernRoute,
    classify_inbound_request,
    find_duplicated_routing_header,
)
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic_core import from_json
from starlette.types import Message, Send

from toolcrib.api.mcp_server import answer, mcp_server
from toolcrib.api.replies import Json
from toolcrib.calls.call import Call
from toolcrib.core.limits import REQUEST_BYTES
from toolcrib.service import Service


class Transport:
    def __init__(self, service: Service) -> None:
        self._service = service
        server = mcp_server(service, lambda ctx: cast(Request, ctx.request).scope["call"])
        self._stamp = {types.SERVER_INFO_META_KEY: server.server_info_stamp}
        self.sdk = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=REQUEST_BYTES
        )

    async def serve(self, request: Request, call: Call, send: Send) -> None:
        """The SDK doubles a call's cost, so a well-formed one goes straight to the pipeline."""
        body = await request.body()
        if reply := await self._plain_call(request, body, call):
            return await Json(reply)(request.scope, request.receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        return await self.sdk.handle_request({**request.scope, "call": call}, receive, send)

    async def _plain_call(self, request: Request, body: bytes, call: Call) -> dict[str, Any] | None:
        """None for any other message, and for all that the SDK would refuse."""
        headers = dict(request.headers.items())
        if (
            request.method != "POST"
            or headers.get("content-type", "").partition(";")[0] != "application/json"
            or not any(kind in headers.get("accept", "") for kind in ("application/json", "*/*"))
        ):
            return None
        try:
            message = from_json(body)
        except ValueError:
            return None
        match message:
            case {
                "jsonrpc": "2.0",
                "id": id,
                "method": "tools/call",
                "params": {"name": str(name), **more},
            } if type(id) in (int, str) and more.keys() <= {"arguments", "_meta"}:
                version = headers.get("mcp-protocol-version")
            case _:
                return None
        modern = version is not None and version not in HANDSHAKE_PROTOCOL_VERSIONS
        if modern and (
            find_duplicated_routing_header(request.headers.items())
            or not isinstance(
                classify_inbound_request(message, headers=headers), InboundModernRoute
            )
        ):
            return None
        result = await answer(self._service, call, name, more.get("arguments"))
        if modern:
            result["_meta"] |= self._stamp
        else:
            del result["resultType"]
        return {"jsonrpc": "2.0", "id": id, "result": result}
