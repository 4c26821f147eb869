"""Agents' messages in the console, the most urgent first, and the replies."""

from typing import Any

from fastapi import Response
from markupsafe import Markup

from toolcrib.console.visit import ConsoleRequest, Pages, TheApproversVisit
from toolcrib.features.inbox import operator_actions, routes


async def _count(visit: ConsoleRequest) -> int:
    return await visit.service.db.read(operator_actions.count_waiting, visit.operator.profiles)


pages = Pages(counts={"inbox": _count})
router = pages.router


@router.get("/inbox")
async def messages(visit: TheApproversVisit) -> Response:
    """Those that wait, unless the filter asks for others."""
    if {"waiting", "status"} & visit.query.keys():
        only, earlier = visit.filter(routes.InboxFilter, 25), []
    else:
        only = visit.filter(routes.InboxFilter, 25, waiting=True, order="urgency")
        earlier = await _list(visit, profile=only.profile, user=only.user, waiting=False, limit=5)
    page = await routes.list_messages(visit.service, only, visit.operator)
    return await visit.show("inbox", page=page, earlier=earlier)


@router.get("/inbox/{message_id:path}")
async def message(visit: TheApproversVisit, message_id: str) -> Response:
    found = await routes.get_message(visit.service, message_id, visit.operator)
    return await visit.show("message", message=found)


@router.post("/inbox/reply")
async def reply(visit: TheApproversVisit) -> Response:
    answer = routes.Reply.model_validate(
        {"body": visit.field("body"), "approved": visit.field("approved") or None}
    )
    sent = await routes.reply_to_message(visit.service, visit.field("id"), answer, visit.operator)
    verdict = {True: ": approved", False: ": declined", None: ""}[answer.approved]
    return visit.done(f"Replied to {sent['from']}{verdict}.{_still_waits(sent)}")


@router.post("/inbox/read")
async def mark_read(visit: TheApproversVisit) -> Response:
    read = await routes.mark_message_read(visit.service, visit.field("id"), visit.operator)
    return visit.done(f"Marked as read.{_still_waits(read)}")


@router.post("/inbox/chosen")
async def act_on_chosen(visit: TheApproversVisit) -> Response:
    service, approver, verb = visit.service, visit.operator, visit.field("verb")

    async def act(id: str) -> str | None:
        if verb not in ("approve", "decline"):
            await routes.mark_message_read(service, id, approver)
        elif (await routes.get_message(service, id, approver))["needs_approval"]:
            decision = routes.Reply(approved=verb == "approve")
            await routes.reply_to_message(service, id, decision, approver)
        else:
            return "It asks for no decision."
        return None

    did = {"approve": "Approved", "decline": "Declined"}.get(verb, "Marked as read")
    return await visit.for_chosen(act, did)


@pages.panel("tiles")
async def tile(visit: ConsoleRequest) -> Markup:
    return visit.part("tiles", tiles=[(await _count(visit), "To answer", "/inbox", {}, "accent")])


@pages.panel("waiting")
async def waiting(visit: ConsoleRequest) -> Markup:
    found = await _list(visit, waiting=True, order="urgency", limit=5)
    return visit.part("message_rows", messages=found)


async def _list(visit: ConsoleRequest, **only: Any) -> list[dict[str, Any]]:
    page = await routes.list_messages(visit.service, routes.InboxFilter(**only), visit.operator)
    return page.items


def _still_waits(message: dict[str, Any]) -> str:
    return " It still waits for your decision." if message["waiting"] else ""
