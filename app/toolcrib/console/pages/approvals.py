"""Held calls. The oldest is first: it expires soonest, and a new one never moves a button."""

import asyncio
from typing import Any

from fastapi import Response
from markupsafe import Markup

from toolcrib.api.operator import calls
from toolcrib.calls import list_store
from toolcrib.console import store
from toolcrib.console.outcomes import outcome
from toolcrib.console.pages.calls import show_call
from toolcrib.console.request import ConsoleRequest, Pages, TheApproversRequest, invalid
from toolcrib.core import jsontext
from toolcrib.core.secrets import BLANK
from toolcrib.db.paging import Page
from toolcrib.db.rows import digest


async def _count(console: ConsoleRequest) -> int:
    return await console.service.db.read(store.count_held, console.operator.profiles)


pages = Pages(counts={"approvals": _count})
router = pages.router


@router.get("/approvals")
async def approvals(console: TheApproversRequest) -> Response:
    only = console.filter(calls.HeldFilter, 25, order="oldest")
    return await console.show(
        "approvals",
        page=await calls.list_approvals(console.service, console.operator, only),
        failed=(await _decided(console, limit=1, cursor=None, retryable=True)).items,
        decided=await _decided(console, limit=8, cursor=None),
    )


@router.get("/approvals/failed")
async def failed_calls(console: TheApproversRequest) -> Response:
    return await console.show("approvals", page=await _decided(console, retryable=True))


@router.get("/approvals/decided")
async def decided_calls(console: TheApproversRequest) -> Response:
    return await console.show("approvals", decided=await _decided(console))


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
    return _done(console, problem or f"Approved, and {call['tool']} ran.", not problem)


@router.post("/approvals/reject")
async def reject(console: TheApproversRequest) -> Response:
    why = calls.Rejection(reason=console.field("reason").strip() or None)
    call = await calls.reject(console.service, console.operator, console.field("id"), why)
    return _done(console, f"Rejected. {call['profile']} will be told.", True)


@pages.panel("tiles")
async def tile(console: ConsoleRequest) -> Markup:
    count = await _count(console)
    return console.part("tiles", tiles=[(count, "To approve", "/approvals", {}, "accent")])


@pages.panel("waiting")
async def waiting(console: ConsoleRequest) -> Markup:
    only = calls.HeldFilter(limit=4, order="oldest")
    page = await calls.list_approvals(console.service, console.operator, only)
    failed = await console.service.db.read(list_store.decided, list_store.Filter(2), True)
    held = page.items + [record.view(listed=True) for record in failed[0]]
    return console.part("held_rows", held=held)


async def _decided(console: ConsoleRequest, retryable: bool = False, **changes: Any) -> Page:
    """The decided calls that fit the page's filters."""
    given = dict(console.filter(calls.HeldFilter, 25)) | changes
    only = list_store.Filter(**given, profiles=console.operator.profiles)
    found, after = await console.service.db.read(list_store.decided, only, retryable)
    return Page(await asyncio.to_thread(calls.listed, found, only.query), after)


def _edit(console: ConsoleRequest) -> calls.Edit | None:
    """The arguments in the card's editor, unless they are still the agent's."""
    text = console.form.get("arguments")
    if text is None or digest(text) == console.field("unedited"):
        return None
    if BLANK in text:
        raise invalid("arguments", f"{BLANK} would be sent as it stands. Write the real value.")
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


def _done(console: ConsoleRequest, notice: str, good: bool) -> Response:
    """Redirect after a decision.

    Without JavaScript it leads to the call's page, as the next card would move under the pointer.
    """
    return console.done(
        notice, good, None if console.is_scripted else f"/approvals/{console.field('id')}"
    )
