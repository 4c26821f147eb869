"""The database: many readers, and one writer at a time across all processes.

A write is a plain function of a connection. It sees no other write half done, on SQLite or on
PostgreSQL, so it may read and then write, and sequence numbers commit in order.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, exc

from toolcrib.core.errors import ToolError, Unavailable
from toolcrib.db.bulk import deferring
from toolcrib.db.engines import LOCK_WAIT_SECONDS, connect

P = ParamSpec("P")
T = TypeVar("T")
Job = Callable[[Connection], Any]
Queued = tuple[Job, asyncio.Future[Any]]

_BATCH = 256
_BEGIN_WRITE = {
    "sqlite": "BEGIN IMMEDIATE",
    # The idle limit frees the lock from a replica that froze while it held it.
    "postgresql": f"""
        SELECT set_config('lock_timeout', '{LOCK_WAIT_SECONDS}s', true),
               set_config('idle_in_transaction_session_timeout', '20s', true),
               pg_advisory_xact_lock(hashtext('toolcrib'))""",
}
_BEGIN_SNAPSHOT = {
    "sqlite": "BEGIN",
    "postgresql": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
}


class Conflict(Exception):
    """A row with this unique key is there already. The write was rolled back."""


class _DryRun(Exception):
    """Carries a result out of a transaction, which it thereby rolls back."""


class Database:
    def __init__(self, url: str) -> None:
        self.engine, self._readers = connect(url)
        self.kind = self.engine.dialect.name
        self._thread = ThreadPoolExecutor(1, "toolcrib-writer")
        self._waiting: deque[Queued] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        # Shielded, since cancelling a query costs its connection.
        return await asyncio.shield(self._read(lambda db: query(db, *args, **kwargs)))

    def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """Resolves after the commit. `change` may run more than once, so it has no other effect."""
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((lambda db: change(db, *args, **kwargs), done))
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_waiting())
        return done

    async def dry_run(self, change: Callable[[Connection], T]) -> T:
        """What `change` would return, with nothing changed."""

        def undone(db: Connection) -> T:
            raise _DryRun(change(db))

        try:
            return await self.write(undone)
        except _DryRun as dry_run:
            result: T = dry_run.args[0]
            return result

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Hold the write lock, in code that may block: commands, and the writer's own thread."""
        with _translated(), self.engine.begin() as db:
            db.exec_driver_sql(_BEGIN_WRITE[self.kind])
            with deferring(db):
                yield db

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A blocking reader that sees one moment throughout."""
        with _translated(), self.engine.connect() as db:
            db.exec_driver_sql(_BEGIN_SNAPSHOT[self.kind])
            yield db

    def vacuum(self) -> None:
        """Rebuild SQLite's file. Even with `secure_delete`, moved rows leave copies in pages."""
        with _translated(), self.engine.connect() as db:
            db.exec_driver_sql("PRAGMA temp_store = FILE")  # the copy is as large as the database
            db.exec_driver_sql("VACUUM")
            if db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise Unavailable("A reader, such as a backup, keeps the old pages. Try again.")

    async def close(self) -> None:
        if self._writer:
            await self._writer
        await self._readers.dispose()
        self._thread.shutdown()
        self.engine.dispose()

    async def _read(self, query: Callable[[Connection], T]) -> T:
        with _translated():
            async with self._readers.connect() as db:
                return await db.run_sync(query)

    async def _write_waiting(self) -> None:
        """Commit all that came while the last commit was on its way to the disk."""
        loop = asyncio.get_running_loop()
        while self._waiting:
            await self._gather()
            batch: list[Queued] = []
            self._fill(batch)
            outcomes = await loop.run_in_executor(self._thread, self._commit, batch, True)
            for (_, done), outcome in zip(batch, outcomes, strict=True):
                settle = done.set_exception if isinstance(outcome, Exception) else done.set_result
                if not done.cancelled():
                    settle(outcome)
        self._writer = None

    async def _gather(self) -> None:
        """Let the requests that have arrived join in: a commit costs as much as ten rows."""
        quiet_turns = 0
        while quiet_turns < 4 and (count := len(self._waiting)) < _BATCH:
            await asyncio.sleep(0)
            quiet_turns = quiet_turns + 1 if len(self._waiting) == count else 0

    def _fill(self, batch: list[Queued]) -> None:
        while self._waiting and len(batch) < _BATCH:
            batch.append(self._waiting.popleft())

    def _commit(self, jobs: list[Queued], admit_more: bool = False) -> list[Any]:
        # No savepoints: on a full disk, SQLite can undo earlier jobs with a failed one and
        # still report a commit. A failure rolls all back, and halving finds whose it was.
        try:
            with self.transaction() as db:
                if admit_more:
                    self._fill(jobs)  # those that came while another process had the lock
                return [job(db) for job, _ in jobs]
        except Exception as error:
            if isinstance(error, ToolError | _DryRun):
                error.__traceback__ = None  # it would keep every job's arguments alive
            if len(jobs) == 1 or isinstance(error, Unavailable):
                return [error] * len(jobs)
        half = len(jobs) // 2
        return self._commit(jobs[:half]) + self._commit(jobs[half:])


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except exc.IntegrityError as error:
        raise Conflict(str(error.orig)) from error
    except exc.ProgrammingError:
        raise
    except (exc.DBAPIError, exc.TimeoutError) as error:
        cause = str(getattr(error, "orig", "every reader is busy")).partition("\n")[0]
        advice = "Check its disk or its server, then try again."
        raise Unavailable(f"The database cannot be used now: {cause}. {advice}") from error
