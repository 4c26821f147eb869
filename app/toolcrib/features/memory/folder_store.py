"""Folders' passages, as memories with no versions, and which state of each file they are from."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from toolcrib.core import times
from toolcrib.db import insert_all
from toolcrib.db.rows import digest
from toolcrib.db.tables import memories, memory_files
from toolcrib.features.memory import store
from toolcrib.features.memory.lines import first_version
from toolcrib.features.memory.scopes import Scope

_files = memory_files.c
_REPLACE = """ON CONFLICT (scope_key, path) DO UPDATE SET
    stamp = excluded.stamp, passages = excluded.passages, error = excluded.error"""


class Read(NamedTuple):
    """The outcome of reading a file."""

    stamp: str | None
    """None for one that is gone, or only partly stored."""
    passages: int
    error: str | None = None


def scope_keys(db: Connection) -> list[str]:
    return list(db.scalars(select(_files.scope_key).distinct()))


def stamps(db: Connection, scope: Scope) -> dict[str, str | None]:
    """The stamp of each stored file, by path. None for one that is only partly stored."""
    query = select(_files.path, _files.stamp).where(_files.scope_key == scope.key)
    return {row.path: row.stamp for row in db.execute(query)}


def rows_for(
    scope: Scope, path: str, written_at: int, texts: Sequence[str]
) -> list[dict[str, Any]]:
    """A file's passages as rows. An id stands for a place in the file, so edits reuse rows."""
    fields = {"created_at": times.iso(written_at), "category": "document", "source": path}
    lines = (
        first_version(scope, id=_id(scope, path, place), thread=path, text=text, **fields)
        for place, text in enumerate(texts)
    )
    return [store.row_of(line, scope, {}) for line in lines]


def put(
    db: Connection, scope: Scope, path: str, rows: Sequence[dict[str, Any]], count: int
) -> None:
    """Store some of a file's `count` passages. Those that are as they were keep their vectors."""
    _save_file(db, scope, path, Read(None, max(count, _count(db, scope, path))))
    query = select(*memories.c["id", "seq", "digest"])
    old = {r.id: r for r in db.execute(query.where(memories.c.id.in_([r["id"] for r in rows])))}
    new = [row for row in rows if row["id"] not in old or old[row["id"]].digest != row["digest"]]
    store.put(db, new, [old[row["id"]].seq for row in new if row["id"] in old])


def finish(db: Connection, scope: Scope, path: str, read: Read, limit: int) -> bool:
    """Erase up to `limit` passages that the file no longer has. Returns whether that was all."""
    before = _count(db, scope, path)
    after = max(read.passages, before - limit)
    if after < before:
        ids = [_id(scope, path, place) for place in range(after, before)]
        seqs = db.scalars(select(memories.c.seq).where(memories.c.id.in_(ids))).all()
        store.blank(db, seqs, times.now())
    if after > read.passages:
        _save_file(db, scope, path, Read(None, after))
    elif read.stamp is None:
        db.execute(memory_files.delete().where(_files.scope_key == scope.key, _files.path == path))
    else:
        _save_file(db, scope, path, read)
    return after == read.passages


def remove_scope(db: Connection, key: str, limit: int) -> bool:
    """Delete some passages of a scope that no profile names. Returns whether any is left."""
    db.execute(
        memory_files.update().where(_files.scope_key == key, _files.stamp.is_not(None)),
        {"stamp": None},
    )
    store.remove_scopes(db, [key], limit)
    if db.scalar(select(memories.c.seq).where(memories.c.scope_key == key).limit(1)) is not None:
        return True
    db.execute(memory_files.delete().where(_files.scope_key == key))
    return False


def counts(db: Connection, scope: Scope) -> Mapping[str, Any]:
    own = _files.scope_key == scope.key
    passages = db.scalar(select(func.sum(_files.passages)).where(own)) or 0
    # The concatenation keeps the planner on the index of those that wait.
    in_scope = memories.c.scope_key + "" == scope.key
    waiting = db.scalars(select(func.count()).where(memories.c.embedded_by == "", in_scope)).one()
    failed = select(_files.path, _files.error).where(own, _files.error.is_not(None))
    errors = [row._asdict() for row in db.execute(failed.order_by(_files.path).limit(100))]
    return {"passages": int(passages), "embedded": int(passages) - waiting, "errors": errors}


def _count(db: Connection, scope: Scope, path: str) -> int:
    query = select(_files.passages).where(_files.scope_key == scope.key, _files.path == path)
    return db.scalar(query) or 0


def _save_file(db: Connection, scope: Scope, path: str, read: Read) -> None:
    row = {"scope_key": scope.key, "path": path, **read._asdict()}
    insert_all(db, memory_files, [row], _REPLACE)


def _id(scope: Scope, path: str, place: int) -> str:
    return digest([scope.key, path, place])
