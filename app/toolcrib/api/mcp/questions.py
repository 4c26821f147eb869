"""A mounted server's questions, put to a client of 2026-07-28 as `input_required` results.

The call runs once, on the worker that took it, and waits there. The client repeats its request
with the answers, to any worker, which hands them over and waits for the next reply.
"""

import asyncio
import json
import logging
import secrets
from collections.abc import Awaitable
from functools import partial

from mcp import MCPError, types

from toolcrib.api.mcp.channel import Notes, Request, note_key
from toolcrib.calls.deadlines import Deadlines
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.sources.mcp.exchange import ASK_SECONDS, Message
from toolcrib.toolkit.context import never

log = logging.getLogger(__name__)

PICKUP_SECONDS = 10
LONGEST_CALL_SECONDS = 3600


class Questions:
    def __init__(self, notes: Notes, deadlines: Deadlines) -> None:
        self.notes = notes
        self._deadlines = deadlines

    def start(self, request: Request, caller: Caller) -> "Rounds":
        return Rounds(self, request, caller)

    async def resume(
        self, request: Request, caller: Caller, state: str, answers: Message
    ) -> Message:
        """The call's next reply. A `requestState` serves once, and only the same request."""
        key = _key(request, caller, state)
        if await self.notes.take(f"{key}/asked") is None:
            raise MCPError(types.INVALID_PARAMS, "This requestState is unknown, used or expired.")
        await self.notes.put(f"{key}/answers", dumps(answers), 60, caller.user)
        reply = await self.receive(f"{key}/reply", PICKUP_SECONDS)
        if reply is None and await self.notes.take(f"{key}/answers") is None:
            reply = await self.receive(f"{key}/reply", LONGEST_CALL_SECONDS)
        if reply is None:
            message = "The service stopped while this call ran. It may be partly done."
            raise MCPError(types.INTERNAL_ERROR, message)
        return _unwrap(reply)

    async def receive(self, key: str, seconds: float) -> Message | None:
        note = asyncio.create_task(self.notes.receive(key))
        came = await self._deadlines.wait(note, never, seconds)
        return json.loads(note.result()) if came else None


class Rounds:
    """The replies of one call: the first goes to its request, and the later ones by notes."""

    def __init__(self, questions: Questions, request: Request, caller: Caller) -> None:
        self._questions = questions
        self._notes = questions.notes
        self._user = caller.user
        self._key_for = partial(_key, request, caller)
        self._first: asyncio.Future[Message] = asyncio.Future()
        self._last_asked: str | None = None

    @property
    def has_asked(self) -> bool:
        return self._last_asked is not None

    async def first_reply(self) -> Message:
        return _unwrap(await self._first)

    async def ask(self, questions: Message) -> Message:
        state = secrets.token_urlsafe(24)
        key = self._key_for(state)
        await self._notes.put(f"{key}/asked", "", ASK_SECONDS)
        result = {"resultType": "input_required", "inputRequests": questions, "requestState": state}
        await self._reply({"result": result})
        self._last_asked = key
        if (answers := await self._questions.receive(f"{key}/answers", ASK_SECONDS)) is None:
            raise ToolError("TOOL_FAILED", "The server's question for the user got no answer.")
        return answers

    async def finish(self, work: Awaitable[Message]) -> None:
        try:
            await self._reply({"result": await work})
        except Exception as error:
            await self._reply({"error": as_mcp_error(error).error.model_dump(mode="json")})

    async def _reply(self, reply: Message) -> None:
        if self._last_asked is None:
            self._first.set_result(reply)
        else:
            text = await asyncio.to_thread(dumps, reply)
            await self._notes.put(f"{self._last_asked}/reply", text, ASK_SECONDS, self._user)


def as_mcp_error(error: Exception) -> MCPError:
    if isinstance(error, MCPError):
        return error
    if not isinstance(error, RequestError):
        log.error("An MCP request failed", exc_info=error)
        return MCPError(types.INTERNAL_ERROR, "Internal server error")
    code = types.INVALID_PARAMS if error.status in (400, 403) else types.INTERNAL_ERROR
    return MCPError(code, str(error), {"error": error.code})


def _key(request: Request, caller: Caller, state: str) -> str:
    asked = [(request.params or {}).get(name) for name in ("name", "uri", "arguments")]
    text = json.dumps([caller.conversation, request.method, *asked, state], sort_keys=True)
    return note_key("question", caller, text)


def _unwrap(reply: Message) -> Message:
    if "error" in reply:
        raise MCPError(**reply["error"])
    result: Message = reply["result"]
    return result
