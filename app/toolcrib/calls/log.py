"""Getting calls on record, and keeping the record true and bounded."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from toolcrib.calls import store as calls
from toolcrib.calls.record import HELD, RUNNING, CallRecord, Stored, announce
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError, ToolError, Unavailable
from toolcrib.core.limits import LOG_CHARS
from toolcrib.core.secrets import redact
from toolcrib.db import Conflict, Connection, Database

log = logging.getLogger(__name__)

BACKLOG = 4000
LEASE_SECONDS = 10
SWEEP = 200
REFUSALS_A_MINUTE = 20
UNKNOWN = ToolError(
    "OUTCOME_UNKNOWN",
    "The service stopped while this call ran, so it may or may not have taken effect. "
    "It will not be run again by itself. Check before you repeat it.",
)
EXPIRED = ToolError("EXPIRED", "The operator did not decide in time, so this call never ran.")


@dataclass
class _Refusals:
    since: float = field(default_factory=time.monotonic)
    count: int = 0
    rest: CallRecord | None = None


class CallLog:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._backlog: deque[Stored] = deque(maxlen=BACKLOG)
        self._unsaved: deque[Callable[[Connection], object]] = deque()
        self._flushing = asyncio.Lock()
        self._failing = False
        self._refusals: dict[tuple[str, str], _Refusals] = {}
        self._running: set[str] = set()

    @contextmanager
    def leased(self, record: CallRecord) -> Iterator[None]:
        """Within this, keep renewing the lease of this running call, if it has one."""
        if record.is_reserved:
            self._running.add(record.id)
        try:
            yield
        finally:
            self._running.discard(record.id)

    async def enqueue(self, record: CallRecord) -> None:
        """Record a call that changed nothing, with no wait for the disk.

        A full backlog pushes back. Only while the database is down does it drop its oldest.
        """
        row = await off_loop_if_large(
            [record.arguments, record.result], record.as_stored, LOG_CHARS
        )
        while len(self._backlog) == BACKLOG and not self._failing:
            await self.caught_up()
        self._backlog.append(row)

    async def refused(self, caller: Caller, tool: str, error: RequestError) -> None:
        """Record a call that got an HTTP error. Past a few in a minute, one row counts the rest."""
        record = replace(CallRecord.of(caller, redact(tool[:200])), exposes=False)
        ended = record.ended(False, {"error": error.code, "message": str(error)})
        refusals = self._refusals.setdefault((record.profile, error.code), _Refusals())
        refusals.count += 1
        if refusals.count <= REFUSALS_A_MINUTE:
            await self.enqueue(ended)
        else:
            ended.result["calls"] = refusals.count - REFUSALS_A_MINUTE
            refusals.rest = ended

    def count_refusals(self, *, early: bool = False) -> None:
        """End the minutes that are over, or else all of them."""
        for key, refusals in list(self._refusals.items()):
            if early or time.monotonic() - refusals.since > 60:
                del self._refusals[key]
                self._backlog.extend([refusals.rest.as_stored()] if refusals.rest else [])

    async def save(self, ended: CallRecord, has_row: bool) -> None:
        """Record how a call ended, where no commit of its own has."""
        if has_row:
            finish = partial(calls.finish, record=ended)
            try:
                await self._db.write(finish)
            except Unavailable:  # it has happened, so its caller is answered in any case
                self._unsaved.append(finish)
        elif ended.key is not None:
            await self._db.write(calls.add, ended)
        else:
            await self.enqueue(ended)

    async def caught_up(self) -> None:
        """Returns when this process's calls are in the log, unless the database is down."""
        with suppress(Unavailable):
            if not self._failing:
                await self.flush()

    async def flush(self) -> None:
        async with self._flushing:
            await self._save()
            if batch := list(self._backlog):
                if self._failing and len(batch) == BACKLOG:
                    log.warning("The database was down too long: some reads are not in the log.")
                self._backlog.clear()
                self._unsaved.append(lambda db: calls.add_all(db, batch))
                await self._save()
            self._failing = False

    async def _save(self) -> None:
        try:
            while self._unsaved:
                # A conflict means that a commit which seemed to fail had gone through.
                with suppress(Conflict):
                    await self._db.write(self._unsaved[0])
                self._unsaved.popleft()
        except Unavailable:
            self._failing = True
            raise

    async def sweep(self) -> None:
        """Renew our leases, and end the calls whose lease or approval has run out."""
        self.count_refusals()
        if running := list(self._running):
            await self._db.write(lambda db: calls.renew(db, running, times.after(LEASE_SECONDS)))

        def sweep(db: Connection) -> list[CallRecord]:
            ended = []
            for record in calls.due(db, [HELD, RUNNING], SWEEP):
                state, error = (
                    ("expired", EXPIRED) if record.state == HELD else ("unknown", UNKNOWN)
                )
                ended.append(record.ended(False, error.result, state))
                calls.move(db, ended[-1], was=[record.state])
            return ended

        for record in await self._db.write(sweep):
            announce(record)
