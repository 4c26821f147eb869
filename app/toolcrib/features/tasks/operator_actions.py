"""What the operator does about tasks: count, list, retry, cancel and prune."""

from typing import Any

from sqlalchemy import BigInteger, Connection, func, select, text

from toolcrib.core.errors import RequestError
from toolcrib.db.columns import AnyText
from toolcrib.db.paging import Page, newest_page
from toolcrib.db.rows import AnyRow
from toolcrib.db.tables import tasks
from toolcrib.features.tasks import store

MOST_COUNTED = 100_000

# A loose index scan: it jumps from queue to queue, where GROUP BY would read every task.
_QUEUES = text("""
    WITH RECURSIVE
    receivers (profile) AS (
        SELECT min(profile) FROM tasks
        UNION ALL
        SELECT (SELECT min(profile) FROM tasks WHERE profile > r.profile)
        FROM receivers r WHERE profile IS NOT NULL),
    queues (profile, status) AS (
        SELECT profile, (SELECT min(status) FROM tasks WHERE profile = r.profile) FROM receivers r
        UNION ALL
        SELECT profile,
               (SELECT min(status) FROM tasks WHERE profile = q.profile AND status > q.status)
        FROM queues q WHERE status IS NOT NULL)
    SELECT profile, status, (
        SELECT count(*) FROM (
            SELECT 1 FROM tasks WHERE profile = q.profile AND status = q.status LIMIT :most
        ) AS first) AS count
    FROM queues q WHERE status IS NOT NULL
""").columns(profile=AnyText, status=AnyText, count=BigInteger)


def queues(db: Connection, most: int = MOST_COUNTED) -> dict[str, dict[str, int]]:
    """How many tasks each profile has in each status. Counting stops at `most`."""
    counts: dict[str, dict[str, int]] = {}
    for profile, status, count in db.execute(_QUEUES, {"most": most}):
        counts.setdefault(profile, {})[status] = count
    return counts


def task_list(
    db: Connection,
    cursor: str | None,
    limit: int,
    profile: str | None = None,
    status: str | None = None,
    user: str | None = None,
    group: str | None = None,
) -> Page:
    # With every queue named, SQLite reads each one's index only as far as the page needs.
    known = queues(db, most=0)
    query = select(tasks).where(
        tasks.c.profile.in_([profile] if profile else known),
        tasks.c.status.in_([status] if status else {s for each in known.values() for s in each}),
    )
    if user is not None:
        query = query.where(tasks.c.user_id == user)
    if group is not None:
        query = query.where(tasks.c.group_id == group)
    return newest_page(db, tasks, query, cursor, limit, store.view)


def retry(db: Connection, task_id: str) -> dict[str, Any]:
    """Queue a task again, with all of its attempts."""
    if (row := _stored(db, task_id, to_change=True)).status not in ("failed", "done"):
        message = f"This task is {row.status}. Only one that is failed or done can be retried."
        raise RequestError(409, "CONFLICT", message)
    store.change(db, row, status="pending", attempt=0, result=None, done_at=None)
    return task(db, task_id)


def cancel(db: Connection, task_id: str) -> dict[str, Any]:
    if (row := _stored(db, task_id, to_change=True)).status == "failed":
        store.change(db, row, status="cancelled")
    elif not store.cancel(db, row):
        message = f"This task is {row.status}. Only one that waits or has failed can be cancelled."
        raise RequestError(409, "CONFLICT", message)
    return task(db, task_id)


def prune(db: Connection, before: int, limit: int) -> int:
    """Delete tasks that ended before this instant. Imported ones stay, as in the call log."""
    ended = select(tasks.c.seq).where(
        tasks.c.profile.in_(queues(db, most=0)),
        tasks.c.status.in_(["done", *store.ENDED]),
        tasks.c.created_at < before,
        func.coalesce(tasks.c.acked_at, tasks.c.done_at, 0) < before,
        tasks.c.original.is_(None),
    )
    some = ended.limit(limit).with_for_update(skip_locked=True)  # one may be being retried
    return db.execute(tasks.delete().where(tasks.c.seq.in_(some))).rowcount


def task(db: Connection, task_id: str) -> dict[str, Any]:
    return store.view(_stored(db, task_id))


def _stored(db: Connection, task_id: str, to_change: bool = False) -> AnyRow:
    if (row := store.get(db, task_id, to_change=to_change)) is None:
        raise RequestError(404, "NOT_FOUND", f"There is no task '{task_id[:80]}'.")
    return row
