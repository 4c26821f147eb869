"""What waits for the operator, and how busy the agents are."""

from collections.abc import Collection

from sqlalchemy import Connection, func, select

from toolcrib.calls.list_store import LISTED
from toolcrib.calls.record import HELD, CallRecord
from toolcrib.calls.store import records, unindexed
from toolcrib.core import times
from toolcrib.db.tables import call_counts, calls, replies

Profiles = Collection[str] | None
"""The only ones that an approver may see. None is all."""


def count_held(db: Connection, profiles: Profiles) -> int:
    query = select(func.count()).where(calls.c.state == HELD, calls.c.due_at > times.now())
    if profiles is not None:
        query = query.where(unindexed(calls.c.profile).in_(profiles))
    return int(db.scalars(query).one())


def last_decided(db: Connection, profiles: Profiles, limit: int) -> list[CallRecord]:
    ends = select(replies.c.call_id).where(replies.c.call_id.is_not(None))
    if profiles is not None:
        ends = ends.where(replies.c.profile.in_(profiles))
    ids = db.scalars(ends.order_by(replies.c.seq.desc()).limit(limit)).all()
    found = records(db.execute(LISTED.where(calls.c.id.in_(ids))))
    return sorted(found, key=lambda entry: ids.index(entry.id))


def outcomes(db: Connection, since: int) -> list[tuple[int, str, int]]:
    """The number of calls by hour and outcome."""
    group = (call_counts.c.hour, call_counts.c.outcome)
    query = select(*group, func.sum(call_counts.c.calls)).where(call_counts.c.hour >= since)
    return [(hour, outcome, int(n)) for hour, outcome, n in db.execute(query.group_by(*group))]
