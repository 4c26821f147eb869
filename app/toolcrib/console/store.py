"""The queries that only the console needs."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, func, select

from toolcrib.calls.list_store import LISTED
from toolcrib.calls.record import HELD
from toolcrib.calls.store import records, unindexed
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.db.tables import call_counts, calls, keys

Profiles = Collection[str] | None
"""The only ones that an approver may see. None is all."""


def count_held(db: Connection, profiles: Profiles) -> int:
    query = select(func.count()).where(calls.c.state == HELD, calls.c.due_at > times.now())
    if profiles is not None:
        query = query.where(unindexed(calls.c.profile).in_(profiles))
    return int(db.scalars(query).one())


def key_label(db: Connection, key_id: str | None) -> str | None:
    key = db.execute(select(keys.c.label, keys.c.name).where(keys.c.id == key_id)).first()
    return (key.label or key.name) if key else None


def conversations(db: Connection, user: str, limit: int) -> list[dict[str, Any]]:
    """The user's latest conversations, each with its number of calls."""
    names, last = (calls.c.profile, calls.c.conversation), func.max(calls.c.started_at)
    query = select(*names, func.count().label("calls"), last.label("last"))
    query = query.where(calls.c.user_id == user, unindexed(calls.c.conversation).is_not(None))
    rows = db.execute(query.group_by(*names).order_by(last.desc()).limit(limit))
    return [{**row._asdict(), "last": times.iso(row.last)} for row in rows]


def first_exposure(db: Connection, caller: Caller) -> dict[str, Any] | None:
    """The first call to run that exposed the conversation, or of which that was not tracked."""
    ran_at = func.coalesce(calls.c.decided_at, calls.c.started_at)
    query = LISTED.where(
        calls.c.conversation == caller.conversation,
        unindexed(calls.c.profile) == caller.profile,
        unindexed(calls.c.user_id).is_not_distinct_from(caller.user),
        calls.c.exposes.is_not(False),
    )
    first = records(db.execute(query.order_by(ran_at).limit(1)))
    return first[0].view(listed=True) if first else None


def outcomes(db: Connection, since: int) -> list[tuple[int, str, int]]:
    """The number of calls by hour and outcome."""
    group = (call_counts.c.hour, call_counts.c.outcome)
    query = select(*group, func.sum(call_counts.c.calls)).where(call_counts.c.hour >= since)
    return [(hour, outcome, int(n)) for hour, outcome, n in db.execute(query.group_by(*group))]
