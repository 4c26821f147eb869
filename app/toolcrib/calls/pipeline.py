"""The one way to a tool: rate limit, prepare, idempotency, approval, run, record."""

import asyncio
import math
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar

from toolcrib.calls import approvals, files, rates
from toolcrib.calls import store as calls
from toolcrib.calls.announce import announce
from toolcrib.calls.call import Call, Reply
from toolcrib.calls.deadlines import Deadlines
from toolcrib.calls.log import LEASE_SECONDS, CallLog
from toolcrib.calls.policy import DENIED
from toolcrib.calls.prepare import Ready, prepare
from toolcrib.calls.run import Run, internal_error
from toolcrib.calls.store import OPEN, RUNNING, Entry
from toolcrib.calls.tracing import traced
from toolcrib.core import times
from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import RequestError, ToolError, Unavailable
from toolcrib.core.limits import BATCH_CALLS
from toolcrib.core.profile import Profile
from toolcrib.core.profiles import Profiles
from toolcrib.db import Conflict, Database, Lookup, Watcher
from toolcrib.db.rows import digest
from toolcrib.toolkit.context import Gone, never
from toolcrib.toolkit.result import File

if TYPE_CHECKING:
    from toolcrib.calls.registry import ToolRegistry

T = TypeVar("T")
Checked = tuple[Entry, Ready | ToolError]


class Pipeline:
    def __init__(self, registry: "ToolRegistry", profiles: Profiles, db: Database) -> None:
        self.log = CallLog(db)
        self.deadlines = Deadlines()
        self._registry = registry
        self._profiles = profiles
        self._db = db
        self._ends = Watcher(db, calls.ended_among)
        self._by_key = Lookup(db, calls.with_keys)
        self._tasks: set[asyncio.Task[Any]] = set()

    async def profile_for(self, caller: Caller, tool: str) -> Profile:
        """The caller's profile. If it is broken, the attempt to call goes on record."""
        try:
            return self._profiles.get(caller.profile)
        except Unavailable as error:
            await self.log.refused(_entry(caller, tool), error)
            raise

    async def call(self, call: Call) -> Reply:
        """Raises RequestError only. Whatever the model should hear is a reply."""
        await self._admit([call])
        entry, ready = self._check(call, 0, 1)
        return await traced(call, entry, self._answer(entry, ready))

    async def call_all(self, batch: Sequence[Call]) -> list[Reply]:
        """One turn of one profile. Neighbouring reads overlap; all else keeps its order."""
        if len(batch) > BATCH_CALLS:
            raise RequestError(413, "TOO_LARGE", f"Send at most {BATCH_CALLS} calls at a time.")
        if batch:
            await self._admit(batch)
        checked = [(call, *self._check(call, at, len(batch))) for at, call in enumerate(batch)]
        with suppress(Unavailable):  # now, so that a 409 comes before anything has run
            await asyncio.gather(*(self._find_by_key(each) for _, each, _ in checked if each.key))
        replies: list[Reply] = []
        changed = False

        async def answer(call: Call, entry: Entry, ready: Ready | ToolError) -> Reply:
            try:
                return await traced(call, entry, self._answer(entry, ready))
            except Unavailable as error:
                if not changed:
                    raise  # the whole turn can safely be sent again
                return await self._answer(entry, ToolError("UNAVAILABLE", str(error)))

        for overlap, group in groupby(checked, key=lambda each: _only_reads(each[2])):
            if overlap:
                replies += await asyncio.gather(*(answer(*each) for each in group))
                continue
            for each in group:
                replies.append(await answer(*each))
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
        call = Call(held.caller, profile, held.tool, held.arguments, burst_tick=held.burst_tick)
        await self._registry.before_calls([call])

        async def run() -> None:
            # The profile, or the tool, may have changed while the call waited.
            _, ready = self._check(call, 0, 1)
            entry = await self._db.write(approvals.approve, call_id, by)
            if isinstance(ready, Ready):
                await traced(call, entry, self._run(ready, entry, claimed=True))
            else:
                ended = replace(entry, denied=ready.code == DENIED).ended(False, ready.result)
                await self.log.finish(announce(ended))

        task = self._detach(run())
        await asyncio.wait([task], timeout=wait)
        if task.done():
            task.result()
        return await self.find(call_id) or held

    async def files_of(self, entry: Entry) -> list[File]:
        return await self._db.read(files.load, entry.id) if entry.files else []

    async def reject(self, call_id: str, by: str, reason: str | None) -> Entry:
        return announce(await self._db.write(approvals.reject, call_id, by, reason))

    async def close(self) -> None:
        self.deadlines.stop()
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self.log.flush()

    async def _admit(self, batch: Sequence[Call]) -> None:
        profile = batch[0].profile
        owner = Owner.of_data(profile, batch[0].caller)
        try:
            if limit := profile.policy.calls_per_minute:
                await self._limit_rate(owner, len(batch), limit)
        except RequestError as error:
            for call in batch:
                await self.log.refused(_entry(call.caller, call.tool), error)
            raise
        await self._registry.before_calls(batch)

    async def _limit_rate(self, owner: Owner, count: int, limit: int) -> None:
        message = f"This profile may make {limit} calls a minute (policy.calls_per_minute)."
        if count > limit:
            raise RequestError(429, "RATE_LIMITED", f"{message} Send fewer at a time.", 60)
        # With no database, reads go on uncounted, and all else is refused further on.
        with suppress(Unavailable):
            if wait := await self._db.write(rates.admit, owner, count, limit):
                raise RequestError(429, "RATE_LIMITED", message, retry_after=math.ceil(wait))

    def _check(self, call: Call, index: int, count: int) -> Checked:
        entry = _entry(call.caller, call.tool)
        entry.burst_tick = call.burst_tick
        entry.owner = Owner.of_calls(call.profile, call.caller).user or ""
        try:
            ready = prepare(self._registry.find, call, entry)
        except ToolError as error:
            entry.denied = error.code == DENIED
            return entry, error
        except (Exception, SystemExit) as error:
            return entry, internal_error(entry.tool, error)
        if call.key is not None:
            entry.key, entry.key_index, entry.key_count = call.key, index, count
        if call.key is not None or ready.needs_approval:
            user = [entry.user_id] if entry.user_id else []
            entry.fingerprint = digest([entry.profile, entry.tool, ready.arguments, *user])
        return entry, ready

    async def _answer(self, entry: Entry, ready: Ready | ToolError) -> Reply:
        if isinstance(ready, ToolError):
            await self.log.soon(announce(replace(entry, key=None).ended(False, ready.result)))
            return Reply(False, entry.id, ready.result, entry.repairs)
        if entry.key is None and _only_reads(ready):
            return await self._run(ready, entry, claimed=False)
        return await asyncio.shield(self._detach(self._run_idempotent(ready, entry)))

    def _detach(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """In a task of its own, a change outlives a client that hangs up."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _run_idempotent(self, ready: Ready, entry: Entry) -> Reply:
        try:
            return await self._replay(ready, entry) or await self._run_or_hold(ready, entry)
        except Conflict:
            # A concurrent request with this idempotency key committed first.
            if reply := await self._replay(ready, entry):
                return reply
            raise
        except Unavailable:
            if not _only_reads(ready):
                raise
            return await self._answer(replace(entry, key=None), ready)

    async def _find_by_key(self, entry: Entry) -> Entry | None:
        """The call that this one repeats, by its idempotency key."""
        if entry.key is None or not (first := await self._by_key.get(entry.whole_key)):
            return None
        if (first.fingerprint, first.key_count) != (entry.fingerprint, entry.key_count):
            message = "This Idempotency-Key was used for another call. Give each call its own."
            raise RequestError(409, "CONFLICT", message)
        return first

    async def _replay(self, ready: Ready, entry: Entry) -> Reply | None:
        if not (first := await self._find_by_key(entry)):
            return None
        if first.repeats:
            first = await self._db.read(calls.get, first.repeats) or first
        if first.state == RUNNING and first.held_until is None:
            wait = ready.action.timeout + 2 * LEASE_SECONDS
            first = await self.find(first.id, wait, ready.call.gone) or first
            if first.state == RUNNING:
                raise Unavailable("The first call with this key is still running. Try again.")
        return _reply(first, await self.files_of(first))

    async def _run_or_hold(self, ready: Ready, entry: Entry) -> Reply:
        if ready.needs_approval:
            entry.arguments, entry.claims = ready.arguments, dict(ready.call.caller.claims) or None
            seconds = ready.call.profile.policy.approval_ttl_seconds
            return _reply(announce(await self._db.write(approvals.hold, entry, seconds)))
        # A write is recorded by its own commit. Nothing else can be rolled back, so its
        # row goes first: a crash then leaves a trace, and a twin finds the key taken.
        if claimed := ready.action.effect != "write":
            await self._db.write(calls.add, replace(entry, due_at=times.after(LEASE_SECONDS)))
        return await self._run(ready, entry, claimed)

    async def _run(self, ready: Ready, entry: Entry, claimed: bool) -> Reply:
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
            return _reply(announce(ended), run.files)
        finally:
            self.log.running.discard(entry.id)


def _only_reads(ready: Ready | ToolError) -> bool:
    if isinstance(ready, ToolError):
        return True
    return ready.action.effect == "read" and not ready.needs_approval


def _entry(caller: Caller, tool: str) -> Entry:
    return Entry(
        caller.profile,
        tool[:200],
        None,
        user_id=caller.user,
        conversation=caller.conversation,
        key_id=caller.key,
    )


def _reply(entry: Entry, files: Sequence[File] = ()) -> Reply:
    if entry.held_until is not None and entry.state != "unknown":
        return Reply(True, entry.id, approvals.pending(entry), entry.repairs)
    return Reply(bool(entry.ok), entry.id, entry.result, entry.repairs, files, entry.structured)
