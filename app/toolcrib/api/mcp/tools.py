"""Tools' definitions and results in MCP's form, and held calls as tasks."""

from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from mcp import MCPError, Method, types
from mcp.server import Server

from toolcrib.api.mcp.channel import OpenResult, Request, is_modern
from toolcrib.auth.identity import Identity
from toolcrib.calls.call import Call, Reply
from toolcrib.calls.pipeline import Pipeline
from toolcrib.calls.policy import may_ask
from toolcrib.calls.record import HELD, OPEN, REPEAT_WINDOW, CallRecord
from toolcrib.calls.registry import Listed
from toolcrib.core import times
from toolcrib.core.caller import Owner
from toolcrib.core.errors import RequestError
from toolcrib.core.jsontext import as_text
from toolcrib.core.profile import Profile
from toolcrib.sources.mcp.exchange import Message
from toolcrib.sources.mcp.relay import FOR_THE_CLIENT, ServerTool
from toolcrib.sources.mcp.results import blocks_of
from toolcrib.sources.mount import SHOWN_TYPES
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.result import File

_OPEN_WORLD = ("web_search", "email", "bash", "bash_job")
EXTENSION = "io.modelcontextprotocol/tasks"
_CANCELLED_BY = "its own client"


def definition(listed: Listed, profile: Profile) -> Message:
    tool, shown = listed.tool, listed.definition
    actions = [tool.actions[name] for name in listed.actions]
    hints = {
        "readOnlyHint": all(action.effect == "read" or action.read_only for action in actions),
        "destructiveHint": any(action.destructive for action in actions),
    }
    if isinstance(tool, ServerTool):
        hints |= {k: v for k, v in tool.listed.get("annotations", {}).items() if k not in hints}
        # Clients refuse a result without the declared data, as that of a held call would be.
        keys = ["title", "icons", "_meta", *([] if may_ask(profile, tool) else ["outputSchema"])]
        more = {key: tool.listed[key] for key in keys if key in tool.listed}
        if own := tool.own_schema(profile.fixed_arguments(tool.name)):
            more["inputSchema"] = own
    else:
        hints["idempotentHint"] = hints["readOnlyHint"]
        hints["openWorldHint"] = not isinstance(tool, BuiltinTool) or tool.name in _OPEN_WORLD
        words = tool.name.replace("__", ": ").replace("_", " ")
        more = {"title": words[:1].upper() + words[1:]}
    return {
        "name": shown["name"],
        "description": shown["description"],
        "inputSchema": shown["parameters"],
        "annotations": hints,
        **more,
    }


def result(reply: Reply, modern: bool) -> Message:
    """A reply as a tool result. Its text is complete, since some clients show nothing else."""
    if not reply.ok:
        raise_for_client(reply.result)
    kept = reply.structured or {}
    content = blocks_of(reply.result, reply.files, kept)
    content = content or [_text(reply.result), *_blocks(reply.files, reply.call_id)]
    meta = {**kept.get("_meta", {}), "toolcrib/call_id": reply.call_id}
    meta |= {"toolcrib/repairs": reply.repairs} if reply.repairs else {}
    answer = {"content": content, "isError": not reply.ok, "resultType": "complete", "_meta": meta}
    data = kept.get("structuredContent")
    if data is not None and (modern or isinstance(data, dict)):
        answer["structuredContent"] = data
    return answer


def refusal(error: RequestError) -> Message:
    """An HTTP error as a tool result, since most clients end the run on a protocol error."""
    wait = {"retry_after": error.retry_after} if error.retry_after else {}
    content = [_text({"error": error.code, "message": str(error), **wait})]
    return {"content": content, "isError": True, "resultType": "complete"}


def raise_for_client(failure: Any) -> None:
    """Pass on a mounted server's protocol error, if the client is to act on it."""
    match failure:
        case {"error": "TOOL_FAILED", "mcp_code": code, "message": message} if (
            code in FOR_THE_CLIENT
        ):
            raise MCPError(code, message, failure.get("data"))


def _text(value: Any) -> Message:
    return {"type": "text", "text": as_text(value)}


def _blocks(files: Sequence[File], call_id: str) -> list[Message]:
    blocks: list[Message] = []
    for file in files:
        data, kind = file.as_json()["data"], file.media_type
        if kind in SHOWN_TYPES or kind.startswith("audio/"):
            blocks.append({"type": kind.partition("/")[0], "data": data, "mimeType": kind})
        else:
            uri = f"toolcrib://calls/{call_id}/{quote(file.name, safe='')}"
            resource = {"uri": uri, "mimeType": kind, "blob": data}
            blocks.append({"type": "resource", "resource": resource})
    return blocks


class _Params(types.RequestParams):
    task_id: str


class Tasks:
    """The tasks extension: a call that is held for approval is a task, with the call's id."""

    def __init__(self, pipeline: Pipeline, call_for: Callable[[Request], Call]) -> None:
        self._pipeline = pipeline
        self._call_for = call_for

    def add_to(self, server: Server[Any]) -> None:
        server.extensions[EXTENSION] = {}
        handlers = {"get": self._get, "update": self._update, "cancel": self._cancel}
        for name, handler in handlers.items():
            method = Method(f"tasks/{name}", _Params, OpenResult, name_param="taskId")
            server.add_method(method, handler)

    async def task_for(self, request: Request, reply: Reply) -> Message | None:
        """A held call as a task, if the client declares the extension. Otherwise None."""
        is_held = isinstance(reply.result, dict) and reply.result.get("status") == HELD
        if is_held and _knows_tasks(request):
            record = await self._pipeline.find(reply.call_id)
            if record and record.held_until is not None:
                return {"resultType": "task", **_task(record), "status": "working"}
        return None

    async def _get(self, request: Request, params: _Params) -> OpenResult:
        record = await self._held_call(request, params)
        task = _task(record)
        if task["status"] == "completed":
            call = self._call_for(request)
            reply = Reply.of(await self._pipeline.for_reply(call.profile, call.caller, record))
            task["result"] = result(reply, modern=True)
        return OpenResult.model_validate(task)

    async def _update(self, request: Request, params: _Params) -> OpenResult:
        """A task here asks for no input: the client's word cannot stand for the operator's."""
        await self._held_call(request, params)
        return OpenResult()

    async def _cancel(self, request: Request, params: _Params) -> OpenResult:
        record = await self._held_call(request, params)
        try:
            by = Identity("profile", _CANCELLED_BY, self._call_for(request).caller.key)
            await self._pipeline.reject(record.id, by, "The client cancelled it.")
        except RequestError as error:
            if error.status != 409:  # one that was decided already stays as it is
                raise
        return OpenResult()

    async def _held_call(self, request: Request, params: _Params) -> CallRecord:
        if not is_modern(request):
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found", request.method)
        if not _knows_tasks(request):
            needs: Message = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
            message = f"Declare the extension {EXTENSION}."
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, message, needs)
        call = self._call_for(request)
        owner = Owner.of_calls(call.profile, call.caller)
        record = await self._pipeline.find(params.task_id)
        if not (record and record.held_until and owner.sees(record.profile, record.user_id)):
            raise MCPError(types.INVALID_PARAMS, f"There is no task '{params.task_id[:80]}'.")
        return record


def _knows_tasks(request: Request) -> bool:
    declared = request.session.client_capabilities
    return is_modern(request) and EXTENSION in ((declared and declared.extensions) or {})


def _task(record: CallRecord) -> Message:
    ended = "cancelled" if record.decided_by == _CANCELLED_BY else "completed"
    kept_for = (record.held_until or record.started_at) - record.started_at
    return {
        "taskId": record.id,
        "status": "working" if record.state in OPEN else ended,
        **({"statusMessage": "Waiting for approval."} if record.state == HELD else {}),
        "createdAt": times.iso(record.started_at),
        "lastUpdatedAt": times.iso(record.decided_at or record.started_at),
        "ttlMs": (kept_for + REPEAT_WINDOW) * 1000 // times.SECOND,
        "pollIntervalMs": 1000,
    }
