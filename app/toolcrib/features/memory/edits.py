"""Changes to memories, by an agent or by the operator. Each runs in one write transaction."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from toolcrib.core import times
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.db import Connection
from toolcrib.db.rows import AnyRow
from toolcrib.features.memory import queries, store
from toolcrib.features.memory.scopes import Scope, ScopeAccess
from toolcrib.features.memory.store import Author, MemoryLine
from toolcrib.toolkit.repair import invalid

Result = dict[str, Any]


class Note(NamedTuple):
    """A memory to add."""

    line: MemoryLine
    """What is stored, unless it replaces a memory, or one is on its topic."""
    fields: Result
    """The keys of that line which were given, and which a replacement takes over."""
    arguments: Result
    """Those of `add`."""

    @property
    def replaces(self) -> str | None:
        return self.arguments.get("replaces")


@dataclass(frozen=True)
class Editor:
    """An agent's changes, within its scopes."""

    access: ScopeAccess
    author: Author

    def plan(self, db: Connection, notes: Sequence[Note | ToolError]) -> "Batch":
        """What adding these notes would do now. Nothing is written."""
        valid = [note for note in notes if isinstance(note, Note)]
        named = self.by_id(db, [note.replaces for note in valid if note.replaces])
        digests = {note.line.indexed["digest"] for note in valid}
        topics = {note.line.topic_id for note in valid if note.line.topic_id is not None}
        rows = [*named.values(), *queries.with_any(db, self.access.changeable, digests, topics)]
        batch = Batch(store.current_lines(db, rows))
        for note in notes:
            try:
                if isinstance(note, Note) and note.replaces:
                    self._check(note.replaces, named, note.arguments["scope"])
                batch.outcomes.append(batch.add(note) if isinstance(note, Note) else note)
            except ToolError as error:
                batch.outcomes.append(error)
        return batch

    def add(self, db: Connection, notes: Sequence[Note | ToolError]) -> list[Result | ToolError]:
        valid = [note for note in notes if isinstance(note, Note)]
        store.lock_scopes(db, {note.line.place.key for note in valid if not note.replaces})
        store.lock_by_id(db, [note.replaces for note in valid if note.replaces])
        batch = self.plan(db, notes)
        store.append(db, batch.new_lines, self.author)
        return batch.outcomes

    def update(
        self, db: Connection, id: str, scope: str | None, changes: Result, indexed: Any = None
    ) -> Result:
        """`indexed` has the `index_columns` of a new text."""
        line = store.current_lines(db, [self._locked(db, id, scope)])[0].next(**changes)
        line.indexed = indexed or line.indexed
        store.append(db, [line], self.author)
        return {"status": "updated", "id": line.id, "version": line.version}

    def delete(self, db: Connection, memory_id: str) -> Result:
        _soft_delete(db, [self._locked(db, memory_id)], self.author)
        return {"status": "deleted", "id": memory_id}

    def bulk_delete(self, db: Connection, ids: Collection[str]) -> Result:
        store.lock_by_id(db, ids)
        found = self.by_id(db, ids)
        deleted = [id for id in ids if id in found and self.access.may_change(found[id].scope_key)]
        _soft_delete(db, [found[id] for id in deleted], self.author)
        kept = sorted(found.keys() - deleted)
        result = {"status": "ok", "deleted_count": len(deleted), "deleted": deleted}
        result["not_found"] = [id for id in ids if id not in found]
        return result | ({"read_only": kept} if kept else {})

    def by_id(self, db: Connection, ids: Collection[str]) -> dict[str, AnyRow]:
        """Those of these memories that are live, and that the caller may read."""
        return queries.by_id(db, ids, self.access.readable()) if ids else {}

    def _locked(self, db: Connection, memory_id: str, scope: str | None = None) -> AnyRow:
        store.lock_by_id(db, [memory_id])
        return self._check(memory_id, self.by_id(db, [memory_id]), scope)

    def _check(self, memory_id: str, found: dict[str, AnyRow], scope: str | None) -> AnyRow:
        """Raises ToolError unless the caller may change this memory, and leaves it in its scope."""
        if (memory := found.get(memory_id)) is None:
            raise not_found(memory_id)
        if not self.access.may_change(memory.scope_key):
            raise self.access.read_only(memory.scope)
        if scope and self.access.name_of(scope) != memory.scope:
            raise invalid("scope: a change cannot move a memory. Add it there, and delete it here.")
        return memory


class Batch:
    """Applies notes in order to the live memories that they may duplicate or replace."""

    def __init__(self, lines: Iterable[MemoryLine]) -> None:
        self.new_lines: list[MemoryLine] = []
        self.outcomes: list[Result | ToolError] = []
        """For each note: stored, a duplicate, or why it was refused."""
        self._live: dict[str, MemoryLine] = {}
        # Ids, by scope. An update can make a text repeat, and an import a topic.
        self._by_text = defaultdict[tuple[Scope, str], list[str]](list)
        self._by_topic = defaultdict[tuple[Scope, str | None], list[str]](list)
        for line in lines:
            self._track(line)
        self.before = dict(self._live)

    def add(self, note: Note) -> Result:
        new, topic = note.line, note.line.topic_id
        if note.replaces and note.replaces not in self._live:
            raise not_found(note.replaces)
        place = self._live[note.replaces].place if note.replaces else new.place
        duplicates = self._by_text[place, new.text.strip()]
        on_topic = [] if topic is None else self._by_topic[place, topic]
        old = self._live.get(note.replaces or (on_topic[-1] if on_topic else ""))
        # "Open." on one topic does not repeat "Open." on another.
        same = [id for id in duplicates if topic in (None, self._live[id].topic_id)]
        if old is None and same:
            self._extend_expiry(self._live[same[-1]], new)
            return {"status": "duplicate", "id": same[-1]}
        # The new statement does not end when the old one would have.
        line = old.next(**{"expires_at": None, **note.fields}) if old else new
        line.indexed = new.indexed
        is_repeat = old and (line.expires_at, line.topic_id) == (old.expires_at, old.topic_id)
        if old and is_repeat and old.id in duplicates:
            return {"status": "duplicate", "id": old.id}
        for other in [id for id in on_topic if id != line.id]:
            self._write(self._live[other].next(deleted_at=times.iso(times.now())))
        self._write(line)
        return {"status": "stored", "id": line.id, "scope": line.scope, "category": line.category}

    def acts(self) -> Iterator[tuple[str, Result]]:
        """What it does to the memories that were there. Bringing an end forward is a delete."""
        for line in self.new_lines:
            if old := self.before.get(line.id):
                which = {"memory_id": line.id, "scope": line.scope}
                if line.deleted_at is None:
                    yield "update", which | line.model_dump(include={"text", "category", "tags"})
                if line.deleted_at is not None or _end(line) < _end(old):
                    yield "delete", which

    def _extend_expiry(self, original: MemoryLine, duplicate: MemoryLine) -> None:
        """A duplicate is not stored, so the original must last at least as long as it would."""
        if _end(duplicate) > _end(original):
            self._write(original.next(expires_at=times.iso(duplicate.expires_at)))

    def _write(self, line: MemoryLine) -> None:
        self.new_lines.append(line)
        self._track(line)

    def _track(self, line: MemoryLine) -> None:
        if old := self._live.pop(line.id, None):
            self._by_text[old.place, old.text.strip()].remove(old.id)
            self._by_topic[old.place, old.topic_id].remove(old.id)
        if line.deleted_at is None:
            self._live[line.id] = line
            self._by_text[line.place, line.text.strip()].append(line.id)
            self._by_topic[line.place, line.topic_id].append(line.id)


def _end(line: MemoryLine) -> float:
    return math.inf if line.expires_at is None else line.expires_at


def not_found(memory_id: str) -> ToolError:
    return ToolError("NOT_FOUND", f"You have no memory '{memory_id[:80]}'. 'search' gives ids.")


def _soft_delete(db: Connection, rows: Sequence[AnyRow], author: Author) -> None:
    """Search no longer finds these memories, and they can be restored."""
    now = times.iso(times.now())
    store.append(db, [line.next(deleted_at=now) for line in store.current_lines(db, rows)], author)


# The operator's changes, in any scope. Each returns the memory with its versions.


def edit(
    db: Connection, memory_id: str, seen: int | None, changes: Result, author: Author
) -> Result:
    """Save a new version. `seen` is the one that the changes were made to."""
    now = _changeable(db, memory_id)
    if seen not in (None, now.version):
        message = f"This memory has changed since version {seen}. Read it again, and then edit."
        raise RequestError(409, "CONFLICT", message)
    if now.deleted_at is not None:
        raise RequestError(409, "CONFLICT", "This memory is deleted. Restore it first.")
    _make_current(db, store.current_lines(db, [now])[0].next(**changes), author)
    return queries.with_history(db, memory_id)


def restore(db: Connection, memory_id: str, version: int | None, author: Author) -> Result:
    """An earlier version becomes the newest, so a restore can itself be undone."""
    now = _changeable(db, memory_id)
    lines = [MemoryLine.of(row.line) for row in queries.versions(db, memory_id)]
    old = next((line for line in lines if version in (None, line.version)), None)
    if old is None:
        message = f"This memory has no version {version}. Its newest is {now.version}."
        raise RequestError(404, "NOT_FOUND", message)
    changes: Result = {"version": now.version + 1, "deleted_at": None}
    if expired := old.expires_at is not None and old.expires_at <= times.now():
        changes["expires_at"] = None
    displaced = []
    if old.version != now.version or now.deleted_at is not None or expired:
        displaced = _make_current(db, old.next(**changes), author)
    return queries.with_history(db, memory_id) | ({"displaced": displaced} if displaced else {})


def delete(db: Connection, memory_id: str, author: Author) -> Result:
    if (now := _changeable(db, memory_id)).deleted_at is None:
        _soft_delete(db, [now], author)
    return queries.with_history(db, memory_id)


def _make_current(db: Connection, line: MemoryLine, author: Author) -> list[str]:
    """Store the line. If it is live, delete other memories on its topic, and return their ids."""
    store.append(db, [line], author)
    topics = [] if line.topic_id is None else [line.topic_id]
    on_topic = queries.with_any(db, [line.place], digests=[], topics=topics)
    others = [row for row in on_topic if row.id != line.id]
    if len(others) == len(on_topic):
        return []
    _soft_delete(db, others, author)
    return [row.id for row in others]


def _changeable(db: Connection, memory_id: str) -> AnyRow:
    store.lock_by_id(db, [memory_id])
    if (memory := queries.get(db, memory_id)).folder is not None:
        message = f"This is a passage of {memory.folder}/{memory.source}. Change that file."
        raise RequestError(409, "CONFLICT", message)
    return memory
