"""The SDK's Streamable HTTP transport. Any worker can answer any request."""

import asyncio
import json
import secrets
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import Request
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic_core import from_json
from starlette.types import Message, Send

from toolcrib.api.access import header, identity_of
from toolcrib.api.bodies import json_body
from toolcrib.api.calls import call_from
from toolcrib.api.mcp.client import CHANNEL, Channel, Note
from toolcrib.api.mcp.server import mcp_server
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.core.errors import Unavailable
from toolcrib.core.limits import REQUEST_BYTES
from toolcrib.core.profile import Profile
from toolcrib.db.shared_reads import POLL_SECONDS
from toolcrib.service import Service
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import never

_SHOWS_FORMS = "-forms"
"""Ends the session id of a client that declared elicitation, since nothing else is kept of it."""


class Transport:
    def __init__(self, service: Service) -> None:
        self._service = service
        options: dict[str, Any] = {"stateless": True, "max_request_body_size": REQUEST_BYTES}
        self._json = StreamableHTTPSessionManager(mcp_server(), json_response=True, **options)
        self._events = StreamableHTTPSessionManager(mcp_server(), **options)
        self._started = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        async with self._json.run(), self._events.run():
            self._started.set()
            await never()

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def serve(self, request: Request, caller: Caller, profile: Profile, send: Send) -> None:
        """The reply is plain JSON, unless progress, the log or a question may come before it."""
        scope, body = request.scope, await json_body(request, profile)
        call = call_from(request, caller, profile, "", None)
        channel = Channel(self._service, lambda: call, await identity_of(request))
        if header(scope, b"mcp-protocol-version") in (None, *HANDSHAKE_PROTOCOL_VERSIONS):
            send = await self._follow_session(channel, header(scope, b"mcp-session-id"), body, send)
        wanted = channel.log_level or b'"progressToken"' in body or b'logLevel"' in body
        if wanted or channel.send_request:
            channel.streams = "text/event-stream" in (header(scope, b"accept") or "")
        ended = asyncio.Event()
        if channel.streams:
            call.gone = ended.wait  # the SDK itself listens for the hang-up then
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        await self._started.wait()
        try:
            sdk = self._events if channel.streams else self._json
            await sdk.handle_request({**scope, CHANNEL: channel}, receive, send)
        finally:
            ended.set()

    async def _follow_session(
        self, channel: Channel, session_id: str | None, body: bytes, send: Send
    ) -> Send:
        """Handle what the stateless SDK omits: session ids, answers, cancelling, the log level.

        An id only tells one client's requests from another's. It is stored nowhere.
        """
        call, session_id = channel.new_call(), session_id or ""
        channel.session = note = partial(Note, self._service.db, call.caller, session_id)
        if call.profile.asks_user and session_id.endswith(_SHOWS_FORMS):
            channel.send_request = partial(_send_event, send)
        match _small_message(body):
            case {"method": "initialize", "params": {"capabilities": {"elicitation": dict(modes)}}}:
                return _with_session_id(send, _SHOWS_FORMS if "form" in (modes or ["form"]) else "")
            case {"method": "initialize"}:
                return _with_session_id(send)
            case {"id": request_id, "result": {"action": str(action)}}:
                await note("answer", str(request_id)).put({"action": action})
            case {"id": request_id, "error": _}:
                await note("answer", str(request_id)).put({"action": "cancel"})
            case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
                await note("cancel", str(request_id)).put(times.now())
                await asyncio.sleep(2 * POLL_SECONDS)  # so that it has stopped when we answer
            case {"method": "tools/call", "params": {"name": str(name)}} if session_id:
                # Only a mounted server logs, and the query would double a small call's cost.
                if not isinstance(self._service.registry.tools.get(name), BuiltinTool):
                    with suppress(Unavailable):
                        channel.log_level = await note("log level").get()
        return send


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
