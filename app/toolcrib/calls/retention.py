"""Dropping what the log no longer needs, in batches small enough that no call waits for one."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, func, select

from toolcrib.calls import rates
from toolcrib.calls.store import ENDED, due, id_at, rewrite, time_of
from toolcrib.core import times
from toolcrib.core.settings import Retention, SettingsFile
from toolcrib.db import Database
from toolcrib.db.tables import call_files, calls, clock

BATCH = 200
JUMP = times.DAY
"""A longer gap between two readings of the clock may be the clock's fault."""

Prune = Callable[[Connection, int, int], int]
"""Deletes up to so many rows from before an instant, and says how many it did."""


class Pruner:
    def __init__(self, db: Database, settings: SettingsFile, others: Sequence[Prune] = ()) -> None:
        self._db = db
        self._settings = settings
        self._others = others
        self._oldest = ""
        """Before this id the log holds only imported rows, which stay."""

    async def prune(self) -> None:
        await self._db.write(rates.forget_old)
        await self._in_batches(_release)
        # With broken settings this raises, and the log is kept.
        days = self._settings.section(Retention, "retention").calls_days
        span = int((days or 0) * times.DAY)
        before = await self._db.write(_trusted_now, span) - span
        if days is None:
            return
        self._oldest = await self._db.read(_oldest_own, self._oldest, id_at(before))
        while ids := await self._db.read(_idle, self._oldest, id_at(before)):
            await self._db.write(_delete, ids)
            await asyncio.sleep(0.01)
        for prune in self._others:
            await self._in_batches(prune, before)

    async def _in_batches(self, step: Callable[..., int], *args: Any) -> None:
        while await self._db.write(step, *args, BATCH) >= BATCH:
            await asyncio.sleep(0.01)


def _trusted_now(db: Connection, span: int) -> int:
    """The time, less the clock's jumps until `span` has passed since the last of them.

    A jump cannot be told from a long stop of the service, so neither ages a row.
    """
    now = times.now()
    newest_call = select(func.max(calls.c.id))
    last = db.execute(select(clock)).first()
    read_at, lag, jumped_at = last or (time_of(db.scalar(newest_call) or "") or now, 0, 0)
    if abs(now - read_at) > JUMP:
        lag, jumped_at = max(lag + now - read_at, 0), now
    elif span and now - jumped_at > span:
        lag = 0
    db.execute(clock.delete())
    db.execute(clock.insert(), {"read_at": now, "lag": lag, "jumped_at": jumped_at})
    return int(now - lag)


def _release(db: Connection, limit: int) -> int:
    """Free the keys, and cut the results, that no repeat can need any more."""
    old = due(db, ENDED, limit)
    if old:
        rewrite(db, [replace(entry, key=None, due_at=None) for entry in old])
    return len(old)


_OWN = select(calls.c.id).where(calls.c.original.is_(None)).order_by(calls.c.id)


def _oldest_own(db: Connection, start: str, end: str) -> str:
    return db.scalar(_OWN.where(calls.c.id >= start, calls.c.id < end).limit(1)) or end


def _idle(db: Connection, start: str, end: str) -> Sequence[str]:
    """Calls that have ended, and that no repeat can need."""
    query = _OWN.where(calls.c.id >= start, calls.c.id < end, calls.c.due_at.is_(None))
    return db.scalars(query.limit(BATCH)).all()


def _delete(db: Connection, ids: Sequence[str]) -> None:
    db.execute(call_files.delete().where(call_files.c.call_id.in_(ids)))
    db.execute(calls.delete().where(calls.c.id.in_(ids)))
