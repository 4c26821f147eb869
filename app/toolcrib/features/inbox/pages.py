"""Agents' messages in the console, the most urgent first, and the replies."""

from typing import Any

from fastapi import Response
from markupsafe import Markup

from toolcrib.console.request import ConsoleRequest, Pages, TheApproversRequest, invalid
from toolcrib.core.errors import RequestError
from toolcrib.features.inbox import routes, store


async def _count(console: ConsoleRequest) -> int:
    return await console.service.db.read(store.count_waiting, console.operator.profiles)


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
    service, approver, id = console.service, console.operator, console.field("id")
    body, approved = console.field("body"), console.field("approved") or None
    if approved is None and not body.strip():
        raise invalid("body", "Write something first.")
    if approved and not (await routes.get_message(service, id, approver))["needs_approval"]:
        raise RequestError(409, "CONFLICT", "This message asks for no decision.")
    answer = routes.Reply.model_validate({"body": body, "approved": approved})
    sent = await routes.reply_to_message(service, id, answer, approver)
    verdict = {True: ": approved", False: ": declined", None: ""}[answer.approved]
    return _done(console, f"Replied to {sent['from']}{verdict}.", sent)


@router.post("/inbox/read")
async def mark_read(console: TheApproversRequest) -> Response:
    """In bulk, a reply that was typed goes along, as the card is about to leave."""
    if console.field("bulk") and console.field("body").strip():
        return await reply(console)
    read = await routes.mark_message_read(console.service, console.field("id"), console.operator)
    return _done(console, "Marked as read.", read)


@pages.panel("waiting")
async def waiting(console: ConsoleRequest) -> Markup:
    found = await _list(console, waiting=True, order="urgency", limit=5)
    return console.part("message_rows", messages=found)


async def _list(console: ConsoleRequest, **only: Any) -> list[dict[str, Any]]:
    page = await routes.list_messages(console.service, routes.InboxFilter(**only), console.operator)
    return page.items


def _done(console: ConsoleRequest, did: str, message: dict[str, Any]) -> Response:
    """A bulk action counts only the messages that it took out of the queue."""
    if not message["waiting"]:
        return console.done(did)
    if console.field("bulk"):
        return console.done("A question stays until it is approved or declined.", good=False)
    return console.done(f"{did} It still waits for your decision.")
