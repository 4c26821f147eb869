"""Taking a memory out of every table."""

from collections.abc import Collection
from functools import reduce
from operator import add
from typing import Any

from sqlalchemy import Connection, Text, func, select, type_coerce

from toolcrib.calls.record import OPEN
from toolcrib.calls.store import records
from toolcrib.core import times
from toolcrib.db import Database
from toolcrib.db.tables import calls, memories
from toolcrib.features.memory import store
from toolcrib.features.memory.copies import ERASED, FIELDS, Copies

_MERGE_PAGES = 100


def calls_holding(
    database: Database, pieces: Collection[str], user: str | None, after: str, limit: int
) -> tuple[list[str], str | None]:
    """Scan the next calls for the pieces. Returns the matching ids, and the next cursor."""
    stored = reduce(add, (func.coalesce(type_coerce(calls.c[name], Text), "") for name in FIELDS))
    query = select(calls.c.id, stored).where(calls.c.id > after).order_by(calls.c.id)
    if user is not None:
        query = query.where(calls.c.user_id == user)
    with database.snapshot() as db:
        rows = db.execute(query.limit(limit)).all()
    found = {call_id for piece in pieces for call_id, text in rows if piece in text}
    return sorted(found), rows[-1].id if len(rows) == limit else None


def rewrite_calls(
    db: Connection, ids: Collection[str], copies: Copies
) -> tuple[int, list[dict[str, Any]]]:
    """Erase the copies. Returns how many calls changed, and those that may still hold the text.

    A call that may still run is left alone: it would run with what was written over it.
    """
    changed, left = 0, []
    for entry in records(db.execute(select(calls).where(calls.c.id.in_(ids)))):
        cleaned = copies.clean(entry)
        may_run = entry.state in OPEN or entry.retryable
        if cleaned != entry and not may_run:
            values = {name: getattr(cleaned, name) for name in FIELDS}
            changed += db.execute(calls.update().where(calls.c.id == entry.id), values).rowcount
        if (cleaned != entry and may_run) or copies.resembles(cleaned):
            named = {"call_id": entry.id, "profile": entry.profile, "tool": entry.tool}
            left.append({**named, "state": entry.state})
    return changed, left


def blank_calls(db: Connection, ids: Collection[str]) -> list[str]:
    """Take all text out of those of these calls that have ended, and return their ids."""
    blank = dict.fromkeys(FIELDS) | {"arguments": ERASED, "result": ERASED}
    ended = calls.update().where(calls.c.id.in_(ids), calls.c.state.not_in(OPEN))
    return list(db.scalars(ended.values(blank).returning(calls.c.id)))


def empty_memory(db: Connection, memory_id: str) -> None:
    """Erase the memory. Its row stays, so that an import cannot bring it back."""
    seqs = db.scalars(select(memories.c.seq).where(memories.c.id == memory_id)).all()
    store.blank(db, seqs, times.now())


def merge_words(db: Connection, begin: bool) -> bool:
    """Run a step of FTS5's `optimize`, which purges deleted words. Returns whether more is left."""
    changes = select(func.total_changes())
    before = db.scalars(changes).one()
    merge = "INSERT INTO memory_words (memory_words, rank) VALUES ('merge', ?)"
    db.exec_driver_sql(merge, (-_MERGE_PAGES if begin else _MERGE_PAGES,))
    return bool(db.scalars(changes).one() - before >= 2)
