"""What waits for the operator, and how busy the agents are."""

from collections.abc import Collection

from sqlalchemy import Connection, func, select

from toolcrib.calls.record import HELD
from toolcrib.calls.store import unindexed
from toolcrib.core import times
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


def outcomes(db: Connection, since: int) -> list[tuple[int, str, int]]:
    """The number of calls by hour and outcome."""
    group = (call_counts.c.hour, call_counts.c.outcome)
    query = select(*group, func.sum(call_counts.c.calls)).where(call_counts.c.hour >= since)
    return [(hour, outcome, int(n)) for hour, outcome, n in db.execute(query.group_by(*group))]
