"""An agent's changes to its memories. Each runs in one write transaction."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from toolcrib.core import times
from toolcrib.core.errors import ToolError
from toolcrib.db import Connection
from toolcrib.db.rows import AnyRow
from toolcrib.features.memory import queries, store
from toolcrib.features.memory.scopes import Scope, ScopeAccess
from toolcrib.features.memory.store import Author, MemoryLine, Terms, digest_of, first_version
from toolcrib.toolkit.repair import invalid

Result = dict[str, Any]


class Note:
    """A memory to add. `fields` are the keys of its line, as far as they were given."""

    def __init__(
        self, fields: Result, access: ScopeAccess, scope: str | None, replaces: str | None
    ) -> None:
        self.fields, self.scope, self.replaces = fields, scope, replaces
        self.text: str = fields["text"]
        self.digest = digest_of(self.text)
        self.topic: str | None = fields.get("topic_id")
        self.line = None if replaces else first_version(access.writable(scope), **fields)
        """What is stored, unless a memory is on its topic."""
        if self.line:
            _ = self.line.stored, self.line.text_digest  # cached now, outside the transaction


@dataclass(frozen=True)
class Editor:
    access: ScopeAccess
    author: Author

    def plan(self, db: Connection, notes: Sequence[Note]) -> "Batch":
        """What adding these notes would do now. Nothing is written."""
        named = self.by_id(db, [note.replaces for note in notes if note.replaces])
        digests = {note.digest for note in notes}
        topics = {note.topic for note in notes if note.topic is not None}
        rows = [*named.values(), *queries.with_any(db, self.access.changeable, digests, topics)]
        batch = Batch(store.current_lines(db, rows))
        for note in notes:
            try:
                if note.replaces:
                    self._check(note.replaces, named.get(note.replaces), note.scope)
                batch.outcomes.append(batch.add(note))
            except ToolError as error:
                batch.outcomes.append(error)
        return batch

    def add(self, db: Connection, notes: Sequence[Note], terms: Terms) -> list[Result | ToolError]:
        store.lock_scopes(db, {note.line.place.key for note in notes if note.line})
        store.lock_by_id(db, [note.replaces for note in notes if note.replaces])
        batch = self.plan(db, notes)
        store.append(db, batch.new_lines, self.author, terms)
        return batch.outcomes

    def update(
        self, db: Connection, memory_id: str, scope: str | None, changes: Result, terms: Terms
    ) -> MemoryLine:
        store.lock_by_id(db, [memory_id])
        memory = self._check(memory_id, self.by_id(db, [memory_id]).get(memory_id), scope)
        line = store.current_lines(db, [memory])[0].next(**changes)
        store.append(db, [line], self.author, terms)
        return line

    def delete(self, db: Connection, ids: Collection[str]) -> tuple[list[str], list[AnyRow]]:
        """The ids of those that were deleted, and the memories that are read-only."""
        store.lock_by_id(db, ids)
        found = self.by_id(db, ids)
        rows = [found[id] for id in ids if id in found]
        allowed = [row for row in rows if self.access.may_change(row.scope_key)]
        delete(db, allowed, self.author)
        read_only = [row for row in rows if not self.access.may_change(row.scope_key)]
        return [row.id for row in allowed], read_only

    def by_id(self, db: Connection, ids: Collection[str]) -> dict[str, AnyRow]:
        """Those of these memories that are live, and that the caller may read."""
        return queries.by_id(db, ids, self.access.readable()) if ids else {}

    def _check(self, memory_id: str, memory: AnyRow | None, scope: str | None) -> AnyRow:
        """Raises ToolError unless the caller may change this memory, and leaves it in its scope."""
        if memory is None:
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
        """For each note: stored, a duplicate, or why it cannot replace the one that it names."""
        self._live: dict[str, MemoryLine] = {}
        # Ids, by scope. An update can make a text repeat, and an import a topic.
        self._by_text = defaultdict[tuple[Scope, str], list[str]](list)
        self._by_topic = defaultdict[tuple[Scope, str | None], list[str]](list)
        for line in lines:
            self._track(line)
        self.before = dict(self._live)

    def add(self, note: Note) -> Result:
        if (start := note.line or self._live.get(note.replaces or "")) is None:
            raise not_found(note.replaces or "")
        duplicates = self._by_text[start.place, note.text.strip()]
        on_topic = [] if note.topic is None else self._by_topic[start.place, note.topic]
        old = self._live.get(note.replaces or (on_topic[-1] if on_topic else ""))
        # "Open." on one topic does not repeat "Open." on another.
        same = [id for id in duplicates if note.topic in (None, self._live[id].topic_id)]
        if old is None and same:
            self._extend_expiry(self._live[same[-1]], start.expires_at)
            return {"status": "duplicate", "id": same[-1]}
        # The new statement does not end when the old one would have.
        line = old.next(**{"expires_at": None, **note.fields}) if old else start
        if (
            old
            and old.id in duplicates
            and (line.expires_at, line.topic_id) == (old.expires_at, old.topic_id)
        ):
            return {"status": "duplicate", "id": old.id}
        for other in [id for id in on_topic if id != line.id]:
            self._write(self._live[other].next(deleted_at=times.iso(times.now())))
        self._write(line)
        return {"status": "stored", "id": line.id, "scope": line.scope, "category": line.category}

    def _extend_expiry(self, original: MemoryLine, expires_at: int | None) -> None:
        """A duplicate is not stored, so the original must last at least as long as it would."""
        if original.expires_at is not None and (
            expires_at is None or expires_at > original.expires_at
        ):
            self._write(original.next(expires_at=times.iso(expires_at)))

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


def delete(db: Connection, rows: Sequence[AnyRow], author: Author) -> None:
    """Soft-delete these memories: search no longer finds them, and they can be restored."""
    now = times.iso(times.now())
    lines = [line.next(deleted_at=now) for line in store.current_lines(db, rows)]
    store.append(db, lines, author, terms={})


def not_found(memory_id: str) -> ToolError:
    return ToolError("NOT_FOUND", f"You have no memory '{memory_id[:80]}'. 'search' gives ids.")
