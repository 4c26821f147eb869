"""An owner's limits: its calls a minute, its calls at once in a worker, and what it may store."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cachetools import TTLCache

from toolcrib.calls import rates, store
from toolcrib.calls.call import Call, ValidatedCall
from toolcrib.calls.deadlines import Deadlines
from toolcrib.calls.policy import Refused
from toolcrib.core.caller import Owner
from toolcrib.core.errors import RequestError
from toolcrib.core.limiter import Limiter, Slot
from toolcrib.db import Connection, Database, files
from toolcrib.db.columns import json_text
from toolcrib.toolkit.builtin import BuiltinTool

QUEUED = 256
"""How many may queue beyond those that run, or four times those if that is more."""
QUEUE_SECONDS = 600
MB = 1_000_000
RECOUNT_SECONDS = 5
"""Between counts a worker adds up its own calls, so it learns of the others' this late."""


@dataclass(eq=False)
class _Usage:
    stored: int


class Limits:
    def __init__(
        self, db: Database, deadlines: Deadlines, tools: Callable[[], Iterable[object]]
    ) -> None:
        self._db = db
        self._deadlines = deadlines
        self._tools = tools
        self._limiter = Limiter()
        self._usage: TTLCache[Owner, _Usage] = TTLCache(10_000, RECOUNT_SECONDS)

    async def count(self, calls: Sequence[Call]) -> RequestError | None:
        """Count one owner's calls towards `policy.calls_per_minute`, or else return the 429."""
        if not (limit := calls[0].profile.policy.calls_per_minute):
            return None
        message = f"This profile may make {limit} calls a minute (policy.calls_per_minute)."
        if len(calls) > limit:
            message, wait = f"{message} Send fewer at a time.", 60.0
        elif not (wait := await self._db.write(rates.admit, calls[0].owner, len(calls), limit)):
            return None
        return RequestError(429, "RATE_LIMITED", message, retry_after=math.ceil(wait))

    async def slot_for(self, call: Call) -> Slot:
        """Queue for one of `policy.calls_at_once`. Raises Refused. `async with` frees the slot."""
        limit = call.profile.calls_at_once
        slot = self._limiter.slot(call.owner, limit)
        if not slot.is_full:
            return slot
        if slot.waiting < max(QUEUED, 4 * limit):
            with suppress(TimeoutError):
                async with self._deadlines.after(QUEUE_SECONDS):
                    return await slot.acquire()
        message = f"Not run: {limit} of your calls may run at once (policy.calls_at_once)."
        raise Refused("RATE_LIMITED", f"{message} Wait for some to end.")

    async def charge_arguments(self, valid: ValidatedCall, long_bytes: int | None) -> None:
        """Charge the arguments that the action stores, and those that the log keeps uncut."""
        tool = valid.tool
        adds_data = isinstance(tool, BuiltinTool) and tool.needs_room(valid.action.name, valid.args)
        if adds_data and valid.call.profile.max_stored_mb:
            await self.charge(valid.call, len(json_text(valid.arguments)))
        if long_bytes:
            await self.charge(valid.call, long_bytes)

    async def charge(self, call: Call, size: int) -> None:
        """Count these bytes towards `policy.max_stored_mb`. Raises Refused if they do not fit."""
        if (megabytes := call.profile.max_stored_mb) is None:
            return
        owner, room = call.owner, megabytes * MB - size
        usage = self._usage.get(owner)
        if usage is None or usage.stored > room:
            counted = _Usage(await self._db.read(self._stored_bytes, owner))
            # Another call's count may have come first, with calls that are not stored yet.
            if self._usage.get(owner) in (None, usage):
                self._usage[owner] = counted
            usage = self._usage.get(owner, counted)
        if usage.stored > room:
            raise Refused(
                "TOO_LARGE",
                f"Not stored: your notes, tasks, messages, files and long calls may take "
                f"{megabytes:g} MB (policy.max_stored_mb). Delete some, or ask for more room.",
            )
        usage.stored += size

    def _stored_bytes(self, db: Connection, owner: Owner) -> int:
        tools = (tool for tool in self._tools() if isinstance(tool, BuiltinTool))
        of_calls = files.stored_bytes(db, owner) + store.long_bytes(db, owner)
        return of_calls + sum(tool.stored_bytes(db, owner) for tool in tools)
