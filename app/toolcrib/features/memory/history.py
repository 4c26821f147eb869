"""A memory with all its versions, and going back to one of them."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, select

from toolcrib.core import times
from toolcrib.core.errors import RequestError
from toolcrib.db.paging import Page, newest, page_of
from toolcrib.db.rows import AnyRow, cursor_of
from toolcrib.db.tables import memories, memory_versions
from toolcrib.features.memory.store import MemoryLine, next_version, save

_FIELDS = ("id", "version", "text", "scope", "category", "tags", "tier", "topic_id", "source")
_TIMES = ("created_at", "updated_at", "deleted_at")


def view(memory: AnyRow | MemoryLine) -> dict[str, Any]:
    shown = {name: getattr(memory, name) for name in _FIELDS}
    return shown | {name: times.iso(getattr(memory, name)) for name in _TIMES}


def head(db: Connection, memory_id: str) -> AnyRow:
    row = db.execute(select(memories).where(memories.c.id == memory_id)).first()
    if row is None or row.erased:
        what = "was erased for good" if row else "does not exist"
        raise RequestError(404, "NOT_FOUND", f"The memory '{memory_id[:80]}' {what}.")
    return row


def versions(db: Connection, memory_id: str) -> list[MemoryLine]:
    """Newest first. Of two imported rows with one version, the first is the one that counts."""
    stored = memory_versions.c
    query = select(stored.line).where(stored.id == memory_id)
    lines = db.scalars(query.order_by(stored.version.desc(), stored.seq))
    return [MemoryLine.of(line) for line in lines]


def with_history(db: Connection, memory_id: str) -> dict[str, Any]:
    shown = view(head(db, memory_id))
    return {**shown, "versions": [view(line) for line in versions(db, memory_id)]}


def restore(db: Connection, memory_id: str, version: int | None) -> dict[str, Any]:
    """An earlier version becomes the newest, so a restore can itself be undone."""
    now = head(db, memory_id)
    old = next((v for v in versions(db, memory_id) if version in (None, v.version)), None)
    if old is None:
        message = f"This memory has no version {version}. Its newest is {now.version}."
        raise RequestError(404, "NOT_FOUND", message)
    if old.version != now.version or now.deleted_at is not None:
        stamp = {"version": now.version + 1, "updated_at": times.iso(times.now())}
        save(db, [MemoryLine.of({**old.original, **stamp, "deleted_at": None})])
    return with_history(db, memory_id)


def delete(db: Connection, memory_id: str) -> None:
    """As an agent would: search no longer finds it, and it can be restored."""
    if (now := head(db, memory_id)).deleted_at is None:
        save(db, [next_version(db, now, deleted_at=times.iso(times.now()))])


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
    found = newest(db, memories, query, cursor, limit)
    return page_of(found, limit, view, cursor_of)
