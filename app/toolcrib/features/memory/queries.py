"""Reading the live memories of some scopes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Text,
    and_,
    bindparam,
    func,
    or_,
    select,
    type_coerce,
)

from toolcrib.core import times
from toolcrib.db.columns import json_text
from toolcrib.db.paging import bad_cursor, cursor_of, newest_first
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.db.tables import memories
from toolcrib.features.memory.scopes import Scope

Hits = list[tuple[AnyRow, float]]

SHOWN = [column for column in memories.c if column.name != "terms"]
"""The columns that a result needs. The terms can be several times as long as the text."""
WRITTEN_AT = func.coalesce(memories.c.updated_at, memories.c.created_at)


def live(now: ColumnElement[int] | None = None) -> ColumnElement[bool]:
    """Neither deleted nor expired."""
    expires_later = memories.c.expires_at > (times.now() if now is None else now)
    return memories.c.deleted_at.is_(None) & (memories.c.expires_at.is_(None) | expires_later)


_WITH_ANY = [
    select(memories.c.id, memories.c.seq).where(
        live(bindparam("now")),
        memories.c.scope_key.in_(bindparam("keys", expanding=True)),
        column.in_(bindparam("values", expanding=True)),
    )
    for column in (memories.c.digest, memories.c.topic_id)
]


@dataclass(frozen=True)
class Filter:
    """Live memories in these scopes, of this category, with any of these tags, from this span."""

    scope_keys: Sequence[str]
    category: str | None = None
    tags: Sequence[str] = ()
    since: int | None = None
    until: int | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        found = [live(), memories.c.scope_key.in_(self.scope_keys)]
        if self.category:
            found.append(memories.c.category == self.category.lower())
        if self.tags:
            text = type_coerce(memories.c.tags, Text)
            items = (start + json_text(tag) for tag in self.tags for start in "[,")
            found.append(or_(*(text.icontains(item, autoescape=True) for item in items)))
        if self.since is not None:
            found.append(self.since <= WRITTEN_AT)
        if self.until is not None:
            found.append(self.until >= WRITTEN_AT)
        return found


def by_id(db: Connection, ids: Collection[str], scopes: Sequence[Scope]) -> dict[str, AnyRow]:
    """The seq and scope of each of these memories that is live in one of the scopes."""
    query = select(*memories.c["id", "seq", "scope", "scope_key"])
    # The scope is checked here, so that the planner has only the index of ids to choose.
    rows = db.execute(query.where(memories.c.id.in_(ids), live()))
    keys = {scope.key for scope in scopes}
    return {row.id: row for row in rows if row.scope_key in keys}


def by_seq(db: Connection, scores: Mapping[int, float], only: Filter) -> Hits:
    """Those of these memories that pass the filter, in the order given."""
    # As a column, so that the planner has only the primary key to choose.
    query = select(*SHOWN, and_(*only.conditions()).label("met"))
    rows = {row.seq: row for row in db.execute(query.where(memories.c.seq.in_(scores))) if row.met}
    return [(rows[seq], score) for seq, score in scores.items() if seq in rows]


def with_any(
    db: Connection, scopes: Sequence[Scope], digests: Collection[str], topics: Collection[str]
) -> list[AnyRow]:
    """The id and seq of each memory that has one of these texts, or is on one of these topics."""
    bound = {"keys": [scope.key for scope in scopes], "now": times.now()}
    wanted = zip(_WITH_ANY, (digests, topics), strict=True)
    found = (db.execute(query, {**bound, "values": list(some)}) for query, some in wanted if some)
    return [row for rows in found for row in rows]


def newest(db: Connection, only: Filter, after_id: str | None, limit: int) -> Rows:
    """The newest memories, read scope by scope, since the index is in order only within one.

    The cursor is an id, because a seq would tell how much other users have written.
    """
    cursor = None
    if after_id is not None:
        last = db.execute(select(memories).where(memories.c.id == after_id)).first()
        if last is None or last.scope_key not in only.scope_keys:
            raise bad_cursor()
        cursor = cursor_of(last)
    found: list[AnyRow] = []
    for key in only.scope_keys:
        query = select(*SHOWN).where(*replace(only, scope_keys=[key]).conditions())
        found += db.execute(newest_first(query, memories, cursor).limit(limit))
    return sorted(found, key=lambda row: (row.created_at, row.seq), reverse=True)[:limit]


def view(memory: AnyRow) -> dict[str, Any]:
    """A memory as an agent gets it."""
    names = ("id", "text", "scope", "category", "tags", "source")
    shown = {name: getattr(memory, name) for name in names}
    shown |= {"topic_id": memory.topic_id} if memory.topic_id else {}
    shown |= {name: times.iso(getattr(memory, name)) for name in ("created_at", "updated_at")}
    return shown | ({"expires_at": times.iso(memory.expires_at)} if memory.expires_at else {})
