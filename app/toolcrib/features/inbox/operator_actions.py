"""What the operator does about messages: list, read and reply."""

from typing import Any

from sqlalchemy import Connection, select

from toolcrib.core import times
from toolcrib.core.errors import RequestError
from toolcrib.db.paging import Item, Page, newest, page_of
from toolcrib.db.rows import AnyRow, cursor_of
from toolcrib.db.tables import messages, replies


def mark_read(db: Connection, message_id: str) -> dict[str, Any]:
    unread = (messages.c.id == message_id, messages.c.status == "unread")
    db.execute(messages.update().where(*unread).values(status="read"))
    return _message(db, message_id)


def reply(db: Connection, message_id: str, body: str, approved: bool | None) -> dict[str, Any]:
    row = {"message_id": message_id, "body": body, "approved": approved, "at": times.now()}
    db.execute(replies.insert(), {"profile": _message(db, message_id)["from"], **row})
    db.execute(messages.update().where(messages.c.id == message_id).values(status="replied"))
    return _message(db, message_id)


def _message(db: Connection, message_id: str) -> dict[str, Any]:
    row = db.execute(messages.select().where(messages.c.id == message_id)).first()
    if row is None:
        raise RequestError(404, "NOT_FOUND", f"The inbox has no message '{message_id[:80]}'.")
    add_replies(db, [shown := message_view(row)])
    return shown


def inbox(
    db: Connection, cursor: str | None, limit: int, profile: str | None, status: str | None
) -> Page:
    query = select(messages)
    if profile is not None:
        query = query.where(messages.c.sender == profile)
    if status is not None:
        query = query.where(messages.c.status == status)
    page = page_of(newest(db, messages, query, cursor, limit), limit, message_view, cursor_of)
    add_replies(db, page.items)
    return page


def message_view(row: AnyRow) -> Item:
    names = ("type", "priority", "subject", "body", "needs_approval", "status")
    shown = {"id": row.id, "from": row.sender, **{name: getattr(row, name) for name in names}}
    return {**shown, "created_at": times.iso(row.created_at), "replies": []}


def add_replies(db: Connection, shown: list[Item]) -> None:
    by_id = {message["id"]: message for message in shown}
    query = select(replies).where(replies.c.message_id.in_(by_id)).order_by(replies.c.seq)
    for row in db.execute(query):
        reply = {"body": row.body, "approved": row.approved, "at": times.iso(row.at)}
        by_id[row.message_id]["replies"].append(reply)
