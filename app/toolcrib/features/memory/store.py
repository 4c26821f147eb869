"""Writing memories. Each change appends a version, and the highest version is the memory."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, case, func, select

from toolcrib.core.errors import ToolError
from toolcrib.db import insert_all
from toolcrib.db.rows import AnyRow, Rows, new_id
from toolcrib.db.tables import memories, memory_scopes, memory_versions, vectors
from toolcrib.features.memory import keyword
from toolcrib.features.memory.lines import MemoryLine as MemoryLine
from toolcrib.features.memory.scopes import Scope

_COPIED = (
    *("id", "version", "scope", "tags", "tier", "topic_id", "source", "text", "thread"),
    *("created_at", "updated_at", "deleted_at", "expires_at"),
)


UNINDEXED = "?"
"""In `embedded_by`: the column `terms` is out of date, and the memory waits for the indexer."""

_IS_UNINDEXED = memories.c.embedded_by == UNINDEXED
_SCOPE_KEY = memories.c.scope_key + ""  # the concatenation keeps the planner off a scope's indexes
_UNINDEXED_SCOPES = (
    select(_SCOPE_KEY.label("key"), func.max(memories.c.revision))
    .where(_IS_UNINDEXED)
    .group_by("key")
)

Terms = Mapping[str, str]
"""`keyword.terms_of` for some texts, worked out before the transaction."""


class Author(NamedTuple):
    """Who wrote a version: a profile in a call, the holder of an operator key, or an import."""

    changed_by: str | None = None
    call_id: str | None = None


def save(db: Connection, lines: Sequence[MemoryLine]) -> Counter[str]:
    """Import the versions that are new. No import restores an erased memory, or changes a user."""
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
    _write(db, new, heads, Author(), terms={})
    return tally + Counter(added=len(new))


def append(
    db: Connection, lines: Sequence[MemoryLine], author: Author, terms: Terms | None
) -> None:
    """Store new memories and versions. With `terms` None, their words are left to the indexer."""
    heads = _heads(db, lines)
    first = [line.id for line in lines if line.updated_at is None]
    if len(set(first).difference(heads)) < len(first):
        raise ToolError("CONFLICT", "Nothing was stored, as a new id was taken. Call again.")
    _write(db, lines, heads, author, terms)


def _heads(db: Connection, lines: Sequence[MemoryLine]) -> dict[str, AnyRow]:
    """The current rows of these lines' memories, by id."""
    columns = memories.c["id", "version", "erased", "seq", "scope_key", "user_id", "folder"]
    query = select(*columns).where(memories.c.id.in_({line.id for line in lines}))
    return {row.id: row for row in db.execute(query)} if lines else {}


def _write(
    db: Connection,
    lines: Sequence[MemoryLine],
    heads: Mapping[str, AnyRow],
    author: Author,
    terms: Terms | None,
) -> None:
    versions, winners = [], dict[str, MemoryLine]()
    for line in lines:
        version = {"id": line.id, "version": line.version, "user_id": line.place.user}
        versions.append(version | line.stored._asdict() | author._asdict())
        best = winners.get(line.id) or heads.get(line.id)
        if best is None or line.version > best.version:
            winners[line.id] = line
    insert_all(db, memory_versions, versions)
    rows = [row_of(line, line.place, terms) for line in winners.values()]
    put(db, rows, [heads[id].seq for id in winners if id in heads], index=terms is not None)
    # An import can move a memory, which leaves no revision in the old scope. Workers reload that.
    old_keys = ((heads[row["id"]].scope_key, row) for row in rows if row["id"] in heads)
    if left := {key for key, row in old_keys if key != row["scope_key"]}:
        db.execute(
            memory_scopes.update().where(memory_scopes.c.scope_key.in_(left)), {"epoch": new_id()}
        )


def row_of(line: MemoryLine, scope: Scope, terms: Terms | None) -> dict[str, Any]:
    """The line as a row of `memories`, without its revision."""
    row = {name: getattr(line, name) for name in _COPIED}
    row |= {"scope_key": scope.key, "user_id": scope.user, "folder": scope.folder}
    row |= {"category": line.category.lower(), "erased": False, "terms": ""}
    if line.deleted_at is None:
        row |= {"digest": line.text_digest, "embedded_by": "", "ends_at": line.expires_at}
    else:
        row |= {"digest": "", "embedded_by": None, "ends_at": line.deleted_at}
    if terms is None:
        row["embedded_by"] = UNINDEXED
    elif line.deleted_at is None:
        own = terms[line.text] if line.text in terms else keyword.terms_of(line.text)
        row["terms"] = keyword.in_scope(row["scope_key"], own)
    return row


def put(
    db: Connection, rows: Sequence[dict[str, Any]], replaced: Sequence[int], index: bool = True
) -> None:
    """Upsert rows of `memories`. `replaced` has the seqs of those that exist.

    Without `index`, those keep their old terms, which the keyword index needs to drop them later.
    """
    if not rows:
        return
    before = revision(db)
    numbered = [{**row, "revision": before + number} for number, row in enumerate(rows, 1)]
    changed = (name for name in numbered[0] if index or name != "terms")
    changes = ", ".join(f"{name} = excluded.{name}" for name in changed)
    keyword.unindex(db, replaced if index else [])
    insert_all(db, memories, numbered, f"ON CONFLICT (id) DO UPDATE SET {changes}")
    keyword.index(db, after_revision=before, skip=[] if index else replaced)
    scopes = [
        {"epoch": new_id(), **{n: row[n] for n in ("scope_key", "scope", "user_id", "folder")}}
        for row in {row["scope_key"]: row for row in rows}.values()
    ]
    insert_all(db, memory_scopes, scopes, "ON CONFLICT (scope_key) DO NOTHING")


def unindexed_scopes(db: Connection, keys: Sequence[str] | None) -> dict[str, int]:
    """Those of these scopes, or of all, that wait for the indexer, and up to which revision."""
    found = db.execute(_UNINDEXED_SCOPES)
    return {key: last for key, last in found if keys is None or key in keys}


def unindexed(db: Connection, scope_key: str, last: int, limit: int) -> Rows:
    """The scope's next memories that wait for the indexer, up to the revision `last`."""
    columns = memories.c["id", "revision", "text", "deleted_at"]
    query = select(*columns, func.length(memories.c.terms).label("old_chars")).where(
        _IS_UNINDEXED, _SCOPE_KEY.in_([scope_key]), memories.c.revision <= last
    )
    return db.execute(query.order_by(memories.c.revision).limit(limit)).all()


def save_terms(db: Connection, terms: Mapping[tuple[str, int], str]) -> None:
    """Index memories, given by id and revision, unless they have changed since."""
    query = select(*memories.c["id", "revision", "seq", "deleted_at"])
    found = db.execute(query.where(memories.c.id.in_([id for id, _ in terms])))
    if rows := [row for row in found if (row.id, row.revision) in terms]:
        before = revision(db)
        values = [
            {
                "at": row.seq,
                "revision": before + number,
                "terms": terms[row.id, row.revision],
                "embedded_by": "" if row.deleted_at is None else None,
            }
            for number, row in enumerate(rows, 1)
        ]
        keyword.unindex(db, [row.seq for row in rows])
        db.execute(memories.update().where(memories.c.seq == bindparam("at")), values)
        keyword.index(db, after_revision=before)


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
    """Delete up to `limit` memories of these scopes, and then the scopes. Returns how many."""
    query = select(memories.c.seq, func.length(memories.c.terms))
    found = db.execute(query.where(memories.c.scope_key.in_(keys)).limit(limit)).all()
    before = accumulate((chars for _, chars in found), initial=0)
    seqs = [
        row.seq for row, chars in zip(found, before, strict=False) if chars < keyword.WRITE_CHARS
    ]
    _remove_details(db, seqs)
    db.execute(memories.delete().where(memories.c.seq.in_(seqs)))
    scopes = memory_scopes.c.scope_key.in_(keys)
    if len(seqs) < len(found) or len(found) == limit:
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
