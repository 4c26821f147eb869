"""Writing memories. Each change appends a version, and the highest version is the memory."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, case, func, select

from toolcrib.core.errors import ToolError
from toolcrib.db import insert_all
from toolcrib.db.rows import AnyRow, digest, new_id
from toolcrib.db.tables import memories, memory_scopes, memory_versions, vectors
from toolcrib.features.memory import keyword
from toolcrib.features.memory.lines import MemoryLine as MemoryLine
from toolcrib.features.memory.scopes import Scope

_COPIED = (
    *("id", "version", "scope", "tags", "tier", "topic_id", "source", "text", "thread"),
    *("created_at", "updated_at", "deleted_at", "expires_at"),
)


class Wording(NamedTuple):
    """What is derived from a text. That takes long, so it is done before a transaction."""

    digest: str
    terms: str

    @classmethod
    def of(cls, text: str) -> "Wording":
        return cls(digest(text.strip()), keyword.terms_of(text))


Wordings = Mapping[str, Wording]
"""By text."""


class Author(NamedTuple):
    """Who wrote a version: a profile in a call, the holder of an operator key, or an import."""

    changed_by: str | None = None
    call_id: str | None = None


def save(db: Connection, lines: Sequence[MemoryLine]) -> Counter[str]:
    """Import the versions that are new. An erased memory stays erased. None changes its user."""
    heads = _heads(db, lines)
    stored = select(memory_versions.c.digest).where(memory_versions.c.id.in_(heads))
    seen = set(db.scalars(stored))
    owners = {id: (head.user_id, head.folder) for id, head in heads.items()}
    new, tally = [], Counter[str]()
    for line in lines:
        mark, owner = line.stored.digest, (line.place.user, None)
        if mark in seen or (line.id in heads and heads[line.id].erased):
            tally["known"] += 1
        elif owners.setdefault(line.id, owner) != owner:
            tally["different"] += 1
        else:
            seen.add(mark)
            new.append(line)
    _write(db, new, heads, Author(), {})
    return tally + Counter(added=len(new))


def append(
    db: Connection, lines: Sequence[MemoryLine], author: Author, wordings: Wordings | None = None
) -> None:
    """Store new memories, and next versions."""
    heads = _heads(db, lines)
    first = [line.id for line in lines if line.updated_at is None]
    if len(set(first).difference(heads)) < len(first):
        raise ToolError("CONFLICT", "Nothing was stored, as a new id was taken. Call again.")
    _write(db, lines, heads, author, wordings or {})


def _heads(db: Connection, lines: Sequence[MemoryLine]) -> dict[str, AnyRow]:
    columns = memories.c["id", "version", "erased", "seq", "scope_key", "user_id", "folder"]
    query = select(*columns).where(memories.c.id.in_({line.id for line in lines}))
    return {row.id: row for row in db.execute(query)} if lines else {}


def _write(
    db: Connection,
    lines: Sequence[MemoryLine],
    heads: Mapping[str, AnyRow],
    author: Author,
    wordings: Wordings,
) -> None:
    versions, winners = [], dict[str, MemoryLine]()
    for line in lines:
        version = {"id": line.id, "version": line.version, "user_id": line.place.user}
        versions.append(version | line.stored._asdict() | author._asdict())
        best = winners.get(line.id) or heads.get(line.id)
        if best is None or line.version > best.version:
            winners[line.id] = line
    insert_all(db, memory_versions, versions)
    rows = [row_of(line, line.place, wordings) for line in winners.values()]
    put(db, rows, [heads[id].seq for id in winners if id in heads])
    # An import can move a memory. No change in its old scope says so, so that is read anew.
    old_keys = ((heads[row["id"]].scope_key, row) for row in rows if row["id"] in heads)
    if left := {key for key, row in old_keys if key != row["scope_key"]}:
        db.execute(
            memory_scopes.update().where(memory_scopes.c.scope_key.in_(left)), {"epoch": new_id()}
        )


def row_of(line: MemoryLine, scope: Scope, wordings: Wordings) -> dict[str, Any]:
    """The line as a row of `memories`, but for its revision."""
    row = {name: getattr(line, name) for name in _COPIED}
    row |= {"scope_key": scope.key, "user_id": scope.user, "folder": scope.folder}
    row |= {"category": line.category.lower(), "erased": False}
    if line.deleted_at is not None:
        return row | {"digest": "", "terms": "", "embedded_by": None, "ends_at": line.deleted_at}
    wording = wordings.get(line.text) or Wording.of(line.text)
    indexed = keyword.in_scope(row["scope_key"], wording.terms)
    return row | {
        "digest": wording.digest,
        "terms": indexed,
        "embedded_by": "",
        "ends_at": line.expires_at,
    }


def put(db: Connection, rows: Sequence[dict[str, Any]], replaced: Sequence[int]) -> None:
    """Insert these rows of `memories`. Those whose ids are there have the seqs in `replaced`."""
    if not rows:
        return
    before = revision(db)
    numbered = [{**row, "revision": before + number} for number, row in enumerate(rows, 1)]
    changes = ", ".join(f"{name} = excluded.{name}" for name in numbered[0])
    keyword.unindex(db, replaced)
    insert_all(db, memories, numbered, f"ON CONFLICT (id) DO UPDATE SET {changes}")
    keyword.index(db, after_revision=before)
    scopes = [
        {"epoch": new_id(), **{n: row[n] for n in ("scope_key", "scope", "user_id", "folder")}}
        for row in {row["scope_key"]: row for row in rows}.values()
    ]
    insert_all(db, memory_scopes, scopes, "ON CONFLICT (scope_key) DO NOTHING")


def blank(db: Connection, seqs: Sequence[int], now: int) -> None:
    """Erase these memories. The rows stay, so that every worker's index learns of it."""
    which = memories.c.seq.in_(seqs)
    _remove_details(db, seqs)
    empty: dict[str, Any] = dict.fromkeys(("text", "terms", "digest", "category", "tier"), "")
    empty |= dict.fromkeys(("topic_id", "source", "thread", "embedded_by", "ends_at"))
    db.execute(
        memories.update().where(which), {**empty, "tags": [], "erased": True, "deleted_at": now}
    )
    keyword.index(db, after_revision=touch(db, seqs))  # FTS5 wants an entry for every row


def remove_scopes(db: Connection, keys: Sequence[str], limit: int) -> int:
    """Delete some memories of these scopes for good, and at last the scopes. Returns how many."""
    seqs = db.scalars(
        select(memories.c.seq).where(memories.c.scope_key.in_(keys)).limit(limit)
    ).all()
    _remove_details(db, seqs)
    db.execute(memories.delete().where(memories.c.seq.in_(seqs)))
    scopes = memory_scopes.c.scope_key.in_(keys)
    if len(seqs) == limit:
        db.execute(memory_scopes.update().where(scopes), {"epoch": new_id()})
    else:
        db.execute(memory_scopes.delete().where(scopes))
    return len(seqs)


def _remove_details(db: Connection, seqs: Sequence[int]) -> None:
    keyword.unindex(db, seqs)
    ids = select(memories.c.id).where(memories.c.seq.in_(seqs))
    db.execute(memory_versions.delete().where(memory_versions.c.id.in_(ids)))
    db.execute(vectors.delete().where(vectors.c.seq.in_(seqs)))


def touch(db: Connection, seqs: Sequence[int], **values: Any) -> int:
    """Set these values, give the rows new revisions, and return the revision before those."""
    before = revision(db)
    if seqs:
        numbers = case({seq: before + n for n, seq in enumerate(seqs, 1)}, value=memories.c.seq)
        update = memories.update().where(memories.c.seq.in_(seqs))
        db.execute(update.values(revision=numbers, **values))
    return before


def revision(db: Connection) -> int:
    """Within a scope, revisions go up with every change, in the order of the commits."""
    return db.scalar(select(func.max(memories.c.revision))) or 0


def current_lines(db: Connection, rows: Sequence[AnyRow]) -> list[MemoryLine]:
    """The lines that these rows of `memories` were made from, oldest memory first."""
    versions = memory_versions.c
    query = (
        select(memories.c.id, versions.line)
        .join(
            memory_versions,
            (versions.id == memories.c.id) & (versions.version == memories.c.version),
        )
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
