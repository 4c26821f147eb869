"""How writes reach each database: in batches on SQLite, and at once on PostgreSQL."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import Any

from sqlalchemy import Connection, exc

from toolcrib.core.errors import ToolError, Unavailable
from toolcrib.db.bulk import write_deferred
from toolcrib.db.engines import LOCK_WAIT_SECONDS, Busy, translated

Job = Callable[[Connection], Any]
Queued = tuple[Job, asyncio.Future[Any]]

_BATCH = 256
_FIRST_WAIT_SECONDS, _LATER_WAIT_SECONDS = 0.1, 0.5
_PATIENCE_SECONDS = LOCK_WAIT_SECONDS + 2
"""Long enough to outlast a frozen replica's transaction, which PostgreSQL ends."""
_BLOCKED_AT_ONCE = 2


class DryRun(Exception):
    """Carries a result out of a job, which it thereby rolls back."""


class BatchWriter:
    """One thread, which commits all that came while the last commit was on its way to the disk."""

    def __init__(self, transaction: Callable[[], AbstractContextManager[Connection]]) -> None:
        self._transaction = transaction
        self._thread = ThreadPoolExecutor(1, "toolcrib-writer")
        self._waiting: deque[Queued] = deque()
        self._writer: asyncio.Task[None] | None = None

    def submit(self, job: Job, *_: object) -> asyncio.Future[Any]:
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((job, done))
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_waiting())
        return done

    async def close(self) -> None:
        if self._writer:
            await self._writer
        self._thread.shutdown()

    async def _write_waiting(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            await self._gather()
            batch: list[Queued] = []
            self._fill(batch)
            outcomes = await loop.run_in_executor(self._thread, self._commit, batch)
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

    def _commit(self, batch: list[Queued], one_by_one: bool = False) -> list[Any]:
        try:
            with self._transaction() as db:
                self._fill(batch)  # those that came while another process had the lock
                if db.dialect.name == "postgresql":
                    return [job(db) for job, _ in batch]
                return _run_all(db, [job for job, _ in batch], one_by_one)
        except Exception as error:
            if one_by_one or isinstance(error, Unavailable):
                return [error] * len(batch)
        return self._commit(batch, one_by_one=True)  # to find whose deferred row was refused


def _run_all(db: Connection, jobs: list[Job], one_by_one: bool) -> list[Any]:
    """Each job's result or error. One that fails is undone alone."""
    sqlite: Any = db.connection.driver_connection
    deferred, saved_at, outcomes = db.info["deferred"], None, []
    for job in jobs:
        # A job that only defers rows changes nothing yet, so the last savepoint still serves.
        if sqlite.total_changes != saved_at:
            db.exec_driver_sql("SAVEPOINT job")
            saved_at = sqlite.total_changes
        count = len(deferred)
        try:
            outcome = job(db)
            if one_by_one:
                write_deferred(db)
        except Exception as error:
            outcome = translated(error) if isinstance(error, exc.DBAPIError) else error
            if isinstance(outcome, Unavailable):
                raise  # on a full disk, SQLite may have undone the earlier jobs too
            if isinstance(error, ToolError | DryRun):
                error.__traceback__ = None  # it would keep every job's arguments alive
            del deferred[count:]
            if sqlite.total_changes != saved_at:
                db.exec_driver_sql("ROLLBACK TO job")
        outcomes.append(outcome)
    return outcomes


class PoolWriter:
    """A transaction for each job, on as many threads as there are connections.

    A job that finds a lock taken gives its connection back, and tries again among a few others.
    So those who wait for a frozen replica cannot fill the pool.
    """

    def __init__(
        self,
        transaction: Callable[[str | None, float], AbstractContextManager[Connection]],
        size: int,
    ) -> None:
        self._transaction = transaction
        self._threads = ThreadPoolExecutor(size - 1, "toolcrib-writer")
        self._batches = BatchWriter(lambda: transaction(None, _FIRST_WAIT_SECONDS))
        self._blocked = asyncio.Semaphore(_BLOCKED_AT_ONCE)
        self._tasks: set[asyncio.Task[Any]] = set()

    def submit(
        self, job: Job, user: str | None = None, batched: bool = False
    ) -> asyncio.Future[Any]:
        self._tasks.add(task := asyncio.create_task(self._write(job, user, batched)))
        task.add_done_callback(self._forget)
        return asyncio.shield(task)

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self._batches.close()
        self._threads.shutdown()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # or else asyncio logs it, if its caller has stopped waiting

    async def _write(self, job: Job, user: str | None, batched: bool) -> Any:
        loop, deadline = asyncio.get_running_loop(), time.monotonic() + _PATIENCE_SECONDS

        def attempt(wait: float) -> Any:
            if time.monotonic() > deadline:
                problem = "this write waited too long for a lock or a connection"
                raise Unavailable(f"The database cannot be used now: {problem}. Try again.")
            with self._transaction(user, wait) as db:
                return job(db)

        if batched:
            try:
                return await self._batches.submit(job)
            except Exception as error:  # which may be another job's, so each goes on alone
                if isinstance(error, Unavailable) and not isinstance(error, Busy):
                    raise  # the commit may have gone through
        with suppress(Busy):
            return await loop.run_in_executor(self._threads, attempt, _FIRST_WAIT_SECONDS)
        while True:
            with suppress(Busy):
                async with self._blocked:
                    return await loop.run_in_executor(self._threads, attempt, _LATER_WAIT_SECONDS)
