"""The database. A read or a write is a plain function of a connection.

On SQLite a write sees no other half done. On PostgreSQL writes run at once, each in a READ
COMMITTED transaction, so one that reads and then writes needs `locks` or `FOR UPDATE`.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, exc

from toolcrib.core import times
from toolcrib.core.errors import Unavailable
from toolcrib.db.bulk import write_deferred
from toolcrib.db.engines import LOCK_WAIT_SECONDS, connect, translating
from toolcrib.db.locks import lock_sql, user_key
from toolcrib.db.writers import BatchWriter, DryRun, PoolWriter

P = ParamSpec("P")
T = TypeVar("T")

# The idle limit frees the locks of a replica that froze while it held them.
_BEGIN = """BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '{wait}s';
    SET LOCAL idle_in_transaction_session_timeout = '{idle}s';
    SELECT pg_advisory_xact_lock{mode}(hashtext('toolcrib'));"""
_BEGIN_ALONE = _BEGIN.format(wait=LOCK_WAIT_SECONDS, idle=20, mode="")
_BEGIN_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"


class Database:
    def __init__(self, url: str) -> None:
        self.engine, self._readers, writers = connect(url)
        self.kind = self.engine.dialect.name
        self._writer = (
            BatchWriter(self.transaction)
            if self.kind == "sqlite"
            else PoolWriter(self.transaction_for, writers)
        )

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        # Shielded, since cancelling a query costs its connection.
        return await asyncio.shield(self._read(lambda db: query(db, *args, **kwargs)))

    def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """Resolves after the commit. `change` may run more than once, so it has no other effect."""
        return self._writer.submit(lambda db: change(db, *args, **kwargs))

    def write_for(
        self, user: str | None, change: Callable[[Connection], T], batched: bool = False
    ) -> asyncio.Future[T]:
        """As `write`, holding the user's lock from the start, where it costs no round trip.

        A change that only defers rows may be `batched`: on PostgreSQL too, it then shares its
        statements and its commit with others. That takes a third of the CPU.
        """
        return self._writer.submit(change, user, batched)

    async def dry_run(self, change: Callable[[Connection], T]) -> T:
        """What `change` would return, with nothing changed."""

        def undone(db: Connection) -> T:
            raise DryRun(change(db))

        try:
            return await self.write(undone)
        except DryRun as dry_run:
            result: T = dry_run.args[0]
            return result

    def transaction(self) -> AbstractContextManager[Connection]:
        """Keep all other writes waiting, in code that may block: a migration or an import."""
        return self._writing(lambda _: _BEGIN_ALONE)

    def transaction_for(
        self, user: str | None = None, wait: float = LOCK_WAIT_SECONDS
    ) -> AbstractContextManager[Connection]:
        """A write beside the others, in code that may block. It waits this long for each lock."""
        begin = _BEGIN.format(wait=wait, idle=LOCK_WAIT_SECONDS, mode="_shared")
        keys = [] if user is None else [user_key(user)]
        return self._writing(lambda db: begin + lock_sql(db, *keys, shared=True))

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A blocking reader that sees one moment throughout."""
        with translating(), self.engine.connect() as db:
            begin = "BEGIN" if self.kind == "sqlite" else _BEGIN_SNAPSHOT
            _reconnecting(db, lambda db: db.exec_driver_sql(begin))
            yield db

    def vacuum(self) -> None:
        """Rebuild SQLite's file. Even with `secure_delete`, moved rows leave copies in pages."""
        with translating(), self.engine.connect() as db:
            db.exec_driver_sql("PRAGMA temp_store = FILE")  # the copy is as large as the database
            db.exec_driver_sql("VACUUM")
            if db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise Unavailable("A reader, such as a backup, keeps the old pages. Try again.")

    async def empty_wal(self) -> bool:
        """Empty SQLite's write-ahead log, which keeps deleted text. False if a reader needs it."""

        def checkpoint() -> bool:
            with self.engine.connect() as db:
                # Writers wait while the checkpoint does, so this connection gives up soon.
                db.detach()
                db.exec_driver_sql("PRAGMA busy_timeout = 100")
                return not db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()

        for _ in range(25):
            if self.kind != "sqlite" or await asyncio.to_thread(checkpoint):
                return True
            await asyncio.sleep(0.2)
        return False

    async def follow_clock(self) -> None:
        """Set `times.now` by PostgreSQL's clock, so that all replicas agree on leases and order."""
        if self.kind == "postgresql":
            times.adjust(await self.read(_clock_error))

    async def close(self) -> None:
        await self._writer.close()
        await self._readers.dispose()
        self.engine.dispose()

    async def _read(self, query: Callable[[Connection], T]) -> T:
        with translating():
            async with self._readers.connect() as db:
                return await db.run_sync(_reconnecting, query)

    @contextmanager
    def _writing(self, on_postgresql: Callable[[Connection], str]) -> Iterator[Connection]:
        def begin(db: Connection) -> None:
            db.info.update(locks=set(), deferred=[])
            db.exec_driver_sql("BEGIN IMMEDIATE" if self.kind == "sqlite" else on_postgresql(db))

        with translating(), self.engine.connect() as db:
            _reconnecting(db, begin)
            yield db
            if db.in_transaction():  # or else it was rolled back, as in a dry run
                write_deferred(db)
                db.commit()


def _clock_error(db: Connection) -> int:
    """The least that our clock must be wrong by. So a slow answer moves nothing."""
    before = times.now()
    theirs = times.instant_of(db.exec_driver_sql("SELECT clock_timestamp()").scalar_one())
    return theirs - min(max(theirs, before), times.now())


def _reconnecting(db: Connection, first: Callable[[Connection], T]) -> T:
    """Try again if the connection had been closed. A ping before each use costs a round trip."""
    try:
        return first(db)
    except exc.DBAPIError as error:
        if not error.connection_invalidated:
            raise
    db.rollback()
    return first(db)
