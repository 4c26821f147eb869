"""An owner's limits: how many of its calls run at once in a worker, and how much it may store."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from toolcrib.calls import store
from toolcrib.calls.call import Call, ValidatedCall
from toolcrib.calls.deadlines import Deadlines
from toolcrib.calls.policy import Refused
from toolcrib.calls.record import CallRecord, uncut
from toolcrib.core.caller import Owner
from toolcrib.core.limiter import Limiter, Slot
from toolcrib.db import Connection, Database, files
from toolcrib.db.columns import json_text
from toolcrib.toolkit.builtin import BuiltinTool

QUEUED = 256
"""How many may queue beyond those that run, or four times those if that is more."""
QUEUE_SECONDS = 600


class Slots:
    """`policy.calls_at_once`. Further calls queue."""

    def __init__(self, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._limiter = Limiter()

    async def take(self, call: Call) -> Slot:
        """Raises Refused if the queue is too long, or too slow. `async with` frees the slot."""
        limit = call.profile.calls_at_once
        slot = self._limiter.slot(call.owner, limit)
        if not slot.is_full:
            return await slot.acquire()
        if slot.waiting < max(QUEUED, 4 * limit):
            with suppress(TimeoutError):
                async with self._deadlines.after(QUEUE_SECONDS):
                    return await slot.acquire()
        message = f"Not run: {limit} of your calls may run at once (policy.calls_at_once)."
        raise Refused("RATE_LIMITED", f"{message} Wait for some to end.")


MB = 1_000_000
RECOUNT_SECONDS = 5
"""Between counts a worker adds up its own calls, so it learns of the others' this late."""
CACHED_OWNERS = 10_000


@dataclass(eq=False)
class _Usage:
    stored: int
    counted_at: float


class Quota:
    """`policy.max_stored_mb`."""

    def __init__(self, db: Database, tools: Callable[[], Iterable[object]]) -> None:
        self._db = db
        self._tools = tools
        self._usage: dict[Owner, _Usage] = {}

    async def take_for(self, valid: ValidatedCall, record: CallRecord) -> None:
        """Make room for arguments that the action stores, and for a change's, which are logged."""
        tool, action = valid.tool, valid.action
        adds_data = isinstance(tool, BuiltinTool) and tool.needs_room(valid.action.name, valid.args)
        if adds_data and valid.call.profile.max_stored_mb:
            await self.take(valid.call, len(json_text(valid.arguments)))
        if action.effect != "read" and not action.read_only:
            logged, size = await uncut(record.arguments)
            if size:
                await self.take(valid.call, size)
            record.logged, record.long_bytes = logged, size

    async def take(self, call: Call, size: int) -> None:
        """Count these bytes towards the caller's limit. Raises Refused if they do not fit."""
        if (megabytes := call.profile.max_stored_mb) is None:
            return
        owner, room = call.owner, megabytes * MB - size
        usage = self._usage.get(owner)
        if (
            not usage
            or usage.stored > room
            or time.monotonic() - usage.counted_at > RECOUNT_SECONDS
        ):
            if len(self._usage) >= CACHED_OWNERS:
                self._usage.clear()
            stored = await self._db.read(self._count, owner)
            # Calls that were counted meanwhile may not be in the database yet.
            if (newer := self._usage.get(owner)) in (None, usage):
                newer = self._usage[owner] = _Usage(stored, time.monotonic())
            assert newer
            usage = newer
        if usage.stored > room:
            raise Refused(
                "TOO_LARGE",
                f"Not stored: your notes, tasks, messages, files and long calls may take "
                f"{megabytes:g} MB (policy.max_stored_mb). Delete some, or ask for more room.",
            )
        usage.stored += size

    def _count(self, db: Connection, owner: Owner) -> int:
        tools = (tool for tool in self._tools() if isinstance(tool, BuiltinTool))
        of_calls = files.stored_bytes(db, owner) + store.long_bytes(db, owner)
        return of_calls + sum(tool.stored_bytes(db, owner) for tool in tools)
