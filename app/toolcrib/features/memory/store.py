"""Writing memories. Each change appends a version, and the highest version is the memory.

Whoever changes a memory holds its scope's lock, from before reading what the change depends on.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, Text, bindparam, case, func, select, type_coerce

from toolcrib.core import times
from toolcrib.core.caller import Owner
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Names
from toolcrib.db import Insert, insert_together, lock
from toolcrib.db.columns import Encoded, json_text
from toolcrib.db.rows import AnyRow, Count, IfValid, Instant, Line, Name, digest, new_id
from toolcrib.db.tables import memories, memory_files, memory_scopes, memory_versions, vectors
from toolcrib.features.memory.keyword import terms_of
from toolcrib.features.memory.scopes import Scope

_COPIED = (
    *("id", "version", "scope", "tags", "tier", "topic_id", "source", "text", "thread"),
    *("created_at", "updated_at", "deleted_at", "expires_at"),
)

_HEADS = select(*memories.c["id", "version", "erased", "scope_key", "user_id", "folder"]).where(
    memories.c.id.in_(bindparam("ids", expanding=True))
)
_LAST_REVISION = select(
    func.max(
        select(func.max(memories.c.revision))
        .where(memories.c.scope_key == memory_scopes.c.scope_key)
        .scalar_subquery()
    )
).where(memory_scopes.c.scope_key.in_(bindparam("keys", expanding=True)))


class MemoryLine(Line):
    """A version of a memory, as a line of the JSONL vault."""

    id: Name
    version: Count = 1
    created_at: Instant
    updated_at: Instant | None = None
    deleted_at: Instant | None = None
    expires_at: Annotated[Instant | None, IfValid] = None
    scope: str = Field(min_length=1, max_length=1000)
    filled_from: str | None = None
    """As in `Scope`."""
    per_user: Annotated[bool | None, IfValid] = None
    """Whether the scope is that of `user` alone. Without this, `user` means nothing to us."""
    user: Annotated[Name | None, IfValid] = None
    thread: Annotated[str | None, IfValid] = None
    """A digest of the user and the conversation that wrote it."""
    category: str = "other"
    tags: Names = []
    tier: str = "canon"
    topic_id: str | None = None
    source: str | None = None
    text: str

    def model_post_init(self, context: Any) -> None:
        if self.per_user and self.user is None:
            raise ValueError("user: a memory that is per_user must name its user")

    @property
    def place(self) -> Scope:
        return Scope(self.scope, self.user if self.per_user else None, None, self.filled_from)

    @cached_property
    def stored(self) -> dict[str, Any]:
        """Its columns in `memory_versions`."""
        line = {"digest": digest(self.original), "line": Encoded(json_text(self.original))}
        return {"id": self.id, "version": self.version, "user_id": self.place.user, **line}

    @cached_property
    def indexed(self) -> dict[str, str]:
        return index_columns(self.text)

    def next(self, **changes: Any) -> "MemoryLine":
        """The version after this one. It keeps every key, those that we do not know included."""
        stamp = {"version": self.version + 1, "updated_at": times.iso(times.now())}
        row = {**self.original, **stamp, **changes}
        if changes.get("expires_at", "") is None:
            del row["expires_at"]
        return MemoryLine.of(row)


def live(now: ColumnElement[int] | None = None) -> ColumnElement[bool]:
    """Neither deleted nor expired."""
    expires_later = memories.c.expires_at > (times.now() if now is None else now)
    return memories.c.deleted_at.is_(None) & (memories.c.expires_at.is_(None) | expires_later)


def digest_of(text: str) -> str:
    """The same for texts that are duplicates of each other."""
    return digest(text.strip())


def index_columns(text: str) -> dict[str, str]:
    """Those of `memories` that follow from the text. Slow, so made before a write if it can be."""
    return {"digest": digest_of(text), "terms": terms_of(text)}


def first_version(scope: Scope, **fields: Any) -> MemoryLine:
    start = {"id": new_id(), "version": 1, "created_at": times.iso(times.now())}
    start |= {"updated_at": None, "deleted_at": None}
    usual = {"tier": "canon", "source": "tool", "category": "other", "tags": []}
    whose = {} if scope.user is None else {"per_user": True, "user": scope.user}
    whose |= {"filled_from": scope.filled_from} if scope.filled_from else {}
    return MemoryLine.of({**start, **usual, "scope": scope.name, **whose, **fields})


class Author(NamedTuple):
    """Who wrote a version: a profile in a call, the holder of an operator key, or an import."""

    changed_by: str | None = None
    call_id: str | None = None
    owner_key: str | None = None
    """The digest of the call's `Owner`."""


def lock_scopes(db: Connection, keys: Iterable[str]) -> None:
    lock(db, *(f"scope/{key}" for key in keys))


def lock_scopes_of(db: Connection, which: ColumnElement[bool]) -> set[str]:
    """Lock the scopes that these memories are in, and return their keys."""
    lock_scopes(db, keys := set(db.scalars(select(memories.c.scope_key).where(which))))
    return keys


def lock_by_id(db: Connection, ids: Collection[str]) -> None:
    if ids and db.dialect.name != "sqlite":
        lock_scopes_of(db, memories.c.id.in_(ids))


def save(db: Connection, lines: Sequence[MemoryLine]) -> Counter[str]:
    """Import the versions that are new. No import restores an erased memory, or changes a user."""
    lock_scopes(db, {line.place.key for line in lines})
    lock_by_id(db, {line.id for line in lines})
    heads = _heads(db, lines)
    stored = select(memory_versions.c.digest).where(memory_versions.c.id.in_(heads))
    seen = set(db.scalars(stored))
    owners = {id: (head.user_id, head.folder) for id, head in heads.items()}
    new, tally = [], Counter[str]()
    for line in lines:
        mark, owner = line.stored["digest"], (line.place.user, None)
        if mark in seen or (line.id in heads and heads[line.id].erased):
            tally["known"] += 1
        elif owners.setdefault(line.id, owner) != owner:
            tally["different"] += 1
        else:
            seen.add(mark)
            new.append(line)
    _write(db, new, heads, Author())
    return tally + Counter(added=len(new))


def append(db: Connection, lines: Sequence[MemoryLine], author: Author) -> None:
    """Store new memories and versions."""
    heads = _heads(db, lines)
    first = [line.id for line in lines if line.updated_at is None]
    if len(set(first).difference(heads)) < len(first):
        raise ToolError("CONFLICT", "Nothing was stored, as a new id was taken. Call again.")
    _write(db, lines, heads, author)


def _heads(db: Connection, lines: Sequence[MemoryLine]) -> dict[str, AnyRow]:
    """The current rows of these lines' memories, by id."""
    rows = db.execute(_HEADS, {"ids": list({line.id for line in lines})}) if lines else ()
    return {row.id: row for row in rows}


def _write(
    db: Connection, lines: Sequence[MemoryLine], heads: Mapping[str, AnyRow], author: Author
) -> None:
    winners: dict[str, MemoryLine] = {}
    for line in lines:
        best = winners.get(line.id) or heads.get(line.id)
        if best is None or line.version > best.version:
            winners[line.id] = line
    rows = [row_of(line, line.place) for line in winners.values()]
    versions = [line.stored | author._asdict() for line in lines]
    insert_together(db, Insert(memory_versions, versions), *upserts(db, rows))
    # An import can move a memory, which leaves no revision in the old scope.
    old_keys = ((heads[row["id"]].scope_key, row) for row in rows if row["id"] in heads)
    if left := {key for key, row in old_keys if key != row["scope_key"]}:
        _new_epoch(db, left)


def _new_epoch(db: Connection, keys: Collection[str]) -> None:
    """Make every worker load these scopes anew."""
    update = memory_scopes.update().where(memory_scopes.c.scope_key.in_(keys))
    db.execute(update, {"epoch": new_id()})


def row_of(line: MemoryLine, scope: Scope) -> dict[str, Any]:
    """The line as a row of `memories`, without its revision."""
    row = {name: getattr(line, name) for name in _COPIED}
    row |= {"scope_key": scope.key, "user_id": scope.user, "folder": scope.folder}
    row |= {"group_id": scope.group, "category": line.category.lower(), "erased": False}
    if line.deleted_at is not None:
        return row | {"digest": "", "terms": "", "embedded_by": None, "ends_at": line.deleted_at}
    return row | line.indexed | {"embedded_by": "", "ends_at": line.expires_at}


def upserts(db: Connection, rows: Sequence[dict[str, Any]]) -> list[Insert]:
    """What stores these rows of `memories`, and their scopes."""
    if not rows:
        return []
    of_scopes = {row["scope_key"]: row for row in rows}
    numbers = enumerate(rows, _next_revision(db, of_scopes))
    numbered = [{**row, "revision": number} for number, row in numbers]
    changes = ", ".join(f"{name} = excluded.{name}" for name in numbered[0])
    names = ("scope_key", "scope", "user_id", "group_id", "folder")
    scopes = [{"epoch": new_id(), **{n: row[n] for n in names}} for row in of_scopes.values()]
    return [
        Insert(memories, numbered, f"ON CONFLICT (id) DO UPDATE SET {changes}"),
        Insert(memory_scopes, scopes, "ON CONFLICT (scope_key) DO NOTHING"),
    ]


def blank(db: Connection, seqs: Sequence[int]) -> None:
    """Erase these memories. The empty rows tell every worker's index, and stop a later import."""
    keys = lock_scopes_of(db, memories.c.seq.in_(seqs))
    _remove_details(db, seqs)
    empty: dict[str, Any] = dict.fromkeys(("text", "terms", "digest", "category", "tier"), "")
    empty |= dict.fromkeys(("topic_id", "source", "thread", "embedded_by", "ends_at"))
    touch(db, keys, seqs, **empty, tags=[], erased=True, deleted_at=times.now())


def prune(db: Connection, before: int, limit: int) -> int:
    """Erase up to `limit` memories that were deleted, or expired, before this instant."""
    ended = select(memories.c.seq).where(memories.c.ends_at < before)
    if not (found := db.scalars(ended.limit(limit)).all()):
        return 0
    lock_scopes_of(db, among := memories.c.seq.in_(found))
    seqs = db.scalars(ended.where(among)).all()  # one may have been restored meanwhile
    blank(db, seqs)
    return len(seqs)


def remove_scopes(db: Connection, keys: Sequence[str], limit: int) -> int:
    """Delete up to `limit` memories of these scopes, and then the scopes. Returns how many."""
    lock_scopes(db, keys)
    query = select(memories.c.seq).where(memories.c.scope_key.in_(keys))
    seqs = db.scalars(query.limit(limit)).all()
    _remove_details(db, seqs)
    db.execute(memories.delete().where(memories.c.seq.in_(seqs)))
    files = memory_files.c.scope_key.in_(keys)
    if len(seqs) == limit:
        _new_epoch(db, keys)
        db.execute(memory_files.update().where(files, memory_files.c.stamp != ""), {"stamp": ""})
    else:
        db.execute(memory_scopes.delete().where(memory_scopes.c.scope_key.in_(keys)))
        db.execute(memory_files.delete().where(files))
    return len(seqs)


def _remove_details(db: Connection, seqs: Sequence[int]) -> None:
    ids = select(memories.c.id).where(memories.c.seq.in_(seqs))
    db.execute(memory_versions.delete().where(memory_versions.c.id.in_(ids)))
    db.execute(vectors.delete().where(vectors.c.seq.in_(seqs)))


def touch(db: Connection, keys: Collection[str], seqs: Sequence[int], **values: Any) -> None:
    """Set these values in rows of these scopes, and give the rows new revisions."""
    if seqs:
        numbers = {seq: number for number, seq in enumerate(seqs, _next_revision(db, keys))}
        update = memories.update().where(memories.c.seq.in_(seqs))
        db.execute(update.values(revision=case(numbers, value=memories.c.seq), **values))


def _next_revision(db: Connection, keys: Collection[str]) -> int:
    """Within a scope, revisions go up with every change, in the order of the commits.

    They follow the clock where they can, so that the latest change of all is embedded first.
    """
    lock_scopes(db, keys)
    return max(times.now(), (db.scalar(_LAST_REVISION, {"keys": list(keys)}) or 0) + 1)


def current_lines(db: Connection, rows: Sequence[AnyRow]) -> list[MemoryLine]:
    """The lines that these rows of `memories` were made from, oldest memory first."""
    versions = memory_versions.c
    is_current = (versions.id == memories.c.id) & (versions.version == memories.c.version)
    query = (
        select(memories.c.id, versions.line)
        .join(memory_versions, is_current)
        .where(memories.c.seq.in_({row.seq for row in rows}))
        # Of two imported lines with one version, the first counts.
        .order_by(memories.c.seq, versions.seq.desc())
    )
    lines = {row.id: row.line for row in db.execute(query)} if rows else {}
    return [MemoryLine.of(line) for line in lines.values()]


def export(db: Connection, user: str | None = None) -> Iterator[dict[str, Any]]:
    """Every version's line, or this user's."""
    query = select(memory_versions.c.line).order_by(memory_versions.c.seq)
    if user is not None:
        query = query.where(memory_versions.c.user_id == user)
    return iter(db.scalars(query.execution_options(yield_per=1000)))


def stored_bytes(db: Connection, owner: Owner) -> int:
    """The size of the versions that this owner wrote, in any scope, of memories that are live."""
    versions = memory_versions.c
    query = select(func.sum(func.length(type_coerce(versions.line, Text))))
    query = query.join_from(memory_versions, memories, memories.c.id == versions.id)
    return int(db.scalar(query.where(versions.owner_key == digest(owner), live())) or 0)


def sharing_profiles(db: Connection) -> Sequence[str]:
    """The profiles that have written to a shared scope, be they gone by now."""
    versions = memory_versions.c
    query = select(versions.changed_by).where(versions.user_id.is_(None), versions.owner_key != "")
    return db.scalars(query.distinct()).all()


def disown(db: Connection, profiles: Iterable[str], user: str, limit: int) -> int:
    """Take the user's digests off up to `limit` shared versions, which outlast an erasure."""
    versions, change = memory_versions.c, memory_versions.update()
    theirs = versions.owner_key.in_([digest(Owner(each, user)) for each in profiles])
    query = select(*versions["seq", "id", "version"]).where(theirs, versions.user_id.is_(None))
    found = db.execute(query.limit(limit)).all()
    # Later versions copy the first one's thread, whoever writes them.
    lock_by_id(db, begun := [row.id for row in found if row.version == 1])
    lines = select(*versions["seq", "line"]).where(versions.id.in_(begun))
    for seq, line in db.execute(lines).all():
        if line.pop("thread", None):
            db.execute(change.where(versions.seq == seq), MemoryLine.of(line).stored)
    db.execute(memories.update().where(memories.c.id.in_(begun)), {"thread": None})
    db.execute(change.where(versions.seq.in_([row.seq for row in found])), {"owner_key": None})
    return len(found)
