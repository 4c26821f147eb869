"""The one way to a tool: rate limit, prepare, idempotency, decide, hold or run, record."""

import asyncio
import math
import time
from collections.abc import Coroutine, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar

from toolcrib.calls import approvals, files, policy, rates, review, store
from toolcrib.calls.announce import announce
from toolcrib.calls.call import Call, Reply
from toolcrib.calls.conversations.tracker import Conversations, History
from toolcrib.calls.deadlines import Deadlines
from toolcrib.calls.log import LEASE_SECONDS, CallLog
from toolcrib.calls.names import MountedNames
from toolcrib.calls.policy import DENIED, Decision, Refused
from toolcrib.calls.prepare import Ready, prepare
from toolcrib.calls.run import KeepWhole, Run, internal_error
from toolcrib.calls.sizes import current_owner, off_loop, off_loop_if_large
from toolcrib.calls.slots import Slots
from toolcrib.calls.store import OPEN, RUNNING, Entry
from toolcrib.calls.tracing import traced
from toolcrib.calls.turn import Turn, may_overlap
from toolcrib.core import times
from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import RequestError, ToolError, Unavailable
from toolcrib.core.limits import BATCH_CALLS
from toolcrib.core.profile import Profile
from toolcrib.core.profiles import Profiles
from toolcrib.core.secrets import redact
from toolcrib.db import Conflict, Database, Lookup, Watcher
from toolcrib.db.rows import digest
from toolcrib.toolkit.context import Gone, never
from toolcrib.toolkit.repair import repair_name
from toolcrib.toolkit.result import File
from toolcrib.toolkit.schema_tool import SchemaTool

if TYPE_CHECKING:
    from toolcrib.calls.registry import ToolRegistry

T = TypeVar("T")
Prepared = tuple[Entry, Ready | ToolError]
Outcome = Reply | Entry
"""The reply, or the record of the held call that stands for this one."""


class Pipeline:
    def __init__(self, registry: "ToolRegistry", profiles: Profiles, db: Database) -> None:
        self.log = CallLog(db)
        self.deadlines = Deadlines()
        self.conversations = Conversations(db, registry.find)
        self.keep_whole: KeepWhole | None = None
        self._registry = registry
        self._profiles = profiles
        self._db = db
        self._ends = Watcher(db, store.ended_among)
        self._by_key = Lookup(db, store.with_keys)
        self._mounted = MountedNames()
        self._slots = Slots(self.deadlines)
        self._tasks: set[asyncio.Task[Any]] = set()

    async def profile_for(self, caller: Caller, tool: str) -> Profile:
        """The caller's profile. If it is broken, the attempt to call goes on record."""
        try:
            return self._profiles.get(caller.profile)
        except Unavailable as error:
            await self.log.refused(_unrun(caller, tool), error)
            raise

    async def call(self, call: Call) -> Reply:
        """Raises RequestError only. Whatever the model should hear is a reply."""
        await self._admit([call])
        entry, ready = await self._prepare(call)
        return await traced(call, entry, self._answer(call, entry, ready, Turn(call)))

    async def call_all(self, batch: Sequence[Call]) -> list[Reply]:
        """One turn of one profile. Neighbouring reads overlap; all else keeps its order."""
        if len(batch) > BATCH_CALLS:
            raise RequestError(413, "TOO_LARGE", f"Send at most {BATCH_CALLS} calls at a time.")
        if not batch:
            return []
        await self._admit(batch)
        calls = []
        for at, call in enumerate(batch):
            calls.append((call, *await self._prepare(call, at, len(batch))))
            await asyncio.sleep(0)  # a small call is prepared on the loop, and 128 of them add up
        with suppress(Unavailable):  # now, so that a 409 comes before anything has run
            await asyncio.gather(*(self._find_by_key(each) for _, each, _ in calls if each.key))
        replies: list[Reply] = []
        turn, changed = Turn(batch[0]), False

        async def answer(call: Call, entry: Entry, ready: Ready | ToolError) -> Reply:
            try:
                return await traced(call, entry, self._answer(call, entry, ready, turn))
            except Unavailable as error:
                if not changed:
                    raise  # the whole turn can safely be sent again
                turn.left_undone()  # it may be one that needed approval
                return await self._refuse(call, entry, Refused("UNAVAILABLE", str(error)))

        for overlap, group in groupby(calls, key=lambda each: may_overlap(each[2])):
            if overlap:
                replies += await asyncio.gather(*(answer(*each) for each in group))
                continue
            for each in group:
                replies.append(await answer(*each))
                changed = True
        return replies

    async def judge(self, call: Call) -> tuple[Ready | None, Decision]:
        """What would be decided about this call now. Nothing runs, and nothing is stored."""
        await self._registry.before_calls([call])
        _, ready = await self._prepare(call)
        if isinstance(ready, ToolError):
            return None, Decision("deny", ready)
        return ready, await self._decide(ready, self.conversations.of(call.caller))

    async def find(self, call_id: str, wait: float = 0, gone: Gone = never) -> Entry | None:
        """A call's record, after up to `wait` seconds for its end."""
        entry = await self._db.read(store.get, call_id)
        if entry is None:
            # A read's row may still be in some worker's backlog.
            age = times.now() - (store.time_of(call_id) or 0)
            wait = 1 if abs(age) < 2 * times.MINUTE else 0
        if wait > 0 and (entry is None or entry.state in OPEN):
            await self.deadlines.wait(self._ends.until(call_id), gone, wait)
            return await self._db.read(store.get, call_id)
        return entry

    async def files_of(self, entry: Entry) -> list[File]:
        return await self._db.read(files.load, entry.id) if entry.files else []

    async def reject(self, call_id: str, by: str, reason: str | None) -> Entry:
        return announce(await self._db.write(approvals.reject, call_id, by, reason))

    async def run_approved(self, ready: Ready, entry: Entry) -> None:
        await traced(ready.call, entry, self._run(ready, entry, claimed=True))

    def detach(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """In a task of its own, a change outlives a client that hangs up."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        self.deadlines.stop()
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self.log.flush()

    async def _admit(self, batch: Sequence[Call]) -> None:
        profile = batch[0].profile
        owner = Owner.of_data(profile, batch[0].caller)
        current_owner.set(owner)
        try:
            if limit := profile.policy.calls_per_minute:
                await self._limit_rate(owner, len(batch), limit)
        except RequestError as error:
            for call in batch:
                await self.log.refused(_unrun(call.caller, call.tool), error)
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

    async def _prepare(self, call: Call, index: int = 0, count: int = 1) -> Prepared:
        entry = _entry(call.caller, "")
        entry.burst_tick = call.burst_tick
        entry.owner = Owner.of_calls(call.profile, call.caller).user or ""

        def checked() -> Ready | ToolError:
            try:
                ready = prepare(self._registry.find, call, entry)
                self._mounted.check(call.profile, ready.tool, self._registry.tools)
            except ToolError as error:
                # Its frames lead back to the thread's future: a cycle that would keep the body.
                error.__context__ = error.__cause__ = None
                return error.with_traceback(None)
            except (Exception, SystemExit) as error:
                return internal_error(entry.tool, error)
            if call.key is not None:
                entry.key, entry.key_index, entry.key_count = call.key, index, count
            if call.key is not None or call.profile.all_rules:
                user = [entry.user_id] if entry.user_id else []
                entry.fingerprint = digest([entry.profile, entry.tool, ready.arguments, *user])
            return ready

        # A check by a JSON Schema can take 0.1 s, however small the arguments.
        if isinstance(self._registry.find(repair_name(call.tool[:200], [])), SchemaTool):
            return entry, await off_loop(checked)
        return entry, await off_loop_if_large(call.arguments, checked)

    async def _decide(self, ready: Ready, history: History) -> Decision:
        try:
            return await policy.decide(ready, self._registry.find, history)
        except RequestError:
            raise
        except (Exception, SystemExit) as error:
            return Decision("deny", internal_error(ready.tool.name, error))

    async def _answer(
        self, call: Call, entry: Entry, ready: Ready | ToolError, turn: Turn
    ) -> Reply:
        if isinstance(ready, ToolError):
            return await self._refuse(call, entry, ready)
        if entry.key is None and ready.action.effect == "read":
            outcome = await self._attempt(ready, entry, turn)
        else:
            outcome = await asyncio.shield(self.detach(self._run_idempotent(ready, entry, turn)))
        return outcome if isinstance(outcome, Reply) else await self._await(ready, outcome, turn)

    async def _refuse(self, call: Call, entry: Entry, error: ToolError) -> Reply:
        """Answer a call that does not run. Its tool's own checks may have worded the error."""
        entry.denied = error.code == DENIED
        if call.profile.tracked:
            trusted = isinstance(error, Refused) or self.conversations.trusts(call.profile, entry)
            entry.exposes = not trusted
            if entry.exposes:
                await self.conversations.of(call.caller).note(exposes=True)
        await self.log.soon(announce(replace(entry, key=None).ended(False, error.result)))
        return Reply(False, entry.id, error.result, entry.repairs)

    async def _run_idempotent(self, ready: Ready, entry: Entry, turn: Turn) -> Outcome:
        try:
            return await self._replay(ready, entry) or await self._attempt(ready, entry, turn)
        except Conflict:
            # A concurrent request with this idempotency key committed first.
            if outcome := await self._replay(ready, entry):
                return outcome
            raise
        except Unavailable:
            if ready.action.effect != "read":
                raise
            return await self._attempt(ready, replace(entry, key=None), turn)

    async def _find_by_key(self, entry: Entry) -> Entry | None:
        """The call that this one repeats, by its idempotency key."""
        if entry.key is None or not (first := await self._by_key.get(entry.whole_key)):
            return None
        if (first.fingerprint, first.key_count) != (entry.fingerprint, entry.key_count):
            message = "This Idempotency-Key was used for another call. Give each call its own."
            raise RequestError(409, "CONFLICT", message)
        return first

    async def _replay(self, ready: Ready, entry: Entry) -> Outcome | None:
        if not (first := await self._find_by_key(entry)):
            return None
        if first.repeats:
            first = await self._db.read(store.get, first.repeats) or first
        if first.held_until is not None:
            return first
        if first.state == RUNNING:
            first = await self._run_out(ready, first)
            if first.state == RUNNING:
                raise Unavailable("The first call with this key is still running. Try again.")
        return await self._stored_reply(ready.call, first)

    async def _attempt(self, ready: Ready, entry: Entry, turn: Turn) -> Outcome:
        call, limit = ready.call, ready.call.profile.calls_at_once
        slot = self._slots.taken(Owner.of_data(call.profile, call.caller), limit) if limit else None
        try:
            turn.check(ready)
            async with slot or nullcontext():
                return await self._run_or_hold(ready, entry, turn)
        except Refused as error:
            return await self._refuse(call, entry, error)

    async def _run_or_hold(self, ready: Ready, entry: Entry, turn: Turn) -> Outcome:
        call, profile = ready.call, ready.call.profile
        history = self.conversations.of(call.caller)
        decision = await self._decide(ready, history)
        entry.ruling = decision.ruling
        if decision.error:
            return await self._refuse(call, entry, decision.error)
        if decision.verdict == "ask":
            return await self._hold(ready, entry, decision, turn)
        if profile.tracked:
            # Before the run, so that neither a crash nor a full disk lets a result out unnoted.
            entry.exposes = not self.conversations.trusts(profile, entry)
            await history.note(entry.exposes)
        # A write is recorded by its own commit. Nothing else can be rolled back, so its
        # row goes first: a crash then leaves a trace, and a twin finds the key taken.
        claimed = ready.action.effect == "external" or (
            ready.action.effect == "read" and entry.key is not None
        )
        if claimed:
            await self._db.write(store.add, replace(entry, due_at=times.after(LEASE_SECONDS)))
        return await self._run(ready, entry, claimed)

    async def _hold(self, ready: Ready, entry: Entry, decision: Decision, turn: Turn) -> Outcome:
        profile = ready.call.profile
        entry.exposes = False if profile.tracked else None
        try:
            held = await review.as_shown(entry, ready, decision)
            return announce(await self._db.write(approvals.hold, held, profile))
        except (RequestError, Conflict):
            raise
        except Exception as error:
            turn.left_undone()
            failure = error if isinstance(error, ToolError) else internal_error(entry.tool, error)
            return await self._refuse(ready.call, entry, failure)

    async def _await(self, ready: Ready, held: Entry, turn: Turn) -> Reply:
        """Wait for a held call's decision, with no thread, transaction or slot."""
        if turn.resumes and held.state in OPEN:
            began = time.monotonic()
            with suppress(Unavailable):  # it is held all the same
                held = await self.find(held.id, turn.wait_left, ready.call.gone) or held
                turn.wait_left -= time.monotonic() - began
                if held.state == RUNNING:
                    held = await self._run_out(ready, held)
        if held.state != "done" or not held.ok:
            turn.left_undone()
        if held.state == "unknown" or (turn.resumes and held.state not in OPEN):
            return await self._stored_reply(ready.call, held)
        return Reply(True, held.id, approvals.pending(held), held.repairs)

    async def _run_out(self, ready: Ready, running: Entry) -> Entry:
        wait = ready.action.timeout + 2 * LEASE_SECONDS
        return await self.find(running.id, wait, ready.call.gone) or running

    async def _stored_reply(self, call: Call, entry: Entry) -> Reply:
        await self.conversations.expose(call.profile, call.caller, entry)
        return _reply(entry, await self.files_of(entry))

    async def _run(self, ready: Ready, entry: Entry, claimed: bool) -> Reply:
        run = Run(ready, entry, self._db, self.deadlines, claimed, self.keep_whole)
        if claimed:
            self.log.running.add(entry.id)
        try:
            ended = await run.to_end()
            if ready.call.profile.tracked:
                await self.conversations.learn(ready.call.profile, ready.tool, ended)
            if not run.committed:
                await self._record(ended, claimed)
            return _reply(announce(ended), run.files)
        finally:
            self.log.running.discard(entry.id)

    async def _record(self, ended: Entry, claimed: bool) -> None:
        if claimed:
            await self.log.finish(ended)
        elif ended.key is not None:
            await self._db.write(store.add, ended)
        else:
            await self.log.soon(ended)


def _entry(caller: Caller, tool: str) -> Entry:
    return Entry(
        caller.profile,
        tool,
        None,
        user_id=caller.user,
        conversation=caller.conversation,
        key_id=caller.key,
    )


def _unrun(caller: Caller, tool: str) -> Entry:
    """The record of a call that is refused before its tool is even looked up."""
    return replace(_entry(caller, redact(tool[:200])), exposes=False)


def _reply(entry: Entry, files: Sequence[File] = ()) -> Reply:
    return Reply(bool(entry.ok), entry.id, entry.result, entry.repairs, files, entry.structured)
