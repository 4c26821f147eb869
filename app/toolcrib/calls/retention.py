"""Pruning the log and what has ended, in batches small enough that other writes hardly wait."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlalchemy import Connection, func, select

from toolcrib.calls import rates
from toolcrib.calls.list_store import STORED_SIZE, TEXT_SIZE, first_ids
from toolcrib.calls.record import ENDED, id_at, time_of
from toolcrib.calls.store import merge_counts, records, rewrite
from toolcrib.calls.totals import store as totals
from toolcrib.core import times
from toolcrib.core.settings import Retention, SettingsFile
from toolcrib.db import Database, files, lock
from toolcrib.db.tables import calls, clock

BATCH = 200
BATCH_BYTES = 1_000_000
RELEASE_BYTES = 200_000
"""Smaller, as each released result is searched for secrets."""
JUMP = times.DAY
"""A longer gap between two readings of the clock may be the clock's fault."""

Prune = Callable[[Connection, int, int], int]
"""`prune(db, before, limit)` deletes up to `limit` older rows, and returns how many."""


class Pruner:
    def __init__(
        self,
        db: Database,
        settings: SettingsFile,
        with_calls: Sequence[Prune],
        ended: Sequence[Prune],
    ) -> None:
        """`with_calls` go by `retention.calls_days`, and `ended` by `retention.ended_days`."""
        self._db = db
        self._settings = settings
        self._with_calls = with_calls
        self._ended = ended
        self._oldest = ""
        """Before this id the log holds only imported rows, which stay."""

    async def prune(self) -> None:
        await self._db.write(rates.forget_old)
        await self._in_batches([_release, totals.prune, merge_counts], times.now())
        # With broken settings this raises, and all is kept.
        kept = self._settings.section(Retention, "retention")
        calls_span = int((kept.calls_days or 0) * times.DAY)
        ended_span = int((kept.ended_days or 0) * times.DAY)
        now = await self._db.write(_trusted_now, max(calls_span, ended_span))
        if kept.calls_days:
            await self._prune_calls(now - calls_span)
            await self._in_batches(self._with_calls, now - calls_span)
        if kept.ended_days:
            await self._in_batches(self._ended, now - ended_span)

    async def _prune_calls(self, before: int) -> None:
        self._oldest = await self._db.read(_oldest_not_imported, self._oldest, id_at(before))
        start = self._oldest
        while ids := await self._db.read(_deletable, start, id_at(before)):
            await self._db.write(_delete, ids)
            start = ids[-1]
            await asyncio.sleep(0.01)

    async def _in_batches(self, prunes: Sequence[Prune], before: int) -> None:
        for prune in prunes:
            while await self._db.write(prune, before, BATCH):
                await asyncio.sleep(0.01)


def _trusted_now(db: Connection, span: int) -> int:
    """The time, less the clock's jumps until `span` has passed since the last of them.

    A jump cannot be told from a long stop of the service, so neither ages a row.
    """
    lock(db, "clock")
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


def _release(db: Connection, before: int, limit: int) -> int:
    """Free the idempotency keys that have expired, and cut their results to the log's size."""
    is_expired = calls.c.state.in_(ENDED), calls.c.due_at < before
    expired = select(calls.c.id).where(*is_expired)
    if ids := first_ids(db, expired.limit(limit), TEXT_SIZE, RELEASE_BYTES):
        # Locked, or else this might put back what an erasure has just blanked.
        locked = select(calls).where(calls.c.id.in_(ids), *is_expired).with_for_update()
        if old := records(db.execute(locked)):
            rewrite(db, [replace(record, key=None, due_at=None) for record in old])
    return len(ids)


_NOT_IMPORTED = select(calls.c.id).where(calls.c.original.is_(None)).order_by(calls.c.id)


def _oldest_not_imported(db: Connection, start: str, end: str) -> str:
    return db.scalar(_NOT_IMPORTED.where(calls.c.id >= start, calls.c.id < end).limit(1)) or end


def _deletable(db: Connection, start: str, end: str) -> Sequence[str]:
    """Calls that have ended, and that no repeat can need."""
    query = _NOT_IMPORTED.where(calls.c.id >= start, calls.c.id < end, calls.c.due_at.is_(None))
    query = query.where(calls.c.waits_for.is_(None))
    return first_ids(db, query.limit(BATCH), STORED_SIZE, BATCH_BYTES)


def _delete(db: Connection, ids: Sequence[str]) -> None:
    files.delete(db, ids)
    db.execute(calls.delete().where(calls.c.id.in_(ids)))
