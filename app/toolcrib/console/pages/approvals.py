"""Held calls. The oldest is first: it expires soonest, and a new one never moves a button."""

from typing import Any

from fastapi import Response
from markupsafe import Markup

from toolcrib.api.operator import calls
from toolcrib.console import store
from toolcrib.console.outcomes import outcome
from toolcrib.console.request import ConsoleRequest, Pages, TheApproversRequest
from toolcrib.core import jsontext
from toolcrib.core.errors import RequestError
from toolcrib.core.secrets import BLANK


async def _count(console: ConsoleRequest) -> int:
    return await console.service.db.read(store.count_held, console.operator.profiles)


pages = Pages(counts={"approvals": _count})
router = pages.router


@router.get("/approvals")
async def approvals(console: TheApproversRequest) -> Response:
    service, approver = console.service, console.operator
    only = console.filter(calls.HeldFilter, 25, order="oldest")
    decided = await service.db.read(store.last_decided, approver.profiles, 8)
    return await console.show(
        "approvals",
        page=await calls.list_approvals(service, approver, only),
        decided=[entry.view(listed=True) for entry in decided],
    )


@router.get("/approvals/{call_id}")
async def approval(console: TheApproversRequest, call_id: str) -> Response:
    call = await calls.get_approval(console.service, console.operator, call_id)
    return await console.show("call", call=call, section="approvals")


@router.post("/approvals/approve")
async def approve(console: TheApproversRequest) -> Response:
    edit = _edit(console.form["arguments"]) if "arguments" in console.form else None
    call = await _approve(console, console.field("id"), console.field("shown"), edit)
    problem = _problem(call)
    return _decided(console, problem or f"Approved, and {call['tool']} ran.", not problem)


@router.post("/approvals/reject")
async def reject(console: TheApproversRequest) -> Response:
    call = await _reject(console, console.field("id"))
    return _decided(console, f"Rejected. {call['profile']} will be told.", True)


@router.post("/approvals/chosen")
async def decide_chosen(console: TheApproversRequest) -> Response:
    approves = console.field("verb") == "approve"

    async def decide(chosen: str) -> str | None:
        call_id, _, shown = chosen.partition(":")
        if approves:
            return _problem(await _approve(console, call_id, shown))
        await _reject(console, call_id)
        return None

    return await console.for_chosen(decide, "Approved and run" if approves else "Rejected")


@pages.panel("tiles")
async def tile(console: ConsoleRequest) -> Markup:
    count = await _count(console)
    return console.part("tiles", tiles=[(count, "To approve", "/approvals", {}, "accent")])


@pages.panel("waiting")
async def waiting(console: ConsoleRequest) -> Markup:
    only = calls.HeldFilter(limit=4, order="oldest")
    page = await calls.list_approvals(console.service, console.operator, only)
    return console.part("held_rows", held=page.items)


async def _approve(
    console: ConsoleRequest, call_id: str, shown: str, edit: calls.Edit | None = None
) -> dict[str, Any]:
    return await calls.approve(console.service, console.operator, call_id, edit, shown or None)


async def _reject(console: ConsoleRequest, call_id: str) -> dict[str, Any]:
    why = calls.Rejection(reason=console.field("reason").strip() or None)
    return await calls.reject(console.service, console.operator, call_id, why)


def _edit(text: str) -> calls.Edit:
    if BLANK in text:
        problem = f"arguments: {BLANK} would be sent as it stands. Write the real value."
        raise RequestError(422, "INVALID_ARGUMENTS", problem)
    return calls.Edit(arguments=typed_arguments(text))


def typed_arguments(text: str) -> dict[str, Any]:
    try:
        if isinstance(arguments := jsontext.loads(text), dict):
            return arguments
        problem = "This must be one JSON object"
    except ValueError as error:
        problem = f"This is not JSON: {error}"
    raise RequestError(422, "INVALID_ARGUMENTS", f"arguments: {problem}.")


def _problem(call: dict[str, Any]) -> str | None:
    """What the approver must know, unless the call simply ran."""
    if call["state"] == "pending_approval":
        return "Nothing ran: the call would now do something else. Look at it again."
    if call["state"] == "running":
        return f"Approved. {call['tool']} is still running: the log will say how it ends."
    result = call["result"] if isinstance(call["result"], dict) else {}
    if not call["ok"]:
        again = " It can be tried again, under Decided." if call["retryable"] else ""
        return f"Approved, but it failed: {result.get('message', call['result'])}{again}"
    label = outcome(call).label
    return None if label == "ok" else f"Approved, but its outcome is '{label}'. See Decided."


def _decided(console: ConsoleRequest, notice: str, good: bool) -> Response:
    """Redirect after a decision.

    Without JavaScript it leads to the call's page, as the next card would move under the pointer.
    """
    is_scripted = "x-requested-with" in console.request.headers
    return console.done(notice, good, None if is_scripted else f"/approvals/{console.field('id')}")
