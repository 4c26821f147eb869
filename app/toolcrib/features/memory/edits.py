"""An agent's changes to its memories. Each runs in one write transaction."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from toolcrib.core import times
from toolcrib.core.errors import ToolError
from toolcrib.db import Connection
from toolcrib.db.rows import AnyRow
from toolcrib.features.memory import queries, store
from toolcrib.features.memory.lines import MemoryLine, first_version
from toolcrib.features.memory.scopes import Reach, Scope
from toolcrib.features.memory.store import Author, Terms
from toolcrib.toolkit.repair import invalid

Result = dict[str, Any]


class Note(NamedTuple):
    """A memory to add."""

    fields: dict[str, Any]
    """The keys of its line, as far as they were given."""
    scope: Scope | None
    """None where the note replaces another, and names no scope."""
    replaces: str | None = None


class Editor:
    def __init__(self, db: Connection, reach: Reach, author: Author, terms: Terms) -> None:
        self._db, self._reach, self._author, self._terms = db, reach, author, terms
        self._unsaved: dict[str, MemoryLine] = {}

    def add(self, notes: Sequence[Note]) -> list[Result | ToolError]:
        """For each note: stored, a duplicate, or why it cannot replace the one that it names."""
        texts = {note.fields["text"].strip() for note in notes}
        self._same = queries.with_text(self._db, self._reach.readable(), texts)
        outcomes: list[Result | ToolError] = []
        for note in notes:
            if note.replaces is not None or "topic_id" in note.fields:
                self._flush()  # an earlier note may have changed the one that this replaces
            try:
                scope, old = self._replaced_by(note)
            except ToolError as error:
                outcomes.append(error)
            else:
                outcomes.append(self._add(note, scope, old))
        self._flush()
        return outcomes

    def update(self, memory_id: str, scope: str | None, changes: Result) -> MemoryLine:
        line = store.current_line(self._db, self._changeable(memory_id, scope)).next(**changes)
        store.append(self._db, [line], self._author, self._terms)
        return line

    def delete(self, ids: Collection[str]) -> tuple[list[str], list[AnyRow]]:
        """The ids of those that were deleted, and the memories that are read-only."""
        found = queries.by_id(self._db, ids, self._reach.readable())
        rows = [found[id] for id in ids if id in found]
        allowed = [row for row in rows if self._reach.may_change(row.scope)]
        delete(self._db, allowed, self._author)
        read_only = [row for row in rows if not self._reach.may_change(row.scope)]
        return [row.id for row in allowed], read_only

    def _replaced_by(self, note: Note) -> tuple[Scope, Sequence[AnyRow]]:
        """The note's scope, and the memories that it replaces. It becomes the last one."""
        topic = note.fields.get("topic_id")
        if note.replaces is None:
            scope = note.scope or self._reach.writable()
            return scope, queries.on_topic(self._db, scope, topic)[-1:]
        old = self._changeable(note.replaces, note.scope.name if note.scope else None)
        scope = self._reach.writable(old.scope)
        rivals = [row for row in queries.on_topic(self._db, scope, topic) if row.id != old.id]
        return scope, [*rivals, old]

    def _add(self, note: Note, scope: Scope, old: Sequence[AnyRow]) -> Result:
        twins, fields = self._same[scope.name, note.fields["text"].strip()], note.fields
        if not old and twins:
            self._outlive(twins[-1], scope, fields.get("expires_at"))
            return {"status": "duplicate", "id": twins[-1]}
        if old:
            *rivals, last = old
            # The new statement does not end when the old one would have.
            line = store.current_line(self._db, last).next(**{"expires_at": None, **fields})
            unchanged = (line.expires_at, line.topic_id) == (last.expires_at, last.topic_id)
            if last.id in twins and unchanged:
                return {"status": "duplicate", "id": last.id}
            delete(self._db, rivals, self._author)
            for row in old:
                if row.id in (before := self._same[scope.name, row.text.strip()]):
                    before.remove(row.id)
        else:
            line = first_version(scope, **fields)
        self._stage(line)
        twins.append(line.id)
        return {"status": "stored", "id": line.id, "scope": scope.name, "category": line.category}

    def _outlive(self, twin_id: str, scope: Scope, expires_at: str | None) -> None:
        """A duplicate is not stored, so its twin must last at least as long as it would have."""
        if (twin := self._unsaved.get(twin_id)) is None:
            found = queries.by_id(self._db, [twin_id], [scope]).get(twin_id)
            twin = store.current_line(self._db, found) if found and found.expires_at else None
        if (
            twin
            and twin.expires_at
            and (not expires_at or times.parse(expires_at) > twin.expires_at)
        ):
            self._stage(twin.next(expires_at=expires_at))

    def _changeable(self, memory_id: str, scope: str | None) -> AnyRow:
        memory = queries.by_id(self._db, [memory_id], self._reach.readable()).get(memory_id)
        if memory is None:
            raise not_found(memory_id)
        self._reach.writable(memory.scope)
        if scope not in (None, memory.scope):
            raise invalid("scope: a change cannot move a memory. Add it there, and delete it here.")
        return memory

    def _stage(self, line: MemoryLine) -> None:
        if line.id in self._unsaved:
            self._flush()
        self._unsaved[line.id] = line

    def _flush(self) -> None:
        store.append(self._db, list(self._unsaved.values()), self._author, self._terms)
        self._unsaved = {}


def delete(db: Connection, rows: Sequence[AnyRow], author: Author) -> None:
    """Search no longer finds these memories, and they can be restored."""
    now = times.iso(times.now())
    store.append(db, [store.current_line(db, row).next(deleted_at=now) for row in rows], author)


def not_found(memory_id: str) -> ToolError:
    return ToolError("NOT_FOUND", f"You have no memory '{memory_id[:80]}'. 'search' gives ids.")
