"""What the handlers need to know of the transport that a request came by."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolcrib.api.access import with_meta
from toolcrib.auth.identity import Identity
from toolcrib.calls.call import Call
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.db import Database, Watcher
from toolcrib.db.rows import digest
from toolcrib.db.shared_reads import POLL_SECONDS
from toolcrib.sources.mcp import store
from toolcrib.sources.mcp.exchange import Message

Request = ServerRequestContext[Any]

LOG_LEVEL_SECONDS = 86_400


class OpenResult(types.Result):
    """A result with any fields."""

    model_config = {"extra": "allow"}


def is_modern(request: Request) -> bool:
    """Whether it is of 2026-07-28 or later, which has no handshake."""
    return request.protocol_version in MODERN_PROTOCOL_VERSIONS


@dataclass(slots=True)
class Channel:
    new_call: Callable[[], Call]
    """Makes a call for this client, with no tool or arguments yet."""
    session: "Session | None" = None
    """Set for an HTTP client of 2025-11-25 or earlier."""
    streams: bool = True
    """Whether notifications can go to the client ahead of the reply."""
    log_level: str | None = None
    sender: Identity | None = None
    """Whose key the request has. Over stdio there is none."""

    def call_for(self, request: Request) -> Call:
        """Raises RequestError if the request's `_meta` names someone whom it may not."""
        call = self.new_call()
        call.caller, call.meta = with_meta(call.caller, request.meta), request.meta or {}
        if call.caller.bound:
            call.caller = replace(call.caller, confirms_by_mcp=True)
        call.span_attributes = {
            "mcp.method.name": request.method,
            "mcp.protocol.version": request.protocol_version,
            "jsonrpc.request.id": str(request.request_id),
            "network.transport": "pipe" if request.request is None else "tcp",
        }
        return call


@dataclass(slots=True)
class Session:
    """A label that tells one client's request ids from another's. It is stored nowhere."""

    notes: "Notes"
    caller: Caller
    id: str
    send_request: Callable[[Message], Awaitable[None]] | None = None
    """Puts a request in this reply's stream. Set if the client can show a form."""

    async def ask(self, question: Message) -> Message:
        """The client's answer, which comes in a request of its own, to any worker."""
        assert self.send_request
        request_id = secrets.token_hex(16)
        await self.send_request({"jsonrpc": "2.0", "id": request_id, **question})
        answer: Message = json.loads(await self.notes.receive(self._key("answer", request_id)))
        return answer

    async def answer(self, request_id: object, action: object) -> None:
        await self.notes.put(self._key("answer", request_id), json.dumps({"action": action}), 60)

    async def cancel(self, request_id: object) -> None:
        await self.notes.put(self._key("cancel", request_id), str(times.now()), 60)
        await asyncio.sleep(2 * POLL_SECONDS)  # so that it has stopped when the client is told

    async def cancelled(self, request_id: object, since: int) -> None:
        """Returns once the client cancels this request, by a notification to any worker."""
        # A client with no session may use an id again, so an older note is not about this one.
        while int(await self.notes.receive(self._key("cancel", request_id))) < since:
            pass

    async def set_log_level(self, level: str) -> None:
        await self.notes.put(self._key("log"), level, LOG_LEVEL_SECONDS)

    async def log_level(self) -> str | None:
        return await self.notes.get(self._key("log"))

    def _key(self, kind: str, *about: object) -> str:
        return note_key(kind, self.caller, self.id, *map(str, about))


def note_key(kind: str, caller: Caller, *about: object) -> str:
    """A note's key. It includes the caller, so that no other can read the note."""
    return f"{kind}/{digest([caller.profile, caller.user, caller.key, *about])}"


class Notes:
    """Short-lived messages between workers, since a client's next request may reach any."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._watcher = Watcher(db, store.present)

    async def put(self, key: str, value: str, seconds: float, user: str | None = None) -> None:
        await self._db.write(store.put, key, value, seconds, user)

    async def get(self, key: str) -> str | None:
        return await self._db.read(store.get, key)

    async def take(self, key: str) -> str | None:
        return await self._db.write(store.take, key)

    async def receive(self, key: str) -> str:
        """Wait for a note, and take it."""
        while True:
            await self._watcher.until(key)
            if (value := await self.take(key)) is not None:
                return value
