"""Agents' messages in the console, the most urgent first, and the replies."""

from typing import Any

from fastapi import Response
from markupsafe import Markup

from toolcrib.console.request import ConsoleRequest, Pages, TheApproversRequest
from toolcrib.features.inbox import operator_actions, routes


async def _count(console: ConsoleRequest) -> int:
    return await console.service.db.read(operator_actions.count_waiting, console.operator.profiles)


pages = Pages(counts={"inbox": _count})
router = pages.router


@router.get("/inbox")
async def messages(console: TheApproversRequest) -> Response:
    """Those that wait, unless the filter asks for others."""
    if {"waiting", "status"} & console.query.keys():
        only, earlier = console.filter(routes.InboxFilter, 25), []
    else:
        only = console.filter(routes.InboxFilter, 25, waiting=True, order="urgency")
        earlier = await _list(console, profile=only.profile, user=only.user, waiting=False, limit=5)
    page = await routes.list_messages(console.service, only, console.operator)
    return await console.show("inbox", page=page, earlier=earlier)


@router.get("/inbox/{message_id:path}")
async def message(console: TheApproversRequest, message_id: str) -> Response:
    found = await routes.get_message(console.service, message_id, console.operator)
    return await console.show("message", message=found)


@router.post("/inbox/reply")
async def reply(console: TheApproversRequest) -> Response:
    answer = routes.Reply.model_validate(
        {"body": console.field("body"), "approved": console.field("approved") or None}
    )
    sent = await routes.reply_to_message(
        console.service, console.field("id"), answer, console.operator
    )
    verdict = {True: ": approved", False: ": declined", None: ""}[answer.approved]
    return console.done(f"Replied to {sent['from']}{verdict}.{_still_waits(sent)}")


@router.post("/inbox/read")
async def mark_read(console: TheApproversRequest) -> Response:
    read = await routes.mark_message_read(console.service, console.field("id"), console.operator)
    return console.done(f"Marked as read.{_still_waits(read)}")


@router.post("/inbox/chosen")
async def act_on_chosen(console: TheApproversRequest) -> Response:
    service, approver, verb = console.service, console.operator, console.field("verb")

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
    return await console.for_chosen(act, did)


@pages.panel("tiles")
async def tile(console: ConsoleRequest) -> Markup:
    return console.part(
        "tiles", tiles=[(await _count(console), "To answer", "/inbox", {}, "accent")]
    )


@pages.panel("waiting")
async def waiting(console: ConsoleRequest) -> Markup:
    found = await _list(console, waiting=True, order="urgency", limit=5)
    return console.part("message_rows", messages=found)


async def _list(console: ConsoleRequest, **only: Any) -> list[dict[str, Any]]:
    page = await routes.list_messages(console.service, routes.InboxFilter(**only), console.operator)
    return page.items


def _still_waits(message: dict[str, Any]) -> str:
    return " It still waits for your decision." if message["waiting"] else ""
