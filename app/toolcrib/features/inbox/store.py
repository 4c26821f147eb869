"""Agents' messages to the operator, and what they hear back."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import Field
from sqlalchemy import Connection, select

from toolcrib.calls.events import notices
from toolcrib.core import times
from toolcrib.db.rows import (
    AnyRow,
    Instant,
    Line,
    Name,
    Rows,
    add_missing,
    export_all,
    new_id,
    read_cursor,
)
from toolcrib.db.tables import calls, messages, replies


class MessageLine(Line):
    always = ("from", "body", "needs_approval")

    id: Name
    sender: str = Field("", alias="from", max_length=200)
    type: str = "message"
    priority: str = "normal"
    subject: str
    body: str = ""
    needs_approval: bool = False
    status: Name = "unread"
    created_at: Instant


def send(db: Connection, sender: str, **fields: Any) -> str:
    """`fields`: subject, body, type, priority and needs_approval."""
    row = {"id": new_id(), "sender": sender, "status": "unread", "created_at": times.now()}
    db.execute(messages.insert(), row | fields)
    if fields["priority"] == "urgent":
        subject = fields["subject"]
        text = f"Urgent, from {sender}: {subject}"
        notices.add(db, "urgent_message", text, id=row["id"], profile=sender, subject=subject)
    return str(row["id"])


def replies_to(db: Connection, profile: str, cursor: str | None, limit: int) -> Rows:
    """Oldest first. The end of a held call is read from the log, and goes when that is pruned."""
    (after,) = read_cursor(cursor or "0", parts=1)
    query = (
        select(replies, calls.c.state, calls.c.tool, calls.c.result)
        .outerjoin(calls, calls.c.id == replies.c.call_id)
        .where(replies.c.profile == profile, replies.c.seq > after)
        .where(replies.c.call_id.is_(None) | calls.c.id.is_not(None))
    )
    return db.execute(query.order_by(replies.c.seq).limit(limit)).all()


def reply_view(row: AnyRow) -> dict[str, Any]:
    of_call = ("call_id", "tool", "state", "result")
    names = of_call if row.call_id else ("message_id", "body", "approved")
    return {**{name: getattr(row, name) for name in names}, "at": times.iso(row.at)}


def save(db: Connection, lines: Sequence[MessageLine]) -> Counter[str]:
    return add_missing(db, messages, lines)


def export(db: Connection) -> Iterator[dict[str, Any]]:
    return export_all(db, messages, MessageLine)
