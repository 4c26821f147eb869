"""Held calls. The oldest is first: it expires soonest, and a new one never moves a button."""

from typing import Any

from fastapi import Response
from markupsafe import Markup

from toolcrib.api.operator import calls
from toolcrib.console import store
from toolcrib.console.outcomes import outcome
from toolcrib.console.pages.calls import show_call
from toolcrib.console.request import ConsoleRequest, Pages, TheApproversRequest, invalid
from toolcrib.core import jsontext
from toolcrib.db.paging import Page
from toolcrib.db.rows import digest


async def _count(console: ConsoleRequest) -> int:
    return await console.service.db.read(store.count_held, console.operator.profiles)


pages = Pages(counts={"approvals": _count})
router = pages.router


@router.get("/approvals")
async def approvals(console: TheApproversRequest) -> Response:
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
    return await show_call(console, call, "approvals")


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
