"""Memories. Each change appends a version, and the highest version is the memory."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Text, bindparam, func, or_, select, type_coerce

from toolcrib.core import times
from toolcrib.core.profile import Names
from toolcrib.db import insert_all
from toolcrib.db.columns import json_text
from toolcrib.db.rows import AnyRow, Count, Instant, Line, Name, Rows, digest, new_id, newest_first
from toolcrib.db.tables import memories, memory_versions
from toolcrib.features.memory import keyword as memory_search
from toolcrib.search.words import terms

_LIVE = memories.c.deleted_at.is_(None)
_IDS = bindparam("ids", expanding=True, type_=memories.c.id.type)


class MemoryLine(Line):
    id: Name
    version: Count = 1
    created_at: Instant
    updated_at: Instant | None = None
    deleted_at: Instant | None = None
    scope: Name
    category: str = "other"
    tags: Names = []
    tier: str = "canon"
    topic_id: str | None = None
    source: str | None = None
    text: str


@dataclass(frozen=True)
class Filter:
    """Live memories in these scopes, of this category, with any of these tags."""

    scopes: Sequence[str]
    category: str | None = None
    tags: Sequence[str] = ()

    def conditions(self) -> list[ColumnElement[bool]]:
        found: list[ColumnElement[bool]] = [_LIVE, memories.c.scope.in_(self.scopes)]
        if self.category:
            found.append(memories.c.category == self.category.lower())
        if self.tags:
            text = type_coerce(memories.c.tags, Text)
            items = (start + json_text(tag) for tag in self.tags for start in "[,")
            found.append(or_(*(text.icontains(item, autoescape=True) for item in items)))
        return found


def save(db: Connection, lines: Sequence[MemoryLine]) -> Counter[str]:
    """Append the versions that are new. An erased memory stays erased."""
    if not lines:
        return Counter()
    ids = {"ids": list({line.id for line in lines})}
    known = select(memories.c.id, memories.c.version, memories.c.erased, memories.c.seq)
    heads = {row.id: row for row in db.execute(known.where(memories.c.id.in_(_IDS)), ids)}
    versions = memory_versions.c
    stored = select(versions.digest).where(versions.id.in_(_IDS))
    seen = set(db.scalars(stored, ids)) if heads else set()
    new: list[dict[str, Any]] = []
    winners: dict[str, MemoryLine] = {}
    for line in lines:
        head = heads.get(line.id)
        if (mark := digest(line.original)) in seen or (head and head.erased):
            continue
        seen.add(mark)
        new.append({"id": line.id, "version": line.version, "digest": mark, "line": line.original})
        best = winners.get(line.id) or head
        if best is None or line.version > best.version:
            winners[line.id] = line
    insert_all(db, memory_versions, new)
    if winners:
        _promote(db, list(winners.values()), [heads[id].seq for id in winners if id in heads])
    return Counter(added=len(new), known=len(lines) - len(new))


def _promote(db: Connection, lines: list[MemoryLine], replaced: list[int]) -> None:
    before = revision(db)
    rows = [
        {
            **{name: value for name, value in vars(line).items() if name != "original"},
            "category": line.category.lower(),
            "revision": before + number,
            "erased": False,
            "digest": digest(line.text.strip()),
            "terms": " ".join(terms(line.text)) if line.deleted_at is None else "",
        }
        for number, line in enumerate(lines, 1)
    ]
    changes = ", ".join(f"{name} = excluded.{name}" for name in rows[0])
    memory_search.unindex(db, replaced)
    insert_all(db, memories, rows, f"ON CONFLICT (id) DO UPDATE SET {changes}")
    memory_search.index(db, after_revision=before)


def revision(db: Connection) -> int:
    """Goes up with every change to any memory, in the order of the commits."""
    return db.scalar(select(func.max(memories.c.revision))) or 0


def first_version(**fields: Any) -> MemoryLine:
    start = {"id": new_id(), "version": 1, "created_at": times.iso(times.now())}
    usual = {"tier": "canon", "source": "tool", "category": "other", "tags": []}
    return MemoryLine.of({**start, "updated_at": None, "deleted_at": None, **usual, **fields})


def next_version(db: Connection, memory: AnyRow, **changes: Any) -> MemoryLine:
    """It keeps every key of the last one, those that we do not know included."""
    versions = memory_versions.c
    query = select(versions.line).where(
        versions.id == memory.id, versions.version == memory.version
    )
    last = db.scalars(query.order_by(versions.seq).limit(1)).one()
    stamp = {"version": memory.version + 1, "updated_at": times.iso(times.now())}
    return MemoryLine.of({**last, **stamp, **changes})


def by_id(db: Connection, ids: Collection[str], scopes: Sequence[str]) -> dict[str, AnyRow]:
    # The scope is checked here, so that the planner has only the index of ids to choose.
    rows = db.execute(select(memories).where(memories.c.id.in_(_IDS), _LIVE), {"ids": list(ids)})
    return {row.id: row for row in rows if row.scope in scopes}


def with_text(db: Connection, texts: Collection[str]) -> defaultdict[tuple[str, str], list[str]]:
    """The live memories' ids, by scope and text. An update or an import can make a text repeat."""
    query = select(memories).where(memories.c.digest.in_([digest(text) for text in texts]), _LIVE)
    found = defaultdict(list)
    for row in db.execute(query):
        found[row.scope, row.text.strip()].append(row.id)
    return found


def on_topic(db: Connection, scope: str, topic_id: str) -> AnyRow | None:
    rows = db.execute(select(memories).where(memories.c.topic_id == topic_id, _LIVE))
    return max((row for row in rows if row.scope == scope), key=lambda row: row.seq, default=None)


def newest(db: Connection, only: Filter, cursor: str | None, limit: int) -> Rows:
    """Scope by scope, since the index is in order only within one."""
    found: list[AnyRow] = []
    for scope in set(only.scopes):
        query = select(memories).where(*Filter([scope], only.category, only.tags).conditions())
        found += db.execute(newest_first(query, memories, cursor).limit(limit))
    return sorted(found, key=lambda row: (row.created_at, row.seq), reverse=True)[:limit]


def view(memory: AnyRow) -> dict[str, Any]:
    names = ("id", "text", "scope", "category", "tags")
    shown = {name: getattr(memory, name) for name in names}
    topic = {"topic_id": memory.topic_id} if memory.topic_id else {}
    return {**shown, **topic, "created_at": times.iso(memory.created_at)}


def export(db: Connection) -> Iterator[dict[str, Any]]:
    query = select(memory_versions.c.line).order_by(memory_versions.c.seq)
    return iter(db.scalars(query.execution_options(yield_per=1000)))
