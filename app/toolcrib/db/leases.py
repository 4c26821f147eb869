"""Choosing one worker for a piece of background work, and telling whether this one can write."""

import asyncio
from contextlib import suppress

from sqlalchemy import Connection, select

from toolcrib.core import times
from toolcrib.core.errors import Unavailable
from toolcrib.db.database import Database
from toolcrib.db.locks import lock
from toolcrib.db.rows import new_id
from toolcrib.db.tables import leases

LEASE_SECONDS = 10
PROBE_SECONDS = 3


class Lease:
    """It spares double work, and guards no data: its holder may freeze, and wake too late."""

    def __init__(self, db: Database, name: str) -> None:
        self._db, self._name, self._holder = db, name, new_id()
        self._renew_at = 0

    async def take(self) -> bool:
        """Whether this worker holds the lease now. Call it again every few seconds to keep it."""
        if times.now() < self._renew_at:
            return True
        # It reads first, so that those who wait never write.
        is_held = await self._db.read(self._is_free) and await self._db.write(self._take)
        self._renew_at = times.after(LEASE_SECONDS / 2) if is_held else 0
        return is_held

    async def release(self) -> None:
        if self._renew_at:
            self._renew_at = 0
            ours = leases.delete().filter_by(name=self._name, holder=self._holder)
            with suppress(Unavailable):
                await self._db.write(lambda db: db.execute(ours).rowcount)

    def _is_free(self, db: Connection) -> bool:
        another = (leases.c.holder != self._holder, leases.c.expires_at > times.now())
        return db.scalar(select(leases).filter_by(name=self._name).where(*another)) is None

    def _take(self, db: Connection) -> bool:
        lock(db, f"lease/{self._name}")
        if is_free := self._is_free(db):
            row = {"name": self._name, "holder": self._holder}
            db.execute(leases.delete().filter_by(name=self._name))
            db.execute(leases.insert(), {**row, "expires_at": times.after(LEASE_SECONDS)})
        return is_free


class WriteProbe:
    """Anyone may ask, so one write answers all who ask within a second."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._last: asyncio.Task[bool] | None = None
        self._began = 0

    async def succeeds(self) -> bool:
        if not self._last or (self._last.done() and abs(times.now() - self._began) > times.SECOND):
            self._last, self._began = asyncio.create_task(self._try()), times.now()
        return await asyncio.shield(self._last)

    async def _try(self) -> bool:
        with suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(self._db.write(_probe), PROBE_SECONDS)
            return True
        return False


def _probe(db: Connection) -> None:
    """A write that reaches the disk, waits for no row, and leaves nothing."""
    db.execute(leases.insert(), {"name": (name := new_id()), "holder": "", "expires_at": 0})
    db.execute(leases.delete().filter_by(name=name))
