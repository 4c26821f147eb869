"""Reading memories: the live ones of some scopes for an agent, and any for the operator."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection, Table, and_, bindparam, func, or_, select

from toolcrib.core import times
from toolcrib.core.errors import RequestError
from toolcrib.core.limits import PAGE_CHARS
from toolcrib.core.placeholders import PLACEHOLDER
from toolcrib.core.profile import Profile
from toolcrib.db import paging
from toolcrib.db.columns import json_text
from toolcrib.db.paging import Page
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.db.tables import memories, memory_scopes, memory_versions
from toolcrib.features.memory.scopes import Scope, listed_scopes
from toolcrib.features.memory.store import MemoryLine, live
from toolcrib.search.words import query_terms

Hits = list[tuple[AnyRow, float]]

SHOWN = [column for column in memories.c if column.name != "terms"]
"""The columns that a result needs. The terms can be several times as long as the text."""
WRITTEN_AT = func.coalesce(memories.c.updated_at, memories.c.created_at)
MOST_WORDS = 20
_FIELDS = ("id", "version", "text", "scope", "category", "tags", "tier", "topic_id", "source")
_TIMES = ("created_at", "updated_at", "deleted_at", "expires_at")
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
            text = sa.type_coerce(memories.c.tags, sa.Text)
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
            raise paging.bad_cursor()
        cursor = paging.cursor_of(last)
    found: list[AnyRow] = []
    for key in only.scope_keys:
        query = select(*SHOWN).where(*replace(only, scope_keys=[key]).conditions())
        found += db.execute(paging.newest_first(query, memories, cursor).limit(limit))
    return sorted(found, key=lambda row: (row.created_at, row.seq), reverse=True)[:limit]


def agent_view(memory: AnyRow) -> dict[str, Any]:
    names = ("id", "text", "scope", "category", "tags", "source")
    shown = {name: getattr(memory, name) for name in names}
    shown |= {"topic_id": memory.topic_id} if memory.topic_id else {}
    shown |= {name: times.iso(getattr(memory, name)) for name in ("created_at", "updated_at")}
    return shown | ({"expires_at": times.iso(memory.expires_at)} if memory.expires_at else {})


@dataclass(frozen=True)
class Within:
    """A filter on scopes: by name, user, group, and a profile that reads them. Each is optional."""

    scope: str | None = None
    user: str | None = None
    profile: Profile | None = None
    group: str | None = None

    def conditions(self, table: Table = memories) -> list[ColumnElement[bool]]:
        found = []
        if self.scope is not None:
            found.append(table.c.scope == self.scope)
        if self.user is not None:
            found.append(table.c.user_id == self.user)
        if self.group is not None:
            found.append(table.c.group_id == self.group)
        if profile := self.profile:
            listed, scope = listed_scopes(profile), table.c.scope
            templates = filter(PLACEHOLDER.search, listed)
            filled: list[ColumnElement[bool]] = []
            filled += [scope.like(PLACEHOLDER.sub("%", name)) for name in templates]
            key: ColumnElement[str] = table.c.scope_key
            if profile.per_user:
                # By name first: only that index is in order for all of the profile's users.
                found.append(or_(scope.in_(list(listed)), *filled))
                del listed[profile.id]
                filled.append((scope == profile.id) & table.c.user_id.is_not(None))
                key += ""
            found.append(or_(key.in_([each.key for each in listed.values()]), *filled))
        return found


def scope_keys(db: Connection, within: Within, limit: int) -> list[str]:
    query = select(memory_scopes.c.scope_key).where(*within.conditions(memory_scopes))
    return list(db.scalars(query.limit(limit)))


def current(db: Connection, within: Within, words: str, cursor: str | None, limit: int) -> Page:
    """Live memories with these words, or this text, newest first. Passages need a named scope."""
    terms = " " + memories.c.terms + " "
    has_all = [terms.contains(f" {term} ") for term in query_terms(words)[:MOST_WORDS]]
    query = select(*SHOWN).where(live(), *within.conditions())
    if words:
        has_piece = memories.c.text.icontains(words, autoescape=True)
        query = query.where(and_(*has_all) | has_piece if has_all else has_piece)
    if within.scope is None:
        query = query.where(memories.c.folder.is_(None))
    return paging.newest_page(db, memories, query, cursor, limit, operator_view)


def ended(db: Connection, within: Within, holding: str, cursor: str | None, limit: int) -> Page:
    """Deleted and expired memories, the most recently ended first."""
    ends_at, order = memories.c.ends_at, (memories.c.ends_at, memories.c.seq)
    is_over = memories.c.deleted_at.is_not(None) | (ends_at <= times.now())
    query = select(*SHOWN).where(ends_at.is_not(None), is_over)
    for condition in within.conditions():
        # Hidden from the planner, which would otherwise read and sort the whole of a scope.
        query = query.where(condition if within.user else func.coalesce(condition, False))
    if holding:
        query = query.where(memories.c.text.icontains(holding, autoescape=True))
    if cursor is not None:
        query = query.where(sa.tuple_(*order) < tuple(paging.read_cursor(cursor, parts=2)))
    found = db.execute(query.order_by(*(each.desc() for each in order)).limit(limit + 1)).all()
    return paging.page_of(found, limit, operator_view, lambda row: f"{row.ends_at}_{row.seq}")


def operator_view(memory: AnyRow) -> dict[str, Any]:
    expired = memory.expires_at is not None and memory.expires_at <= times.now()
    return {**_view(memory), "user": memory.user_id, "folder": memory.folder, "expired": expired}


def _view(memory: AnyRow | MemoryLine) -> dict[str, Any]:
    shown = {name: getattr(memory, name) for name in _FIELDS}
    return shown | {name: times.iso(getattr(memory, name)) for name in _TIMES}


def scope_names(db: Connection) -> list[str]:
    """The names of the scopes that have had a memory."""
    name = memory_scopes.c.scope
    return list(db.scalars(select(name).distinct().order_by(name)))


def get(db: Connection, memory_id: str) -> AnyRow:
    row = db.execute(select(memories).where(memories.c.id == memory_id)).first()
    if row is None or row.erased:
        what = "was erased for good" if row else "does not exist"
        raise RequestError(404, "NOT_FOUND", f"The memory '{memory_id[:80]}' {what}.")
    return row


def versions(db: Connection, memory_id: str, limit: int | None = None) -> Iterator[AnyRow]:
    """Newest first. Of two imported rows with one version, the first is the one that counts."""
    stored = memory_versions.c
    query = select(*stored["line", "changed_by", "call_id"]).where(stored.id == memory_id)
    return iter(db.execute(query.order_by(stored.version.desc(), stored.seq).limit(limit)))


def with_history(db: Connection, memory_id: str) -> dict[str, Any]:
    lines = [
        _view(MemoryLine.of(line)) | {"changed_by": changed_by, "call_id": call_id}
        for line, changed_by, call_id in versions(db, memory_id)
    ]
    return operator_view(get(db, memory_id)) | {"versions": lines}


def agent_history(db: Connection, memory: AnyRow) -> list[dict[str, Any]]:
    """The newest versions from the memory's scope: more than fit in a result, if it has so many."""
    views, chars = [], 0
    for row in versions(db, memory.id, PAGE_CHARS // 150):  # its keys and times alone take more
        if (line := MemoryLine.of(row.line)).scope == memory.scope:
            views.append(_view(line))
            if chars > PAGE_CHARS:
                break
            chars += len(line.text) + sum(map(len, line.tags))
    views = views or [_view(get(db, memory.id))]  # a folder's passage has no stored versions
    return [{k: v for k, v in each.items() if k not in ("id", "scope", "tier")} for each in views]
