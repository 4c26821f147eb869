"""The numbers behind /metrics. They come from the database, so every worker gives the same."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from toolcrib.calls.record import OPEN
from toolcrib.db.rows import Rows, digest
from toolcrib.db.tables import call_counts, calls, messages, notices, tasks
from toolcrib.ops import replicas


@dataclass(frozen=True)
class Totals:
    ended_calls: Rows
    """Profile, tool, outcome, count, milliseconds."""
    open_calls: Rows
    """Profile, state, count, the oldest's start."""
    open_tasks: Rows
    """Profile, status, count, the oldest's creation."""
    unread_messages: int
    waiting_notices: int
    database_bytes: int
    configurations: int
    """How many different ones the running replicas have."""


def read(db: Connection, profiles: list[str]) -> Totals:
    """No query scans the log, or the tasks that are finished."""
    series = (call_counts.c.profile, call_counts.c.tool, call_counts.c.outcome)
    ended = select(*series, func.sum(call_counts.c.calls), func.sum(call_counts.c.duration_ms))
    open_calls = (
        select(calls.c.profile, calls.c.state, func.count(), func.min(calls.c.started_at))
        .where(calls.c.state.in_(OPEN), calls.c.due_at.is_not(None))
        .group_by(calls.c.state, calls.c.profile)
    )
    open_tasks = (
        select(tasks.c.profile, tasks.c.status, func.count(), func.min(tasks.c.created_at))
        .where(tasks.c.profile.in_(profiles), tasks.c.status.in_(["pending", "leased"]))
        .group_by(tasks.c.profile, tasks.c.status)
    )
    return Totals(
        db.execute(ended.group_by(*series)).all(),
        db.execute(open_calls).all(),
        db.execute(open_tasks).all(),
        db.scalars(select(func.count()).where(messages.c.status == "unread")).one(),
        db.scalars(select(func.count()).select_from(notices)).one(),
        database_size(db),
        len({digest(each) for each in replicas.running(db).values() if each}) or 1,
    )


def database_size(db: Connection) -> int:
    query = {
        "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
        "postgresql": "SELECT pg_database_size(current_database())",
    }
    return int(db.exec_driver_sql(query[db.dialect.name]).scalar_one())
