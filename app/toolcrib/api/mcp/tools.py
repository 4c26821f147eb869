"""Tools over MCP: their definitions, a call with its questions, and held calls as tasks."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from mcp import MCPError, types

from toolcrib.api.decisions import approve_or_reject, as_user
from toolcrib.api.mcp.client import Client, OpenResult, Request, call_for, channel_of, is_modern
from toolcrib.auth.identity import USER, Identity
from toolcrib.calls.call import Reply
from toolcrib.calls.policy import may_ask
from toolcrib.calls.record import HELD, OPEN, REPEAT_WINDOW, CallRecord
from toolcrib.calls.registry import Listed
from toolcrib.calls.review import for_user
from toolcrib.calls.sizes import off_loop, off_loop_if_large
from toolcrib.core import times
from toolcrib.core.caller import Owner
from toolcrib.core.errors import NEEDS_LOGIN, RequestError, ToolError
from toolcrib.core.jsontext import as_text, readable
from toolcrib.core.limits import page
from toolcrib.core.profile import Profile
from toolcrib.service import Service
from toolcrib.sources.mcp.exchange import FOR_THE_CLIENT, Message
from toolcrib.sources.mcp.results import UNCACHED, blocks_of, normalize_result
from toolcrib.sources.mcp.tools import ServerTool
from toolcrib.sources.mount import SHOWN_TYPES
from toolcrib.sources.mounts import Mounts
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import never
from toolcrib.toolkit.result import File

AS_SENT = "as sent"
TASKS = "io.modelcontextprotocol/tasks"
POLL_SECONDS = 0.25
LOGIN_SECONDS = 50  # most clients give a call 60
_OPEN_WORLD = ("web_search", "email", "bash", "bash_job")
_CANCELLED_BY = "its own client"
LIST_CHARS = 500_000
"""Of one page of tools, which the SDK serializes on the event loop."""


async def list_tools(request: Request, params: types.PaginatedRequestParams) -> Message:
    registry, call = channel_of(request).service.registry, call_for(request)
    if not re.fullmatch("[0-9]{1,9}", cursor := params.cursor or "0"):
        raise MCPError(types.INVALID_PARAMS, "This cursor is not from an earlier page.")
    listing = await registry.listing(call.profile, call.in_burst, call.caller)

    def result() -> Message:
        rest = [_definition(each, call.profile) for each in listing[int(cursor) :]]
        shown: Message = {"tools": (first := page(rest, LIST_CHARS))}
        if len(first) < len(rest):
            shown["nextCursor"] = str(int(cursor) + len(first))
        # A mounted server may speak a newer revision than this client, with freer schemas.
        return normalize_result(request.method, request.protocol_version, shown | UNCACHED)

    return await off_loop(result)


def _definition(listed: Listed, profile: Profile) -> Message:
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


async def call_tool(request: Request, params: types.CallToolRequestParams) -> Message:
    try:
        client = Client(request)
    except RequestError as error:
        return _refusal(error)
    call, given = client.call, (params.arguments or {})[AS_SENT]
    # As text, the arguments meet the same limits as on every other route.
    call.tool, call.arguments = (
        params.name,
        await off_loop_if_large(given, partial(json.dumps, given)),
    )
    return await client.answer(partial(_call, request, client))


async def _call(request: Request, client: Client) -> Message:
    channel, call = channel_of(request), client.call
    service, can_confirm = channel.service, call.profile.asks_user and client.shows_forms
    try:
        if can_confirm and (user := as_user(service, channel.sender, call.caller)):
            reply = await _call_and_confirm(service, client, user)
        else:
            reply = await service.pipeline.call(call)
        if not reply.ok and await _has_logged_in(service, client, reply):
            reply = await service.pipeline.call(call)
    except RequestError as error:
        return _refusal(error)
    # They lead back to the call: a cycle that would keep its body until a full collection.
    call.client, call.gone = None, never
    is_held = isinstance(reply.result, dict) and reply.result.get("status") == HELD
    if is_held and _knows_tasks(request):
        record = await service.pipeline.find(reply.call_id)
        if record and record.held_until is not None:
            return {"resultType": "task", **_task(record), "status": "working"}
    result = partial(_result, reply, is_modern(request))
    return await off_loop(result) if reply.files else result()


async def _call_and_confirm(service: Service, client: Client, user: Identity) -> Reply:
    """Make the call, and ask its user about it, or about each call in which its script pauses."""
    pipeline, call, asked = service.pipeline, client.call, set()
    wait = call.profile.policy.approval_wait_seconds if call.wait is None else call.wait
    call.wait, until = 0, time.monotonic() + wait  # any wait for others comes after the question

    async def pause() -> bool:
        """False if the client has gone, or the service is stopping."""
        return await pipeline.deadlines.wait(asyncio.sleep(POLL_SECONDS), call.gone, 60)

    reply = await pipeline.call(call)
    record = await pipeline.find(reply.call_id) if reply.is_pending else None
    while record and record.state in OPEN:
        held = (record.waits_for and await pipeline.find(record.waits_for)) or record
        if held.state == HELD and USER in held.awaits and (held.id, held.shown) not in asked:
            asked.add((held.id, held.shown))
            if (answer := await client.confirm(await _question(held, call.profile))) is not None:
                with suppress(RequestError):  # it was decided or changed, as its record says
                    await approve_or_reject(service, user, held.id, answer, shown=held.shown)
        elif (held.state == HELD and time.monotonic() > until) or not await pause():
            return Reply.of(record)
        record = await pipeline.find(record.id)
    if record is None:
        return reply
    return Reply.of(await pipeline.for_reply(call.profile, call.caller, record))


async def _question(held: CallRecord, profile: Profile) -> str:
    given = for_user(held, profile)
    arguments = await off_loop_if_large(given, lambda: readable(given))
    who = "A script" if held.parent_id else "The agent"
    reason = (held.ruling or {}).get("reason") or ""
    return f"{who} asks to call {held.name} for you. {reason}".strip() + f"\n{arguments}"


async def _has_logged_in(service: Service, client: Client, reply: Reply) -> bool:
    """Whether the call lacked a login, and its user has now opened the page and logged in."""
    failure = reply.result
    if failure.get("error") != NEEDS_LOGIN or "url" not in failure or "retryable" in failure:
        return False  # an approved call, which is `retryable`, is for its approver to try again
    name = failure.get("mount", "")
    asked = {"mode": "url", "url": failure["url"], "message": f"Log in to {name}."}
    question = {"method": "elicitation/create", "params": asked | {"elicitationId": reply.call_id}}

    async def logged_in() -> None:
        while True:
            await asyncio.sleep(1)
            with suppress(ToolError):
                return await service.part(Mounts).check_login(name, client.call.caller)

    with suppress(ToolError):  # the client cannot ask, and so gets the link in the result
        answer = (await client.ask({"login": question})).get("login") or {}
        if answer.get("action") == "accept":
            return await service.pipeline.deadlines.wait(logged_in(), client.gone, LOGIN_SECONDS)
    return False


def _result(reply: Reply, modern: bool) -> Message:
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


def _refusal(error: RequestError) -> Message:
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


class Task(types.RequestParams):
    task_id: str


async def task(request: Request, params: Task) -> OpenResult:
    """The methods of the tasks extension. A held call is a task, with the call's id.

    `tasks/update` does nothing: the client's word cannot stand for an approver's.
    """
    if not is_modern(request):
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found", request.method)
    if not _knows_tasks(request):
        needs: Message = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
        message = f"Declare the extension {TASKS}."
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, message, needs)
    pipeline, call = channel_of(request).service.pipeline, call_for(request)
    owner, record = Owner.of_calls(call.profile, call.caller), await pipeline.find(params.task_id)
    if not (record and record.held_until and owner.sees(record.profile, record.user_id)):
        raise MCPError(types.INVALID_PARAMS, f"There is no task '{params.task_id[:80]}'.")
    if request.method == "tasks/cancel":
        try:
            by = Identity("profile", _CANCELLED_BY, call.caller.key)
            await pipeline.reject(record.id, by, "The client cancelled it.")
        except RequestError as error:
            if error.status != 409:  # one that was decided already stays as it is
                raise
    state = _task(record) if request.method == "tasks/get" else {}
    if state.get("status") == "completed":
        reply = Reply.of(await pipeline.for_reply(call.profile, call.caller, record))
        state["result"] = _result(reply, modern=True)
    return OpenResult.model_validate(state)


def _knows_tasks(request: Request) -> bool:
    declared = request.session.client_capabilities
    return is_modern(request) and TASKS in ((declared and declared.extensions) or {})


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
