"""The tasks extension: a call that is held for approval is a task, with the call's id."""

from collections.abc import Callable
from typing import Any

from mcp import MCPError, Method, types
from mcp.server import Server

from toolcrib.api.mcp import tools
from toolcrib.api.mcp.channel import Request, is_modern
from toolcrib.calls.call import Call, Reply
from toolcrib.calls.pipeline import Pipeline
from toolcrib.calls.record import HELD, OPEN, REPEAT_WINDOW, CallRecord
from toolcrib.core import times
from toolcrib.core.caller import Owner
from toolcrib.core.errors import RequestError
from toolcrib.sources.mcp.exchange import Message

EXTENSION = "io.modelcontextprotocol/tasks"
_CANCELLED_BY = "its own client"


class _Params(types.RequestParams):
    task_id: str


class _Result(types.Result):
    model_config = {"extra": "allow"}


class Tasks:
    def __init__(self, pipeline: Pipeline, call_for: Callable[[Request], Call]) -> None:
        self._pipeline = pipeline
        self._call_for = call_for

    def add_to(self, server: Server[Any]) -> None:
        server.extensions[EXTENSION] = {}
        handlers = {"get": self._get, "update": self._update, "cancel": self._cancel}
        for name, handler in handlers.items():
            server.add_method(
                Method(f"tasks/{name}", _Params, _Result, name_param="taskId"), handler
            )

    async def task_for(self, request: Request, reply: Reply) -> Message | None:
        """A held call as a task, if the client declares the extension. Otherwise None."""
        is_held = isinstance(reply.result, dict) and reply.result.get("status") == HELD
        if is_held and _knows_tasks(request):
            entry = await self._pipeline.find(reply.call_id)
            if entry and entry.held_until is not None:
                return {"resultType": "task", **_task(entry), "status": "working"}
        return None

    async def _get(self, request: Request, params: _Params) -> _Result:
        entry = await self._held_call(request, params)
        task = _task(entry)
        if task["status"] == "completed":
            call = self._call_for(request)
            await self._pipeline.conversations.expose(call.profile, call.caller, entry)
            files = await self._pipeline.files_of(entry)
            reply = Reply(bool(entry.ok), entry.id, entry.result, None, files, entry.structured)
            task["result"] = tools.result(reply, modern=True)
        return _Result.model_validate(task)

    async def _update(self, request: Request, params: _Params) -> _Result:
        """A task here asks for no input: the client's word cannot stand for the operator's."""
        await self._held_call(request, params)
        return _Result()

    async def _cancel(self, request: Request, params: _Params) -> _Result:
        entry = await self._held_call(request, params)
        try:
            await self._pipeline.reject(entry.id, _CANCELLED_BY, "The client cancelled it.")
        except RequestError as error:
            if error.status != 409:  # one that was decided already stays as it is
                raise
        return _Result()

    async def _held_call(self, request: Request, params: _Params) -> CallRecord:
        if not is_modern(request):
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found", request.method)
        if not _knows_tasks(request):
            needs: Message = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
            message = f"Declare the extension {EXTENSION}."
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, message, needs)
        call = self._call_for(request)
        owner, entry = (
            Owner.of_calls(call.profile, call.caller),
            await self._pipeline.find(params.task_id),
        )
        if not (entry and entry.held_until and owner.sees(entry.profile, entry.user_id)):
            raise MCPError(types.INVALID_PARAMS, f"There is no task '{params.task_id[:80]}'.")
        return entry


def _knows_tasks(request: Request) -> bool:
    declared = request.session.client_capabilities
    return is_modern(request) and EXTENSION in ((declared and declared.extensions) or {})


def _task(entry: CallRecord) -> Message:
    ended = "cancelled" if entry.decided_by == _CANCELLED_BY else "completed"
    kept_for = (entry.held_until or entry.started_at) - entry.started_at
    return {
        "taskId": entry.id,
        "status": "working" if entry.state in OPEN else ended,
        **({"statusMessage": "Waiting for approval."} if entry.state == HELD else {}),
        "createdAt": times.iso(entry.started_at),
        "lastUpdatedAt": times.iso(entry.decided_at or entry.started_at),
        "ttlMs": (kept_for + REPEAT_WINDOW) * 1000 // times.SECOND,
        "pollIntervalMs": 1000,
    }
