"""The call log, a conversation's timeline, the audit, and the queue of held calls."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote

from fastapi import Response
from markupsafe import Markup

from toolcrib.api.operator import calls
from toolcrib.calls import review
from toolcrib.console import store
from toolcrib.console.render import PICTURES, outcome
from toolcrib.console.request import (
    AnyonesRequest,
    ConsoleRequest,
    Pages,
    TheApproversRequest,
    TheAuditorsRequest,
    invalid,
)
from toolcrib.core import jsontext, times
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError
from toolcrib.core.limits import fits
from toolcrib.db.paging import Page
from toolcrib.db.rows import digest


async def _count(console: ConsoleRequest) -> int:
    return await store.count_held(console.service.db, console.operator)


pages = Pages(counts={"approvals": _count})
router = pages.router

LONG_CHARS = 20_000
"""The page of a longer call does not update itself."""


@router.get("/calls")
async def call_list(console: TheAuditorsRequest) -> Response:
    only = console.filter(calls.LogFilter, 50)
    return await console.show(
        "calls",
        page=await calls.list_calls(console.service, only),
        tools=sorted(console.service.registry.tools),
        since=times.iso(only.since),
        until=times.iso(only.until),
        hour_ago=times.iso(times.now() - times.HOUR),
    )


@router.get("/conversation")
async def conversation(console: TheAuditorsRequest, profile: str, conversation: str) -> Response:
    only = console.filter(calls.LogFilter, 100, order="oldest")
    page = await calls.list_calls(console.service, only)
    # With no user named, the filter also finds users' conversations of the same id.
    page.items = [call for call in page.items if call["user"] == only.user]
    caller = Caller(profile, only.user, conversation=conversation)
    return await console.show(
        "conversation",
        page=page,
        exposure=await console.service.db.read(store.first_exposure, caller),
        is_exposed=(await console.service.pipeline.conversations.of(caller).state()).exposed,
    )


@router.get("/calls/{call_id}")
async def call(console: AnyonesRequest, call_id: str) -> Response:
    if not console.reads_log:  # a webhook's notice links here
        held = await calls.get_approval(console.service, console.operator, call_id)
        return await _show_call(console, held, "approvals")
    call = await calls.get_logged_call(console.service, call_id)
    if call["awaits"] and console.is_operator:  # who may decide it here, and so must see all
        call = await calls.get_approval(console.service, console.operator, call_id)
    return await _show_call(console, call, "calls")


async def _show_call(console: ConsoleRequest, call: dict[str, Any], section: str) -> Response:
    service = console.service
    label = await service.db.read(store.key_label, call["key"])
    is_long = not fits([call["arguments"], call["preview"]], LONG_CHARS)
    is_cut = is_long and call["preview"] and console.operator.oversees(call["profile"])
    if is_cut and (held := await service.pipeline.find(call["call_id"])):
        with suppress(RequestError):  # its profile is broken or gone
            profile = service.profiles.get(held.profile)
            valid = await review.unchanged(service.pipeline, profile, held)
            call["preview"] = valid.preview if valid else call["preview"]  # it is stored cut
    inner = None
    if call["tool"] == "run_script" and console.reads_log:
        only = calls.LogFilter(parent=call["call_id"], order="oldest", limit=1000, cursor=None)
        inner = (await calls.list_calls(service, only)).items
    return await console.show(
        "call", call=call, inner=inner, section=section, key_label=label, is_long=is_long
    )


@router.get("/calls/{call_id}/files/{position}")
async def call_file(console: TheAuditorsRequest, call_id: str, position: int) -> Response:
    """A picture is shown. Any other file is a download, and none can run as a page."""
    entry = await console.service.pipeline.find(call_id)
    files = await console.service.pipeline.files_of(entry) if entry else []
    if position not in range(len(files)):
        raise RequestError(404, "NOT_FOUND", "The log has no such file.")
    file = files[position]
    is_picture = file.media_type in PICTURES
    how = "inline" if is_picture else "attachment"
    name = quote(file.name, safe="", errors="replace")
    headers = {
        "Content-Disposition": f"{how}; filename*=UTF-8''{name}",
        "Content-Security-Policy": "sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    media_type = file.media_type if is_picture else "application/octet-stream"
    return Response(file.data, headers=headers, media_type=media_type)


@router.get("/audit")
async def audit(console: TheAuditorsRequest) -> Response:
    only = console.filter(calls.AuditFilter, 50)
    page = await calls.list_audit(console.service, only)
    since, until = times.iso(only.since), times.iso(only.until)
    return await console.show("audit", page=page, since=since, until=until)


@router.get("/approvals")
async def approvals(console: TheApproversRequest) -> Response:
    """The oldest is first: it expires soonest, and a new one never moves a button."""
    only = console.filter(calls.ApprovalFilter, 25, order="oldest")
    return await console.show(
        "approvals",
        page=await _list(console, only),
        failed=await _list(console, only, show="failed", limit=1, cursor=None),
        decided=await _list(console, only, show="decided", limit=8, cursor=None),
    )


@router.get("/approvals/{call_id}")
async def approval(console: TheApproversRequest, call_id: str) -> Response:
    call = await calls.get_approval(console.service, console.operator, call_id)
    return await _show_call(console, call, "approvals")


@router.post("/approvals/approve")
async def approve(console: TheApproversRequest) -> Response:
    if console.field("reason").strip():
        raise invalid("reason", "It goes only with a rejection. Reject the call, or clear this.")
    call_id, shown = console.field("id"), console.field("shown") or None
    call = await calls.approve(console.service, console.operator, call_id, _edit(console), shown)
    problem = _problem(call)
    return console.done(problem or f"Approved, and {call['tool']} ran.", not problem)


@router.post("/approvals/reject")
async def reject(console: TheApproversRequest) -> Response:
    why = calls.Rejection(reason=console.field("reason").strip() or None)
    call = await calls.reject(console.service, console.operator, console.field("id"), why)
    return console.done(f"Rejected. {call['profile']} will be told.")


@pages.panel("waiting")
async def waiting(console: ConsoleRequest) -> Markup:
    only = calls.ApprovalFilter(limit=4, order="oldest")
    held, failed = await _list(console, only), await _list(console, only, show="failed", limit=2)
    return console.part("held_rows", held=held.items + failed.items)


async def _list(console: ConsoleRequest, only: calls.ApprovalFilter, **changes: Any) -> Page:
    only = only.model_copy(update=changes)
    return await calls.list_approvals(console.service, console.operator, only)


def _edit(console: ConsoleRequest) -> calls.Edit | None:
    """The arguments in the card's editor, unless they are still the agent's."""
    text = console.form.get("arguments")
    if text is None or digest(text) == console.field("unedited"):
        return None
    return calls.Edit(arguments=typed_arguments(text))


def typed_arguments(text: str) -> dict[str, Any]:
    try:
        arguments = jsontext.loads(text)
    except ValueError as error:
        raise invalid("arguments", f"This is not JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise invalid("arguments", "This must be one JSON object.")
    return arguments


def _problem(call: dict[str, Any]) -> str | None:
    """What the approver must know, unless the call simply ran."""
    if call["state"] == "pending_approval" and call["approved"]:
        return f"Approved. Nothing has run: it still waits for: {', '.join(call['awaits'])}."
    if call["state"] == "pending_approval":
        return "Nothing ran: the call would now do something else. Look at it again."
    if call["state"] == "running":
        return f"Approved. {call['tool']} is still running: the log will say how it ends."
    result = call["result"] if isinstance(call["result"], dict) else {}
    if not call["ok"]:
        again = " It can be tried again." if call["retryable"] else ""
        return f"Approved, but it failed: {result.get('message', call['result'])}{again}"
    label = outcome(call).label
    return None if label == "ok" else f"Approved, but its outcome is '{label}'."
