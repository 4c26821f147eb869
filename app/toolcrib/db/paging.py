"""The operator's lists: across all profiles, newest first, a page at a time."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection, Table, func, select

from toolcrib.core import times
from toolcrib.db.rows import AnyRow, AnySelect, Rows, cursor_of, newest_first, read_cursor
from toolcrib.db.tables import memories, messages, replies, tasks
from toolcrib.features.memory import history as memory_history
from toolcrib.features.tasks.store import view as task_view

T = TypeVar("T")
Item = dict[str, Any]


@dataclass
class Page:
    items: list[Item]
    next: str | None


def page_of(
    found: Sequence[T], limit: int, view: Callable[[T], Item], cursor: Callable[[T], str]
) -> Page:
    """`found` holds one more than `limit` if there is a next page."""
    after = cursor(found[limit - 1]) if len(found) > limit else None
    return Page([view(each) for each in found[:limit]], after)


def offset_of(cursor: str | None) -> int:
    return max(read_cursor(cursor or "0", parts=1)[0], 0)


def slice_of(items: list[Item], cursor: str | None, limit: int) -> Page:
    """A page of a list that is short enough to be read whole."""
    start = offset_of(cursor)
    end = start + limit
    return Page(items[start:end], str(end) if len(items) > end else None)


def _newest(db: Connection, table: Table, query: AnySelect, cursor: str | None, limit: int) -> Rows:
    return db.execute(newest_first(query, table, cursor).limit(limit + 1)).all()


def inbox(
    db: Connection, cursor: str | None, limit: int, profile: str | None, status: str | None
) -> Page:
    query = select(messages)
    if profile is not None:
        query = query.where(messages.c.sender == profile)
    if status is not None:
        query = query.where(messages.c.status == status)
    page = page_of(_newest(db, messages, query, cursor, limit), limit, message_view, cursor_of)
    add_replies(db, page.items)
    return page


def message_view(row: AnyRow) -> Item:
    names = ("type", "priority", "subject", "body", "needs_approval", "status")
    shown = {"id": row.id, "from": row.sender, **{name: getattr(row, name) for name in names}}
    return {**shown, "created_at": times.iso(row.created_at), "replies": []}


def add_replies(db: Connection, shown: list[Item]) -> None:
    by_id = {message["id"]: message for message in shown}
    query = select(replies).where(replies.c.message_id.in_(by_id)).order_by(replies.c.seq)
    for row in db.execute(query):
        reply = {"body": row.body, "approved": row.approved, "at": times.iso(row.at)}
        by_id[row.message_id]["replies"].append(reply)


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
    return page_of(_newest(db, tasks, query, cursor, limit), limit, task_view, cursor_of)


def scopes(db: Connection) -> list[str]:
    return list(db.scalars(select(memories.c.scope).distinct().order_by(memories.c.scope)))


def memory_list(
    db: Connection,
    cursor: str | None,
    limit: int,
    within: Collection[str],
    deleted: bool,
    holding: str | None,
) -> Page:
    gone = memories.c.deleted_at.is_not(None) & ~memories.c.erased
    query = select(memories).where(
        memories.c.scope.in_(within), gone if deleted else memories.c.deleted_at.is_(None)
    )
    if holding is not None:
        query = query.where(memories.c.text.icontains(holding, autoescape=True))
    found = _newest(db, memories, query, cursor, limit)
    return page_of(found, limit, memory_history.view, cursor_of)
