"""The webhook's place in the feed, and its outbox of posts that are yet to be delivered."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, select

from toolcrib.calls.events import store
from toolcrib.core import times
from toolcrib.db import insert_all
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.db.tables import notices, webhook_cursor

_BATCH = 500
_OLDEST = select(notices.c.seq).order_by(notices.c.seq)


def any_work(db: Connection) -> bool:
    """Whether the feed has new events, or a notice is due."""
    due = _OLDEST.where(notices.c.due_at <= times.now()).limit(1)
    return store.latest(db) > _cursor(db) or db.scalar(due) is not None


def enqueue(db: Connection, notice_of: Callable[[AnyRow], dict[str, Any] | None]) -> bool:
    """Put the notices of a batch of new events in the outbox. Returns whether more may follow."""
    if events := store.after(db, _cursor(db), _BATCH):
        bodies = ((event.user_id, notice_of(event)) for event in events)
        rows = [{"user_id": u, "body": b, "attempts": 0, "due_at": 0} for u, b in bodies if b]
        insert_all(db, notices, rows)
        _move_cursor(db, events[-1].seq)
    return len(events) == _BATCH


def skip_all(db: Connection) -> None:
    """Drop the outbox and pass over all events, so that no backlog builds with no webhook."""
    _move_cursor(db, store.latest(db))
    db.execute(notices.delete())


def _cursor(db: Connection) -> int:
    return db.scalar(select(webhook_cursor.c.after)) or 0


def _move_cursor(db: Connection, after: int) -> None:
    if not db.execute(webhook_cursor.update().values(after=after)).rowcount:
        db.execute(webhook_cursor.insert(), {"after": after})


def claim(db: Connection, limit: int, seconds: float) -> Rows:
    """Lease the notices that are due, so that no other worker posts them for `seconds`."""
    due = _OLDEST.where(notices.c.due_at <= times.now()).limit(limit)
    taken = {"attempts": notices.c.attempts + 1, "due_at": times.after(seconds)}
    update = notices.update().where(notices.c.seq.in_(due)).values(taken)
    return db.execute(update.returning(notices)).all()


def postpone(db: Connection, seq: int, seconds: float) -> None:
    db.execute(notices.update().where(notices.c.seq == seq).values(due_at=times.after(seconds)))


def remove(db: Connection, seq: int) -> None:
    db.execute(notices.delete().where(notices.c.seq == seq))
