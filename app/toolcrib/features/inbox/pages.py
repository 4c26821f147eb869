"""Agents' messages, and the replies."""

from fastapi import Response

from toolcrib.console.visit import TheVisit, page_router
from toolcrib.features.inbox import routes as inbox

router = page_router()


@router.get("/inbox")
async def messages(visit: TheVisit) -> Response:
    page = await inbox.list_messages(
        visit.service, visit.filter(inbox.InboxFilter, 20), visit.operator
    )
    return await visit.show("inbox", page=page)


@router.post("/inbox/reply")
async def reply(visit: TheVisit) -> Response:
    answer = inbox.Reply.model_validate(
        {"body": visit.field("body"), "approved": visit.field("approved") or None}
    )
    message = await inbox.reply_to_message(visit.service, visit.field("id"), answer, visit.operator)
    return visit.done(f"Replied to {message['from']}.")


@router.post("/inbox/read")
async def mark_read(visit: TheVisit) -> Response:
    await inbox.mark_message_read(visit.service, visit.field("id"), visit.operator)
    return visit.done("Marked as read.")
