"""Dropping what the log no longer needs."""

from sqlalchemy import ColumnElement, Connection, bindparam, select

from toolcrib.calls.store import ENDED, due, for_log, id_at
from toolcrib.db.tables import call_files, calls


def release(db: Connection, limit: int) -> int:
    """Free the keys, and cut the results, that no repeat can need any more."""
    old = due(db, ENDED, limit)
    if old:
        update = calls.update().where(calls.c.id == bindparam("call_id"))
        rows = [{"call_id": entry.id, "result": for_log(entry.result)} for entry in old]
        db.execute(update.values(key=None, due_at=None, structured=None), rows)
    return len(old)


def prune(db: Connection, before: int, limit: int) -> int:
    """Imported rows stay, and so do those that are unfinished or that a repeat may need."""
    idle: list[ColumnElement[bool]] = [calls.c.due_at.is_(None), calls.c.original.is_(None)]
    old = select(calls.c.id).where(calls.c.id < id_at(before), *idle).limit(limit)
    ids = db.scalars(old).all()
    db.execute(call_files.delete().where(call_files.c.call_id.in_(ids)))
    return db.execute(calls.delete().where(calls.c.id.in_(ids))).rowcount
