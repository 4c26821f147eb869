"""Agents' messages to the operator, and the replies to them.

`profiles` limits an approver to the messages of its own profiles. None means all.
"""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, case, func, select, text, tuple_

from toolcrib.calls.events import store as events
from toolcrib.calls.store import add_reply
from toolcrib.core import times
from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import RequestError
from toolcrib.db.paging import Item, Page, cursor_of, matching, newest_page, page_of, read_cursor
from toolcrib.db.rows import AnyRow, AnySelect, Rows, new_id, total_bytes
from toolcrib.db.tables import MESSAGE_WAITS, calls, messages, replies

Profiles = Collection[str] | None

# Spelled as in its partial index, which SQLite would not use otherwise.
WAITING = text(f"({MESSAGE_WAITS})")
_SETTLED = text(f"NOT ({MESSAGE_WAITS})")
_PRIORITY = case({"urgent": 3, "high": 2, "low": 0}, value=messages.c.priority, else_=1)
_URGENCY = (_PRIORITY * 2 + case((messages.c.needs_approval, 1), else_=0)).label("urgency")


def send(db: Connection, sender: Caller, **fields: Any) -> str:
    """Store a message. `fields` are subject, body, type, priority and needs_approval."""
    row = {"id": (message_id := new_id()), "status": "unread", "created_at": times.now()}
    whose = {"sender": sender.profile, "user_id": sender.user, "conversation": sender.conversation}
    db.execute(messages.insert(), row | whose | {"group_id": sender.group} | fields)
    details = {name: fields[name] for name in ("subject", "priority", "needs_approval")}
    events.add(db, "inbox_message", sender, message_id, **details)
    return message_id


def replies_to(db: Connection, owner: Owner, cursor: str | None, limit: int) -> Rows:
    """Replies, oldest first. A held call's end goes when the log is pruned."""
    (after,) = read_cursor(cursor or "0", parts=1)
    theirs = [replies.c.profile == owner.profile]
    if owner.user is not None:
        theirs.append(replies.c.user_id == owner.user)
        # The reply that the cursor names, or if that is pruned, the last one before it.
        known = select(replies.c.seq).where(*theirs, replies.c.at <= after)
        after = db.scalar(known.order_by(replies.c.at.desc(), replies.c.seq).limit(1)) or 0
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


def stored_bytes(db: Connection, owner: Owner) -> int:
    theirs = (messages.c.user_id == owner.user, messages.c.sender == owner.profile)
    return total_bytes(db, [messages.c.subject, messages.c.body], *theirs)


def mark_read(db: Connection, message_id: str, profiles: Profiles = None) -> Item:
    if _stored(db, message_id, profiles, to_change=True).status == "unread":
        db.execute(messages.update().where(messages.c.id == message_id).values(status="read"))
    return message(db, message_id)


def reply(
    db: Connection, message_id: str, body: str, approved: bool | None, profiles: Profiles = None
) -> Item:
    """A message takes any number of replies, but one decision."""
    asked = _stored(db, message_id, profiles, to_change=True)
    if approved is not None and asked.approved is not None:
        verdict = "approved" if asked.approved else "declined"
        raise RequestError(409, "CONFLICT", f"This was already decided: it is {verdict}.")
    row = {"message_id": message_id, "body": body, "approved": approved}
    add_reply(db, asked.sender, user_id=asked.user_id, **row)
    decision = asked.approved if approved is None else approved
    update = messages.update().where(messages.c.id == message_id)
    db.execute(update.values(status="replied", approved=decision))
    asker = Caller(
        asked.sender, asked.user_id, group=asked.group_id, conversation=asked.conversation
    )
    events.add(db, "inbox_reply", asker, message_id, approved=approved)
    return message(db, message_id)


def message(db: Connection, message_id: str, profiles: Profiles = None) -> Item:
    _add_replies(db, [shown := _view(_stored(db, message_id, profiles))])
    return shown


def inbox(db: Connection, profiles: Profiles, /, **only: Any) -> Page:
    """`only` has the fields of the route's filter."""
    query, cursor, limit = _within(select(messages), profiles), only["cursor"], only["limit"]
    query = matching(query, sender=only["profile"], user_id=only["user"], group_id=only["group"])
    query = matching(query, **{n: only[n] for n in ("status", "priority", "needs_approval")})
    if only["waiting"] is not None:
        query = query.where(WAITING if only["waiting"] else _SETTLED)
    if only["order"] == "urgency":
        page = _by_urgency(db, query, cursor, limit)
    else:
        page = newest_page(db, messages, query, cursor, limit, _view)
    _add_replies(db, page.items)
    return page


def count_waiting(db: Connection, profiles: Profiles = None) -> int:
    """The messages that are unread, or that ask for a decision and have none."""
    query = select(func.count()).select_from(messages).where(WAITING)
    return int(db.scalars(_within(query, profiles)).one())


def prune(db: Connection, before: int, limit: int) -> int:
    """Delete messages that no longer wait, and had no reply since then. Imported ones stay."""
    answered = select(replies).where(replies.c.message_id == messages.c.id, replies.c.at >= before)
    old = (messages.c.created_at < before, messages.c.original.is_(None), ~answered.exists())
    some = select(messages.c.id).where(_SETTLED, *old).limit(limit)
    if ids := db.scalars(some.with_for_update(skip_locked=True)).all():
        db.execute(messages.delete().where(messages.c.id.in_(ids)))
        # SQLite would reuse the highest number, which cursors hold. So that row is only emptied.
        theirs, last = replies.c.message_id.in_(ids), db.scalar(select(func.max(replies.c.seq)))
        db.execute(replies.delete().where(theirs, replies.c.seq != last))
        db.execute(replies.update().where(theirs).values(profile="", user_id=None, body=None))
    return len(ids)


def _by_urgency(db: Connection, query: AnySelect, cursor: str | None, limit: int) -> Page:
    """By priority, then questions before other messages, then the newest."""
    key = (_URGENCY, messages.c.created_at, messages.c.seq)
    if cursor is not None:
        query = query.where(tuple_(*key) < tuple(read_cursor(cursor, parts=3)))
    query = query.add_columns(_URGENCY).order_by(*(part.desc() for part in key)).limit(limit + 1)
    rows = db.execute(query).all()
    return page_of(rows, limit, _view, lambda row: f"{row.urgency}_{cursor_of(row)}")


def _within(query: AnySelect, profiles: Profiles) -> AnySelect:
    return query if profiles is None else query.where(messages.c.sender.in_(profiles))


def _stored(db: Connection, message_id: str, profiles: Profiles, to_change: bool = False) -> AnyRow:
    query = _within(select(messages).where(messages.c.id == message_id), profiles)
    if (row := db.execute(query.with_for_update() if to_change else query).first()) is None:
        raise RequestError(404, "NOT_FOUND", f"The inbox has no message '{message_id[:80]}'.")
    return row


def _view(row: AnyRow) -> dict[str, Any]:
    names = ("type", "priority", "subject", "body", "needs_approval", "status", "approved")
    is_open = row.needs_approval and row.approved is None and row.status in ("read", "replied")
    return {
        "id": row.id,
        "from": row.sender,
        "user": row.user_id,
        "conversation": row.conversation,
        **{name: getattr(row, name) for name in names},
        "waiting": row.status == "unread" or is_open,
        "created_at": times.iso(row.created_at),
        "replies": [],
    }


def _add_replies(db: Connection, shown: list[Item]) -> None:
    by_id = {message["id"]: message for message in shown}
    query = select(replies).where(replies.c.message_id.in_(by_id)).order_by(replies.c.seq)
    for row in db.execute(query):
        reply = {"body": row.body, "approved": row.approved, "at": times.iso(row.at)}
        by_id[row.message_id]["replies"].append(reply)
