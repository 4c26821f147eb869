"""The events feed. An event is written in the transaction of what it reports, so none is lost."""

from typing import Any, Literal

from sqlalchemy import Connection, func, select

from toolcrib.core import times
from toolcrib.core.caller import Caller, Owner
from toolcrib.db import defer, insert_last
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.db.tables import events

Kind = Literal[
    "task_ready",
    "task_ended",
    "call_held",
    "call_ended",
    "inbox_message",
    "inbox_reply",
    "mail_received",
]

_LATEST = select(func.max(events.c.seq))


def add(db: Connection, kind: Kind, caller: Caller, id: str, **details: Any) -> None:
    """Add an event for the caller's profile, user and conversation."""
    whose = {"profile": caller.profile, "user_id": caller.user, "conversation": caller.conversation}
    defer(db, _insert, {"kind": kind, "id": id, "details": details, **whose})


def _insert(db: Connection, rows: list[dict[str, Any]]) -> None:
    # Numbered by the clock, and not by a counter. So a cursor tells nothing of other users'
    # events, and one from before a restore still lies before all that is new.
    now = times.now()
    numbered = enumerate(rows, max(now, latest(db) + 1))
    insert_last(db, events, [{**row, "seq": seq, "at": now} for seq, row in numbered])


def latest(db: Connection) -> int:
    """The cursor of the newest event."""
    return db.scalar(_LATEST) or 0


def after(db: Connection, cursor: int, limit: int, owner: Owner | None = None) -> Rows:
    """The events after the cursor, oldest first. With no owner, every profile's."""
    query = select(events).where(events.c.seq > cursor).order_by(events.c.seq).limit(limit)
    if owner is not None:
        query = query.where(events.c.profile == owner.profile)
        if owner.user is not None:
            query = query.where(events.c.user_id == owner.user)
    return db.execute(query).all()


def newest_of_each(db: Connection, cursor: int) -> dict[Owner, int]:
    """The cursor of the last event of each profile, and each user, that has one after `cursor`."""
    query = select(events.c.profile, events.c.user_id, events.c.seq).where(events.c.seq > cursor)
    return {
        owner: seq
        for profile, user, seq in db.execute(query.order_by(events.c.seq))
        for owner in (Owner(profile), Owner(profile, user))
    }


def view(event: AnyRow) -> dict[str, Any]:
    return {
        "kind": event.kind,
        "id": event.id,
        "at": times.iso(event.at),
        "user": event.user_id,
        "conversation": event.conversation,
        **event.details,
    }


def prune(db: Connection, before: int, limit: int) -> int:
    """Delete up to `limit` events from before this instant. Returns how many."""
    old = select(events.c.seq).where(events.c.seq < before).order_by(events.c.seq).limit(limit)
    return db.execute(events.delete().where(events.c.seq.in_(old))).rowcount
