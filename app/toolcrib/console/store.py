"""What waits for the operator, and how busy the agents are."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from toolcrib.calls.store import HELD, Entry, entries
from toolcrib.core import times
from toolcrib.db.tables import call_counts, calls, messages, replies


def _held() -> ColumnElement[bool]:
    return (calls.c.state == HELD) & (calls.c.due_at > times.now())


def pulse(db: Connection) -> dict[str, Any]:
    """How many calls and messages wait, and a stamp that changes when they do."""
    held = db.execute(select(func.count(), func.sum(calls.c.due_at % 10**9)).where(_held())).one()
    unread = select(func.count(), func.max(messages.c.seq)).where(messages.c.status == "unread")
    inbox = db.execute(unread).one()
    return {"approvals": held[0], "inbox": inbox[0], "stamp": "-".join(map(str, (*held, *inbox)))}


def longest_held(db: Connection, limit: int) -> list[Entry]:
    ids = select(calls.c.id).where(_held()).correlate(None)
    query = select(calls).where(calls.c.id.in_(ids)).order_by(calls.c.id).limit(limit)
    return entries(db.execute(query))


def last_decided(db: Connection, limit: int) -> list[Entry]:
    ends = select(replies.c.call_id).where(replies.c.call_id.is_not(None))
    ids = db.scalars(ends.order_by(replies.c.seq.desc()).limit(limit)).all()
    found = entries(db.execute(select(calls).where(calls.c.id.in_(ids))))
    return sorted(found, key=lambda entry: ids.index(entry.id))


def outcomes(db: Connection, since: int) -> list[tuple[int, str, int]]:
    """The number of calls by hour and outcome."""
    group = (call_counts.c.hour, call_counts.c.outcome)
    query = select(*group, func.sum(call_counts.c.calls)).where(call_counts.c.hour >= since)
    return [(hour, outcome, int(n)) for hour, outcome, n in db.execute(query.group_by(*group))]
