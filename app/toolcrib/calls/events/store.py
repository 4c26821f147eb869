"""The events feed. An event is written in the transaction of what it reports, so none is lost.

On PostgreSQL, numbers that were drawn before the commit would appear out of order, and a cursor
would skip some. So there an event is stored with a negative number, until a reader numbers it.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, func, select

from toolcrib.core import times
from toolcrib.core.caller import Caller, Owner
from toolcrib.db import Database, Insert, Watcher, defer
from toolcrib.db.locks import lock_sql
from toolcrib.db.paging import Page, read_cursor
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.db.tables import events

Kind = Literal[
    "task_ready",
    "task_ended",
    "call_held",
    "call_ended",
    "inbox_message",
    "inbox_reply",
    "mail_received",
    "tools_changed",
]

_LATEST = select(func.max(events.c.seq))
_ENDS = select(select(func.min(events.c.seq)).scalar_subquery(), _LATEST.scalar_subquery())
_NUMBER = """
    UPDATE events SET seq = seq - (SELECT min(seq) FROM events) + (
        SELECT max(seq) FROM (SELECT max(seq) + 1 AS seq FROM events UNION SELECT {now}) AS start)
    WHERE seq < 0"""


def add(db: Connection, kind: Kind, caller: Caller, id: str, **details: Any) -> None:
    """Add an event for the caller's profile, user, group and conversation."""
    details |= {"group": caller.group} if caller.group else {}
    whose = {"profile": caller.profile, "user_id": caller.user, "conversation": caller.conversation}
    defer(db, _insert, {"kind": kind, "id": id, "details": details, **whose})


def _insert(db: Connection, rows: list[dict[str, Any]]) -> list[Insert]:
    # Numbered by the clock, and not by a counter. So a cursor tells nothing of other users'
    # events, and one from before a restore still lies before all that is new.
    now = times.now()
    if db.dialect.name == "postgresql":
        return [Insert(events, [{**row, "at": now} for row in rows])]
    numbered = enumerate(rows, max(now, (db.scalar(_LATEST) or 0) + 1))
    return [Insert(events, [{**row, "seq": seq, "at": now} for seq, row in numbered])]


def latest(db: Connection) -> int:
    """Number the events that have been committed, and return the cursor of the newest.

    Call it in a read. The lock and the update are then one message and one transaction, so a
    replica that freezes cannot hold the lock.
    """
    first, last = db.execute(_ENDS).one()
    if (first or 0) < 0:
        locking = lock_sql(db, "events") if db.dialect.name == "postgresql" else ""
        db.exec_driver_sql(locking + _NUMBER.format(now=times.now()))
        last = db.scalar(_LATEST)
    return max(last or 0, 0)


def after(db: Connection, cursor: int, limit: int, owner: Owner | None = None) -> Rows:
    """The events after the cursor, oldest first. With no owner, every profile's."""
    query = select(events).where(events.c.seq > max(cursor, 0)).order_by(events.c.seq).limit(limit)
    if owner is None:
        # For the webhook, which copies them. An erasure must wait, to find the copies.
        query = query.with_for_update(read=True)
    else:
        query = query.where(events.c.profile == owner.profile)
        if owner.user is not None:
            query = query.where(events.c.user_id == owner.user)
    return db.execute(query).all()


def newest_of_each(db: Connection, cursor: int) -> dict[Owner, int]:
    """The cursor of the last event of each profile, and each user, that has one after `cursor`."""
    if latest(db) <= cursor:
        return {}
    query = select(events.c.profile, events.c.user_id, events.c.seq).where(events.c.seq > cursor)
    return {
        owner: seq
        for profile, user, seq in db.execute(query.order_by(events.c.seq))
        for owner in (Owner(profile), Owner(profile, user))
    }


def view(event: AnyRow) -> dict[str, Any]:
    return {
        "kind": event.kind,
        "id": event.id,
        "at": times.iso(event.at),
        "user": event.user_id,
        "conversation": event.conversation,
        **event.details,
    }


def prune(db: Connection, before: int, limit: int) -> int:
    """Delete up to `limit` events from before this instant. Returns how many."""
    old = select(events.c.seq).where(events.c.seq.between(0, before - 1))
    old = old.order_by(events.c.seq).limit(limit)
    return db.execute(events.delete().where(events.c.seq.in_(old))).rowcount


class _Poll(NamedTuple):
    owner: Owner
    after: int


class Feed:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._arrivals = Watcher(db, self._with_news)
        self._checked: dict[_Poll, int] = {}
        """How far the feed has been searched for each poll that still waits."""

    async def page(
        self,
        owner: Owner,
        cursor: str | None,
        limit: int,
        wait: Callable[[Awaitable[object]], Awaitable[bool]] | None,
    ) -> Page:
        """The events after the cursor. If there are none, `wait` is given their arrival."""
        (start,) = read_cursor(cursor or "0", parts=1)

        def read(db: Connection) -> tuple[int, Rows]:
            return latest(db), after(db, start, limit, owner)

        end, rows = await self._db.read(read)
        if not rows and wait and await wait(self._arrivals.until(_Poll(owner, max(end, start)))):
            _, rows = await self._db.read(read)
        return Page([view(row) for row in rows], str(rows[-1].seq if rows else start))

    def _with_news(self, db: Connection, waiting: Mapping[_Poll, int]) -> dict[_Poll, int]:
        """The polls that have a new event. One query serves them all, however many wait."""
        since = min(self._checked.get(poll, poll.after) for poll in waiting)
        newest = newest_of_each(db, since)
        woken = {poll: n for poll, n in waiting.items() if newest.get(poll.owner, 0) > poll.after}
        self._checked = dict.fromkeys(waiting.keys() - woken, max(newest.values(), default=since))
        return woken
