"""Taking a memory out of every table, and out of the database's files."""

from collections.abc import Callable, Collection

from sqlalchemy import Connection, Text, func, select, type_coerce

from toolcrib.calls.store import Entry, entries
from toolcrib.core import times
from toolcrib.db import Database
from toolcrib.db.tables import calls, memories
from toolcrib.features.memory import store

_COPIES = ("arguments", "result", "original")
_MERGE_PAGES = 100


def calls_holding(
    database: Database, pieces: Collection[str], after: str, limit: int
) -> tuple[list[str], str | None]:
    """Of the next calls, those whose stored JSON holds one of the pieces; and where to go on."""
    one, two, three = (func.coalesce(type_coerce(calls.c[name], Text), "") for name in _COPIES)
    query = select(calls.c.id, one + two + three).where(calls.c.id > after).order_by(calls.c.id)
    with database.snapshot() as db:
        rows = db.execute(query.limit(limit)).all()
    found = {call_id for piece in pieces for call_id, text in rows if piece in text}
    return sorted(found), rows[-1].id if len(rows) == limit else None


def rewrite_calls(db: Connection, ids: Collection[str], clean: Callable[[Entry], Entry]) -> int:
    changed = 0
    for entry in entries(db.execute(select(calls).where(calls.c.id.in_(ids)))):
        if (cleaned := clean(entry)) != entry:
            values = {name: getattr(cleaned, name) for name in _COPIES}
            changed += db.execute(calls.update().where(calls.c.id == entry.id), values).rowcount
    return changed


def empty_memory(db: Connection, memory_id: str) -> None:
    """Its row stays, so that an import cannot bring it back and every worker drops its vector."""
    seq = db.scalars(select(memories.c.seq).where(memories.c.id == memory_id)).one()
    store.blank(db, [seq], times.now())


def merge_words(db: Connection, begin: bool) -> bool:
    """A step of FTS5's `optimize`: deleted words stay in its index until that ends. Any left?"""
    changes = select(func.total_changes())
    before = db.scalars(changes).one()
    merge = "INSERT INTO memory_words (memory_words, rank) VALUES ('merge', ?)"
    db.exec_driver_sql(merge, (-_MERGE_PAGES if begin else _MERGE_PAGES,))
    return bool(db.scalars(changes).one() - before >= 2)


def empty_wal(database: Database) -> bool:
    """False if a reader still needs the old pages."""
    with database.engine.connect() as db:
        # Writers wait while the checkpoint does, so this connection gives up soon.
        db.detach()
        db.exec_driver_sql("PRAGMA busy_timeout = 100")
        return not db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
