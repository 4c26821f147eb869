"""The SDK's Streamable HTTP transport. Any worker can answer any request."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from fastapi import Request
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic_core import from_json
from starlette.types import Message, Send

from toolcrib.api.access import header, identity_of
from toolcrib.api.bodies import json_body
from toolcrib.api.mcp.channel import Channel, Notes, Session
from toolcrib.api.mcp.server import McpServer
from toolcrib.calls.call import Call
from toolcrib.core.errors import Unavailable
from toolcrib.core.limits import REQUEST_BYTES
from toolcrib.service import Service

_CHANNEL = "toolcrib.channel"
_SHOWS_FORMS = "-forms"
"""Ends the session id of a client that declared elicitation, since nothing else is kept of it."""


class Transport:
    def __init__(self, service: Service) -> None:
        self._notes = Notes(service.db)
        server = McpServer(service, self._notes, _channel_of).for_sdk()
        self._json, self._events = (
            StreamableHTTPSessionManager(
                server, json_response=as_json, stateless=True, max_request_body_size=REQUEST_BYTES
            )
            for as_json in (True, False)
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._json.run(), self._events.run():
            yield

    async def serve(self, request: Request, call: Call, send: Send) -> None:
        """The reply is plain JSON, unless progress, the log or a question may come before it."""
        scope, body = request.scope, await json_body(request, call.profile)
        channel = Channel(lambda: call, sender=await identity_of(request))
        if header(scope, b"mcp-protocol-version") in (None, *HANDSHAKE_PROTOCOL_VERSIONS):
            label = header(scope, b"mcp-session-id") or ""
            channel.session = Session(self._notes, call.caller, label)
            send = await self._follow_session(channel, channel.session, body, send)
        takes_events = "text/event-stream" in (header(scope, b"accept") or "")
        session, may_ask = channel.session, call.profile.asks_user and takes_events
        wanted = channel.log_level or b'"progressToken"' in body or b'logLevel"' in body
        if may_ask and session and session.id.endswith(_SHOWS_FORMS):
            session.send_request, wanted = partial(_send_event, send), True
        channel.streams = bool(wanted) and takes_events
        ended = asyncio.Event()
        if channel.streams:
            call.gone = ended.wait  # the SDK itself listens for the hang-up then
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        try:
            sdk = self._events if channel.streams else self._json
            await sdk.handle_request({**scope, _CHANNEL: channel}, receive, send)
        finally:
            ended.set()

    async def _follow_session(
        self, channel: Channel, session: Session, body: bytes, send: Send
    ) -> Send:
        """Handle what the stateless SDK omits: session ids, answers, cancelling, the log level."""
        match _small_message(body):
            case {"method": "initialize", "params": {"capabilities": {"elicitation": dict(modes)}}}:
                return _with_session_id(send, _SHOWS_FORMS if "form" in (modes or ["form"]) else "")
            case {"method": "initialize"}:
                return _with_session_id(send)
            case {"id": request_id, "result": {"action": str(action)}}:
                await session.answer(request_id, action)
            case {"id": request_id, "error": _}:
                await session.answer(request_id, "cancel")
            case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
                await session.cancel(request_id)
            case {"method": "tools/call"} if session.id:
                with suppress(Unavailable):
                    channel.log_level = await session.log_level()
        return send


def _channel_of(request: Any) -> Channel:
    channel: Channel = request.request.scope[_CHANNEL]
    return channel


def _small_message(body: bytes) -> Any:
    with suppress(ValueError):
        return from_json(body) if len(body) < 100_000 else None
    return None


async def _send_event(send: Send, message: dict[str, Any]) -> None:
    """Add to a reply's stream. The SDK sends no request without a session in this process."""
    event = f"event: message\ndata: {json.dumps(message)}\n\n"
    await send({"type": "http.response.body", "body": event.encode(), "more_body": True})


def _with_session_id(send: Send, suffix: str = "") -> Send:
    async def labelled(message: Message) -> None:
        if message["type"] == "http.response.start":
            label = (b"mcp-session-id", (secrets.token_hex(16) + suffix).encode())
            message = {**message, "headers": [*message["headers"], label]}
        await send(message)

    return labelled
