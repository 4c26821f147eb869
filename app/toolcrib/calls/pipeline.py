"""The one way to a tool: rate limit, prepare, idempotency, approval, run, record."""

import asyncio
import math
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeVar

from toolcrib.calls import approvals, rates
from toolcrib.calls import store as calls
from toolcrib.calls.announce import announce
from toolcrib.calls.call import Call, Reply
from toolcrib.calls.deadlines import Deadlines
from toolcrib.calls.log import LEASE_SECONDS, CallLog
from toolcrib.calls.policy import DENIED
from toolcrib.calls.prepare import Ready, prepare
from toolcrib.calls.run import Run
from toolcrib.calls.store import OPEN, RUNNING, Entry
from toolcrib.core import times
from toolcrib.core.errors import RequestError, ToolError, Unavailable
from toolcrib.core.limits import BATCH_CALLS
from toolcrib.core.profile import Profile
from toolcrib.core.profiles import Profiles
from toolcrib.db import Conflict, Database, Lookup, Watcher
from toolcrib.db.rows import digest
from toolcrib.sources.mcp.mounts import Mounts
from toolcrib.toolkit.context import Gone, never
from toolcrib.toolkit.tool import Tool

T = TypeVar("T")
Checked = tuple[Entry, Ready | ToolError]


class Pipeline:
    def __init__(
        self, tools: Mapping[str, Tool], mounts: Mounts, profiles: Profiles, db: Database
    ) -> None:
        self.log = CallLog(db)
        self.deadlines = Deadlines()
        self._tools = tools
        self._mounts = mounts
        self._profiles = profiles
        self._db = db
        self._ends = Watcher(db, calls.ended_among)
        self._by_key = Lookup(db, calls.with_keys)
        self._tasks: set[asyncio.Task[Any]] = set()

    async def call(self, call: Call) -> Reply:
        """Raises RequestError only. Whatever the model should hear is a reply."""
        if limit := call.profile.policy.calls_per_minute:
            await self._admit(call.profile, 1, limit)
        if self._mounts.has_servers:
            await self._mounts.before_calls([call])
        return await self._answer(*self._check(call, 0, 1))

    async def call_all(self, batch: Sequence[Call]) -> list[Reply]:
        """One turn of one profile. Neighbouring reads overlap; all else keeps its order."""
        if len(batch) > BATCH_CALLS:
            raise RequestError(413, "TOO_LARGE", f"Send at most {BATCH_CALLS} calls at a time.")
        if batch and (limit := batch[0].profile.policy.calls_per_minute):
            await self._admit(batch[0].profile, len(batch), limit)
        await self._mounts.before_calls(batch)
        checked = [self._check(call, index, len(batch)) for index, call in enumerate(batch)]
        with suppress(Unavailable):  # now, so that a 409 comes before anything has run
            await asyncio.gather(*(self._earlier(each) for each, _ in checked if each.key))
        replies: list[Reply] = []
        changed = False

        async def answer(entry: Entry, ready: Ready | ToolError) -> Reply:
            try:
                return await self._answer(entry, ready)
            except Unavailable as error:
                if not changed:
                    raise  # the whole turn can safely be sent again
                return await self._answer(entry, ToolError("UNAVAILABLE", str(error)))

        for overlap, group in groupby(checked, key=lambda pair: _only_reads(pair[1])):
            if overlap:
                replies += await asyncio.gather(*(answer(*pair) for pair in group))
                continue
            for pair in group:
                replies.append(await answer(*pair))
                changed = True
        return replies

    async def find(self, call_id: str, wait: float = 0, gone: Gone = never) -> Entry | None:
        """A call's record, after up to `wait` seconds for its end."""
        entry = await self._db.read(calls.get, call_id)
        if entry is None:
            # A read's row may still be in some worker's backlog.
            age = times.now() - (calls.time_of(call_id) or 0)
            wait = 1 if abs(age) < 2 * times.MINUTE else 0
        if wait and (entry is None or entry.state in OPEN):
            await self.deadlines.wait(self._ends.until(call_id), gone, wait)
            return await self._db.read(calls.get, call_id)
        return entry

    async def approve(self, call_id: str, by: str, wait: float = 20) -> Entry:
        """Run a held call, once. Returns its record when it has ended, or after `wait` seconds."""
        held = await self._db.read(approvals.waiting, call_id)
        profile = self._profiles.get(held.profile)
        await self._mounts.before_calls([Call(profile, held.tool, None)])

        async def run() -> Entry:
            entry = await self._db.write(approvals.approve, call_id, by)
            # The profile, or the tool, may have changed while the call waited.
            call = Call(profile, entry.tool, entry.arguments, burst_tick=entry.burst_tick)
            _, ready = self._check(call, 0, 1)
            if isinstance(ready, Ready):
                return await self._run(ready, entry, claimed=True)
            ended = replace(entry, denied=ready.code == DENIED).ended(False, ready.result)
            await self.log.finish(ended)
            return announce(ended)

        task = self._detach(run())
        await asyncio.wait([task], timeout=wait)
        return task.result() if task.done() else await self.find(call_id) or held

    async def reject(self, call_id: str, by: str, reason: str | None) -> Entry:
        return announce(await self._db.write(approvals.reject, call_id, by, reason))

    async def close(self) -> None:
        self.deadlines.stop()
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self.log.flush()

    async def _admit(self, profile: Profile, count: int, limit: int) -> None:
        message = f"This profile may make {limit} calls a minute (policy.calls_per_minute)."
        if count > limit:
            raise RequestError(429, "RATE_LIMITED", f"{message} Send fewer at a time.", 60)
        # With no database, reads go on uncounted, and all else is refused further on.
        with suppress(Unavailable):
            if wait := await self._db.write(rates.admit, profile.id, count, limit):
                raise RequestError(429, "RATE_LIMITED", message, retry_after=math.ceil(wait))

    def _check(self, call: Call, index: int, count: int) -> Checked:
        entry = Entry(call.profile.id, call.tool[:200], None, burst_tick=call.burst_tick)
        try:
            ready = prepare(self._tools, self._mounts, call, entry)
        except ToolError as error:
            entry.denied = error.code == DENIED
            return entry, error
        if call.key is not None:
            entry.key, entry.key_index, entry.key_count = call.key, index, count
        if call.key is not None or ready.needs_approval:
            entry.fingerprint = digest([entry.profile, entry.tool, ready.arguments])
        return entry, ready

    async def _answer(self, entry: Entry, ready: Ready | ToolError) -> Reply:
        if isinstance(ready, ToolError):
            await self.log.soon(announce(replace(entry, key=None).ended(False, ready.result)))
            return Reply(False, entry.id, ready.result, entry.repairs)
        if entry.key is None and not ready.needs_approval:
            effect = ready.action.effect
            if effect == "read" or (effect == "write" and not ready.call.cancellable):
                return _reply(await self._run(ready, entry, claimed=False))
        return await asyncio.shield(self._detach(self._once(ready, entry)))

    def _detach(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """In a task of its own, a change outlives a client that hangs up."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _once(self, ready: Ready, entry: Entry) -> Reply:
        try:
            return await self._repeat(ready, entry) or await self._first(ready, entry)
        except Conflict:
            # Its twin came at the same moment, and won.
            if reply := await self._repeat(ready, entry):
                return reply
            raise
        except Unavailable:
            if not _only_reads(ready):
                raise
            return await self._answer(replace(entry, key=None), ready)

    async def _earlier(self, entry: Entry) -> Entry | None:
        """The call that this one repeats, by its idempotency key."""
        if entry.key is None or not (first := await self._by_key.get(entry.whole_key)):
            return None
        if (first.fingerprint, first.key_count) != (entry.fingerprint, entry.key_count):
            message = "This Idempotency-Key was used for another call. Give each call its own."
            raise RequestError(409, "CONFLICT", message)
        return first

    async def _repeat(self, ready: Ready, entry: Entry) -> Reply | None:
        if not (first := await self._earlier(entry)):
            return None
        if first.repeats:
            first = await self._db.read(calls.get, first.repeats) or first
        if first.state == RUNNING and first.held_until is None:
            wait = ready.action.timeout + 2 * LEASE_SECONDS
            first = await self.find(first.id, wait, ready.call.gone) or first
            if first.state == RUNNING:
                raise Unavailable("The first call with this key is still running. Try again.")
        return _reply(first)

    async def _first(self, ready: Ready, entry: Entry) -> Reply:
        if ready.needs_approval:
            entry.arguments = ready.arguments
            seconds = ready.call.profile.policy.approval_ttl_seconds
            return _reply(announce(await self._db.write(approvals.hold, entry, seconds)))
        # A write is recorded by its own commit. Nothing else can be rolled back, so its
        # row goes first: a crash then leaves a trace, and a twin finds the key taken.
        if claimed := ready.action.effect != "write":
            await self._db.write(calls.add, replace(entry, due_at=times.after(LEASE_SECONDS)))
        return _reply(await self._run(ready, entry, claimed))

    async def _run(self, ready: Ready, entry: Entry, claimed: bool) -> Entry:
        run = Run(ready, entry, self._db, self.deadlines, claimed)
        if claimed:
            self.log.running.add(entry.id)
        try:
            ended = await run.to_end()
            if run.committed:
                pass
            elif claimed:
                await self.log.finish(ended)
            elif entry.key is not None:
                await self._db.write(calls.add, ended)
            else:
                await self.log.soon(ended)
            return announce(ended)
        finally:
            self.log.running.discard(entry.id)


def _only_reads(ready: Ready | ToolError) -> bool:
    if isinstance(ready, ToolError):
        return True
    return ready.action.effect == "read" and not ready.needs_approval


def _reply(entry: Entry) -> Reply:
    if entry.held_until is not None and entry.state != "unknown":
        return Reply(True, entry.id, approvals.pending(entry), entry.repairs)
    return Reply(bool(entry.ok), entry.id, entry.result, entry.repairs)
