"""What the operator sees and changes: lists across scopes and users, and a memory's versions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, func, or_, select, tuple_

from toolcrib.core import times
from toolcrib.core.errors import RequestError
from toolcrib.core.limits import PAGE_CHARS
from toolcrib.core.placeholders import PLACEHOLDER
from toolcrib.core.profile import Profile
from toolcrib.db.paging import Page, newest_page, page_of, read_cursor
from toolcrib.db.rows import AnyRow
from toolcrib.db.tables import memories, memory_scopes, memory_versions
from toolcrib.features.memory import edits, queries, store
from toolcrib.features.memory.queries import SHOWN, live
from toolcrib.features.memory.scopes import listed_scopes
from toolcrib.features.memory.store import Author, MemoryLine
from toolcrib.search.words import query_terms

_FIELDS = ("id", "version", "text", "scope", "category", "tags", "tier", "topic_id", "source")
_TIMES = ("created_at", "updated_at", "deleted_at", "expires_at")
_MORE_THAN_FIT = PAGE_CHARS // 150  # a version's keys and times alone take more characters
MOST_WORDS = 20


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
    return newest_page(db, memories, query, cursor, limit, view)


def ended(
    db: Connection, within: Within, holding: str | None, cursor: str | None, limit: int
) -> Page:
    """Deleted and expired memories, the most recently ended first."""
    ends_at, order = memories.c.ends_at, (memories.c.ends_at, memories.c.seq)
    is_over = memories.c.deleted_at.is_not(None) | (ends_at <= times.now())
    query = select(*SHOWN).where(ends_at.is_not(None), is_over)
    for condition in within.conditions():
        # Hidden from the planner, which would otherwise read and sort the whole of a scope.
        query = query.where(condition if within.user else func.coalesce(condition, False))
    if holding is not None:
        query = query.where(memories.c.text.icontains(holding, autoescape=True))
    if cursor is not None:
        query = query.where(tuple_(*order) < tuple(read_cursor(cursor, parts=2)))
    found = db.execute(query.order_by(*(each.desc() for each in order)).limit(limit + 1)).all()
    return page_of(found, limit, view, lambda row: f"{row.ends_at}_{row.seq}")


def view(memory: AnyRow) -> dict[str, Any]:
    """A memory as the operator gets it."""
    expired = memory.expires_at is not None and memory.expires_at <= times.now()
    return {**_view(memory), "user": memory.user_id, "folder": memory.folder, "expired": expired}


def _view(memory: AnyRow | MemoryLine) -> dict[str, Any]:
    shown = {name: getattr(memory, name) for name in _FIELDS}
    return shown | {name: times.iso(getattr(memory, name)) for name in _TIMES}


def scopes(db: Connection) -> list[str]:
    """The names of the scopes that have had a memory."""
    name = memory_scopes.c.scope
    return list(db.scalars(select(name).distinct().order_by(name)))


def head(db: Connection, memory_id: str) -> AnyRow:
    row = db.execute(select(memories).where(memories.c.id == memory_id)).first()
    if row is None or row.erased:
        what = "was erased for good" if row else "does not exist"
        raise RequestError(404, "NOT_FOUND", f"The memory '{memory_id[:80]}' {what}.")
    return row


def versions(
    db: Connection, memory_id: str, limit: int | None = None
) -> Iterator[tuple[MemoryLine, Author]]:
    """Newest first. Of two imported rows with one version, the first is the one that counts."""
    stored = memory_versions.c
    query = select(*stored["line", "changed_by", "call_id"]).where(stored.id == memory_id)
    rows = db.execute(query.order_by(stored.version.desc(), stored.seq).limit(limit))
    return ((MemoryLine.of(line), Author(*author)) for line, *author in rows)


def with_history(db: Connection, memory_id: str) -> dict[str, Any]:
    shown = view(head(db, memory_id))
    lines = [_view(line) | author._asdict() for line, author in versions(db, memory_id)]
    return {**shown, "versions": lines}


def for_agent(db: Connection, memory: AnyRow) -> list[dict[str, Any]]:
    """The newest versions from the memory's scope: more than fit in a result, if it has so many."""
    views, chars = [], 0
    for line, _ in versions(db, memory.id, _MORE_THAN_FIT):
        if line.scope == memory.scope:
            views.append(_view(line))
            if chars > PAGE_CHARS:
                break
            chars += len(line.text) + sum(map(len, line.tags))
    # A folder's passage has no stored versions.
    views = views or [_view(head(db, memory.id))]
    return [{k: v for k, v in each.items() if k not in ("id", "scope", "tier")} for each in views]


def edit(
    db: Connection, memory_id: str, seen: int | None, changes: dict[str, Any], author: Author
) -> dict[str, Any]:
    """Save a new version. `seen` is the one that the changes were made to."""
    now = _changeable(db, memory_id)
    if seen not in (None, now.version):
        message = f"This memory has changed since version {seen}. Read it again, and then edit."
        raise RequestError(409, "CONFLICT", message)
    if now.deleted_at is not None:
        raise RequestError(409, "CONFLICT", "This memory is deleted. Restore it first.")
    _make_current(db, store.current_lines(db, [now])[0].next(**changes), author)
    return with_history(db, memory_id)


def restore(db: Connection, memory_id: str, version: int | None, author: Author) -> dict[str, Any]:
    """An earlier version becomes the newest_page, so a restore can itself be undone."""
    now = _changeable(db, memory_id)
    lines = [line for line, _ in versions(db, memory_id)]
    old = next((line for line in lines if version in (None, line.version)), None)
    if old is None:
        message = f"This memory has no version {version}. Its newest is {now.version}."
        raise RequestError(404, "NOT_FOUND", message)
    changes: dict[str, Any] = {"version": now.version + 1, "deleted_at": None}
    if expired := old.expires_at is not None and old.expires_at <= times.now():
        changes["expires_at"] = None
    displaced = []
    if old.version != now.version or now.deleted_at is not None or expired:
        displaced = _make_current(db, old.next(**changes), author)
    return with_history(db, memory_id) | ({"displaced": displaced} if displaced else {})


def delete(db: Connection, memory_id: str, author: Author) -> dict[str, Any]:
    """Soft-delete it, as an agent would: search no longer finds it, and it can be restored."""
    if (now := _changeable(db, memory_id)).deleted_at is None:
        edits.delete(db, [now], author)
    return with_history(db, memory_id)


def erase(db: Connection, memory_id: str) -> None:
    store.blank(db, db.scalars(select(memories.c.seq).where(memories.c.id == memory_id)).all())


def _make_current(db: Connection, line: MemoryLine, author: Author) -> list[str]:
    """Store the line. If it is live, delete other memories on its topic, and return their ids."""
    store.append(db, [line], author, terms={})
    topics = [] if line.topic_id is None else [line.topic_id]
    on_topic = queries.with_any(db, [line.place], digests=[], topics=topics)
    others = [row for row in on_topic if row.id != line.id]
    if len(others) == len(on_topic):
        return []
    edits.delete(db, others, author)
    return [row.id for row in others]


def _changeable(db: Connection, memory_id: str) -> AnyRow:
    store.lock_by_id(db, [memory_id])
    if (memory := head(db, memory_id)).folder is not None:
        message = f"This is a passage of {memory.folder}/{memory.source}. Change that file."
        raise RequestError(409, "CONFLICT", message)
    return memory
