"""What the operator does about tasks: list and retry."""

from typing import Any

from sqlalchemy import Connection, func, select

from toolcrib.core.errors import RequestError
from toolcrib.db.paging import Page, newest, page_of
from toolcrib.db.rows import cursor_of
from toolcrib.db.tables import tasks
from toolcrib.features.tasks import store


def queues(db: Connection) -> dict[str, dict[str, int]]:
    """How many tasks each profile has in each status."""
    counts: dict[str, dict[str, int]] = {}
    queue = (tasks.c.profile, tasks.c.status)
    for profile, status, count in db.execute(select(*queue, func.count()).group_by(*queue)):
        counts.setdefault(profile, {})[status] = count
    return counts


def task_list(
    db: Connection, cursor: str | None, limit: int, profile: str | None, status: str | None
) -> Page:
    # With every queue named, SQLite reads each one's index only as far as the page needs.
    known = queues(db)
    query = select(tasks).where(
        tasks.c.profile.in_([profile] if profile else known),
        tasks.c.status.in_([status] if status else {s for each in known.values() for s in each}),
    )
    return page_of(newest(db, tasks, query, cursor, limit), limit, store.view, cursor_of)


def retry(db: Connection, task_id: str) -> dict[str, Any]:
    """Queue a task again, with all of its attempts."""
    status = task(db, task_id)["status"]
    if status not in ("failed", "done") or (row := store.get(db, task_id)) is None:
        message = f"This task is {status}. Only one that is failed or done can be retried."
        raise RequestError(409, "CONFLICT", message)
    store.change(db, row, status="pending", attempt=0, result=None, done_at=None)
    return task(db, task_id)


def task(db: Connection, task_id: str) -> dict[str, Any]:
    if (row := store.get(db, task_id)) is None:
        raise RequestError(404, "NOT_FOUND", f"There is no task '{task_id[:80]}'.")
    return store.view(row)
