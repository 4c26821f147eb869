"""What the webhook has yet to say. A notice commits with its cause, so a crash loses none."""

from typing import Any

from sqlalchemy import Connection, select

from toolcrib.core import times
from toolcrib.core.secrets import redact
from toolcrib.db.rows import Rows
from toolcrib.db.tables import notices

_OLDEST = select(notices.c.seq).order_by(notices.c.seq)


def add(db: Connection, event: str, text: str, **fields: Any) -> None:
    body = redact({"text": text, "event": event, **fields})
    db.execute(notices.insert(), {"body": body, "attempts": 0, "due_at": 0})


def any_due(db: Connection) -> bool:
    return db.scalar(_OLDEST.where(notices.c.due_at <= times.now()).limit(1)) is not None


def claim(db: Connection, limit: int, seconds: float) -> Rows:
    """Those that are due, kept from other workers for so many seconds."""
    due = _OLDEST.where(notices.c.due_at <= times.now()).limit(limit)
    taken = {"attempts": notices.c.attempts + 1, "due_at": times.after(seconds)}
    update = notices.update().where(notices.c.seq.in_(due)).values(taken)
    return db.execute(update.returning(notices)).all()


def put_off(db: Connection, seq: int, seconds: float) -> None:
    db.execute(notices.update().where(notices.c.seq == seq).values(due_at=times.after(seconds)))


def remove(db: Connection, seq: int) -> None:
    db.execute(notices.delete().where(notices.c.seq == seq))
