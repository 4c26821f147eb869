"""Agents' messages to the operator, and what they hear back."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import Field, StrictBool, StringConstraints
from sqlalchemy import Connection, func, select

from toolcrib.calls.events import store as events
from toolcrib.core import times
from toolcrib.core.caller import Caller, Owner
from toolcrib.db.rows import (
    AnyRow,
    IfValid,
    Instant,
    Line,
    Name,
    Rows,
    Word,
    add_missing,
    export_all,
    new_id,
    read_cursor,
)
from toolcrib.db.tables import calls, messages, replies

Lowered = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]


class MessageLine(Line):
    always = ("from", "body", "needs_approval")

    id: Name
    sender: Lowered = Field("", alias="from", max_length=200)
    type: str = "message"
    priority: Lowered = "normal"
    subject: str
    body: str = ""
    needs_approval: bool = False
    status: Word = "unread"
    created_at: Instant
    user_id: Annotated[Name | None, IfValid] = Field(None, alias="user")
    conversation: Annotated[Name | None, IfValid] = None
    approved: Annotated[StrictBool | None, IfValid] = None


def send(db: Connection, sender: Caller, **fields: Any) -> str:
    """Store a message. `fields` are subject, body, type, priority and needs_approval."""
    row = {"id": (message_id := new_id()), "status": "unread", "created_at": times.now()}
    whose = {"sender": sender.profile, "user_id": sender.user, "conversation": sender.conversation}
    db.execute(messages.insert(), row | whose | fields)
    details = {name: fields[name] for name in ("subject", "priority", "needs_approval")}
    events.add(db, "inbox_message", sender, message_id, **details)
    return message_id


def replies_to(db: Connection, owner: Owner, cursor: str | None, limit: int) -> Rows:
    """Replies, oldest first. A held call's end goes when the log is pruned."""
    (after,) = read_cursor(cursor or "0", parts=1)
    theirs = [replies.c.profile == owner.profile]
    if owner.user is not None:
        theirs.append(replies.c.user_id == owner.user)
        after = (
            db.scalar(select(func.min(replies.c.seq)).where(*theirs, replies.c.at == after)) or 0
        )
    query = (
        select(replies, calls.c.state, calls.c.tool, calls.c.result)
        .outerjoin(calls, calls.c.id == replies.c.call_id)
        .where(*theirs, replies.c.seq > after)
        .where(replies.c.call_id.is_(None) | calls.c.id.is_not(None))
    )
    return db.execute(query.order_by(replies.c.seq).limit(limit)).all()


def cursor_after(reply: AnyRow, owner: Owner) -> str:
    """A user gets the reply's time, since its number would count other users' replies."""
    return str(reply.seq if owner.user is None else reply.at)


def reply_view(row: AnyRow) -> dict[str, Any]:
    of_call = ("call_id", "tool", "state", "result")
    names = of_call if row.call_id else ("message_id", "body", "approved")
    return {**{name: getattr(row, name) for name in names}, "at": times.iso(row.at)}


def save(db: Connection, lines: Sequence[MessageLine]) -> Counter[str]:
    return add_missing(db, messages, lines)


def export(db: Connection) -> Iterator[dict[str, Any]]:
    return export_all(db, messages, MessageLine)
