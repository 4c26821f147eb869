"""The one way to a tool. `Pipeline._answer` has a call's steps, in order."""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from toolcrib.auth.identity import Identity
from toolcrib.calls import approvals, files, policy, store
from toolcrib.calls.call import Call, Reply, ValidatedCall
from toolcrib.calls.conversations.tracker import Conversations, History
from toolcrib.calls.deadlines import Deadlines
from toolcrib.calls.execution import Execution, ResultFiles
from toolcrib.calls.idempotency import IdempotencyKeys
from toolcrib.calls.limits import Limits
from toolcrib.calls.log import LEASE_SECONDS, CallLog
from toolcrib.calls.policy import DENIED, Decision, Refused
from toolcrib.calls.record import HELD, OPEN, RUNNING, CallRecord, announce, time_of, uncut
from toolcrib.calls.review import Approval, edit_refused, for_deciders
from toolcrib.calls.sizes import current_owner
from toolcrib.calls.totals.ledger import Ledger, TotalsMoved
from toolcrib.calls.tracing import traced
from toolcrib.calls.turn import Turn
from toolcrib.calls.validation import validate
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError, ToolError, Unavailable
from toolcrib.core.limiter import Slot
from toolcrib.core.limits import BATCH_CALLS
from toolcrib.core.profile import Profile
from toolcrib.core.profiles import Profiles
from toolcrib.db import Conflict, Connection, Database, Watcher
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import Gone, never
from toolcrib.toolkit.result import File

if TYPE_CHECKING:
    from toolcrib.calls.registry import ToolRegistry

T = TypeVar("T")

APPROVER_WAIT_SECONDS = 20


class Pipeline:
    def __init__(self, registry: "ToolRegistry", profiles: Profiles, db: Database) -> None:
        self.log = CallLog(db)
        self.deadlines = Deadlines()
        self.conversations = Conversations(db, registry.find)
        self.workspaces: ResultFiles | None = None
        self._registry = registry
        self._profiles = profiles
        self._db = db
        self._ends = Watcher(db, store.ended_among)
        self._keys = IdempotencyKeys(db)
        self._limits = Limits(db, self.deadlines, lambda: registry.tools.values())
        self._tasks: set[asyncio.Task[Any]] = set()

    async def _answer(
        self, call: Call, record: CallRecord, turn: Turn, approval: Approval | None
    ) -> CallRecord:
        """Take one call from its arrival to its end, or until it is left waiting for a person.

        An approved call comes by a second time. A step that refuses the call raises ToolError.
        """
        await self._admit(call, turn, approval)
        call, tool = await self._registry.resolve(call, record)
        valid = await validate(call, tool, record)
        first = await self._keys.first_call(valid, record)
        await turn.wait_for_earlier(record, valid)
        if first:
            return await self._replay(valid, first, turn)
        turn.check(valid)

        async with await self._limits.slot_for(call) as slot:
            decision = await self.decide(valid, approval)
            record.ruling = decision.ruling
            if decision.error:
                raise decision.error
            if decision.asks or approval:
                record = await for_deciders(record, valid, decision, approval)
            if record.needs_approval:
                record = await self._hold(valid, record, turn, approval)
            else:
                record = await self._reserve(valid, record, decision.ledger, approval)
                record = await self._execute(valid, record, decision, slot)
        if record.state == HELD:  # a script is held too, when one of its calls is
            return await self._wait_for_decision(valid, record, turn)
        return record

    async def _reply_to(
        self, call: Call, record: CallRecord, turn: Turn, approval: Approval | None
    ) -> Reply:
        """Run `_answer`, and record a refusal. Start over if another call got in between."""
        may_be_repeat = record.key is not None
        while True:
            try:
                try:
                    ended = await self._answer(call, record, turn, approval)
                except ToolError as error:
                    # It may be refused only because its own first request now counts against it.
                    if may_be_repeat and await self._keys.is_taken(record):
                        raise Conflict from None
                    ended = await self._refuse(call, record, error, turn, approval)
                turn.note(ended, self._registry.find)
                return Reply.of(ended)
            except TotalsMoved:
                record.repairs = []
            except Conflict:  # a request with the same idempotency key was stored first
                if not may_be_repeat:
                    raise
                record.repairs, may_be_repeat = [], False
            except Unavailable as error:
                if not turn.has_changed:
                    raise  # a 503 promises that the whole request can be sent again
                turn.stop("could not be stored")
                refusal = Refused("UNAVAILABLE", str(error))
                return Reply.of(await self._refuse(call, record, refusal, turn))
            turn.is_admitted = True  # so that starting over does not count it twice

    # The ways in.

    async def call(self, call: Call) -> Reply:
        """Raises RequestError only. Whatever the model should hear is a reply."""
        return await asyncio.shield(self._start(call, Turn([call])))

    async def call_all(self, calls: Sequence[Call]) -> list[Reply]:
        """One turn of one profile. Neighbouring reads overlap; all else keeps its order."""
        if len(calls) > BATCH_CALLS:
            raise RequestError(413, "TOO_LARGE", f"Send at most {BATCH_CALLS} calls at a time.")
        if not calls:
            return []
        await self._limit_rate(calls)
        turn, replies = Turn(calls, is_admitted=True), []
        try:
            for call in calls:
                replies.append(self._start(call, turn))
                await asyncio.sleep(0)  # small calls are validated on the loop, and 128 add up
            return await asyncio.shield(asyncio.gather(*replies))
        finally:
            turn.abandon()

    async def run_approved(self, call: Call, approval: Approval) -> CallRecord:
        """Run a held call. Returns its record once it ends or is held again, or after a while."""
        reply = self._start(call, Turn([call]), approval)
        await asyncio.wait([reply], timeout=APPROVER_WAIT_SECONDS)
        if reply.done():
            reply.result()
        return await self.find(approval.held.id) or approval.held

    async def reject(
        self, call_id: str, by: Identity, reason: str | None, shown: str | None = None
    ) -> CallRecord:
        return announce(await self._db.write(approvals.reject, call_id, by, reason, shown))

    async def judge(self, call: Call) -> tuple[ValidatedCall | None, Decision]:
        """What would be decided about this call now. Nothing runs, and nothing is stored."""
        record = call.new_record()
        try:
            valid = await validate(*await self._registry.resolve(call, record), record)
            return valid, await self.decide(valid)
        except ToolError as error:
            return None, Decision("deny", error)

    async def profile_for(self, caller: Caller, tool: str) -> Profile:
        """The caller's profile. If it is broken, the attempt to call goes on record."""
        try:
            return self._profiles.get(caller.profile)
        except Unavailable as error:
            await self.log.refused(caller, tool, error)
            raise

    def _start(
        self, call: Call, turn: Turn, approval: Approval | None = None
    ) -> asyncio.Task[Reply]:
        """Answer the call in a task of its own, which a client that hangs up cannot cancel."""
        record = call.new_record()
        if call.key is not None:
            record.key, record.key_index, record.key_count = call.key, len(turn.replies), turn.size
        answer = self._reply_to(call, record, turn, approval)
        reply = self.detach(traced(call, approval.held if approval else record, answer))
        turn.replies[record.id] = reply
        return reply

    # The steps, in the order of `_answer`.

    async def _admit(self, call: Call, turn: Turn, approval: Approval | None) -> None:
        """Count the call, unless it was counted with its turn or when it was held."""
        current_owner.set(call.owner)
        if not (turn.is_admitted or approval):
            await self._limit_rate([call])

    async def _limit_rate(self, calls: Sequence[Call]) -> None:
        if error := await self._limits.count(calls):
            for call in calls:
                await self.log.refused(call.caller, call.name, error)
            raise error

    async def _replay(self, valid: ValidatedCall, first: CallRecord, turn: Turn) -> CallRecord:
        """Answer as the first call with this idempotency key was answered."""
        if first.repeats and (repeated := await self._db.read(store.get, first.repeats)):
            first = repeated
        if first.held_until is not None:
            return await self._wait_for_decision(valid, first, turn)
        first = await self._wait_until_finished(valid, first)
        if first.state == RUNNING:
            raise Unavailable("The first call with this key is still running. Try again.")
        return await self.for_reply(valid.call.profile, valid.call.caller, first)

    async def decide(
        self,
        valid: ValidatedCall,
        approval: Approval | None = None,
        history: History | None = None,
        ledger: Ledger | None = None,
    ) -> Decision:
        """A trial gives its own `history` and `ledger`."""
        self._registry.check_names(valid.call.profile, valid.tool)
        if isinstance(valid.tool, BuiltinTool) and valid.tool.keeps_data and not approval:
            policy.require_separate_users(valid.call.profile, valid.call.caller, valid.tool.name)
        history = history or self.conversations.of(valid.call.caller)
        ledger = ledger or Ledger(self._db, valid.call)
        return await policy.decide(valid, self._registry.find, history, ledger)

    async def _reserve(
        self,
        valid: ValidatedCall,
        record: CallRecord,
        ledger: Ledger | None,
        approval: Approval | None,
    ) -> CallRecord:
        """Store, in one transaction, all that must be on record before the tool runs.

        That is its part of the totals; the conversation's exposure, so that no crash lets a result
        out unnoted; and the running row. With the row, a crash leaves a trace, and a concurrent
        repeat finds the idempotency key taken. A plain write needs none, as its commit records it.
        Raises TotalsMoved, and stores nothing, if the call must be judged again.
        """
        profile, effect = valid.call.profile, valid.action.effect
        if effect != "read" and not valid.action.read_only:
            record.logged, record.long_bytes = await uncut(record.arguments)
        await self._limits.charge_arguments(valid, record.long_bytes)
        exposure = await self.conversations.exposure_by(profile, record)
        counts = ledger is not None and ledger.is_used
        needs_row = counts or effect == "external" or (effect == "read" and record.key is not None)
        if not (exposure or needs_row or approval):
            return record

        def reserve(db: Connection) -> CallRecord:
            if ledger and counts:
                ledger.take(db)
            if exposure:
                exposure(db)
            if approval:
                return approvals.start(db, record, approval)
            if not needs_row:
                return record
            running = replace(record, due_at=times.after(LEASE_SECONDS))
            store.add(db, running)
            return running

        try:
            return await self._db.write_for(record.user_id, reserve)
        except Unavailable:
            if exposure or approval or counts or effect != "read":
                raise
            return replace(record, key=None)  # a read is safe to run twice

    async def _execute(
        self, valid: ValidatedCall, record: CallRecord, decision: Decision, slot: Slot
    ) -> CallRecord:
        """Run the action, and store how it ended unless its own commit has done so."""
        call, action = valid.call, valid.action
        run = Execution(
            valid, decision.rules_allow, record, self._db, self.deadlines, slot, self.workspaces
        )
        with self.log.leased(record):
            ended = await run.execute()
            await self.conversations.learn(call.profile, valid.tool, ended)
            if decision.ledger and call.profile.recalls:
                await decision.ledger.settle(ended, action.effect)
            if not run.committed:
                await self._keep_files(call, ended)
                await self.log.save(ended, has_row=record.is_reserved)
        return announce(ended)

    async def _keep_files(self, call: Call, ended: CallRecord) -> None:
        if contents := ended.file_contents:
            # The call has run, so its caller gets the files even if they cannot be kept.
            with suppress(Unavailable, Refused):
                await self._limits.charge(call, sum(len(file.data) for file in contents))
                await self._db.write(files.save, ended, contents)

    async def _hold(
        self, valid: ValidatedCall, record: CallRecord, turn: Turn, approval: Approval | None
    ) -> CallRecord:
        """Queue the call for a person: for the first time, or after an approval."""
        if approval:
            return announce(await self._db.write(approvals.hold_again, record, approval))
        for source in self._registry.sources:
            await source.before_hold(valid.call.caller, valid.tool)
        profile = valid.call.profile
        record.exposes = False if profile.tracked else None
        try:
            return announce(await self._db.write(approvals.hold, record, profile))
        except ToolError:
            turn.stop("needs approval, and could not be held")
            raise

    async def _wait_for_decision(
        self, valid: ValidatedCall, held: CallRecord, turn: Turn
    ) -> CallRecord:
        """Wait as long as the turn allows, with no thread, transaction or slot."""
        if turn.repeat_gets_outcome and held.state in OPEN:
            began = time.monotonic()
            with suppress(Unavailable):  # it is held all the same
                held = await self.find(held.id, turn.wait_left, valid.call.gone) or held
                turn.wait_left -= time.monotonic() - began
                held = await self._wait_until_finished(valid, held)
        if held.state in OPEN:
            return held
        if turn.repeat_gets_outcome or held.state == "unknown":
            return await self.for_reply(valid.call.profile, valid.call.caller, held)
        return replace(held, state=HELD)  # as it stood when its first request was answered

    async def _refuse(
        self,
        call: Call,
        record: CallRecord,
        error: ToolError,
        turn: Turn,
        approval: Approval | None = None,
    ) -> CallRecord:
        """Record a call that does not run."""
        # Through their frames, these would keep the request's body until a full collection.
        error.__traceback__ = error.__context__ = error.__cause__ = None
        await turn.wait_for_earlier(record, None)
        if approval and approval.edited:
            raise edit_refused(error)
        if approval:
            record = replace(approval.held, ruling=record.ruling or approval.held.ruling)
        record.denied = error.code == DENIED
        is_unlisted = record.denied and not record.action
        if is_unlisted and (meant := await self._registry.nearest_allowed(call, record.tool)):
            error.result["did_you_mean"] = meant
        if isinstance(error, Refused):
            record.exposes = False if call.profile.tracked else record.exposes
        elif exposure := await self.conversations.exposure_by(call.profile, record):
            await self._db.write(exposure)  # the tool's own checks have worded the error
        if approval:
            ended = await self._db.write(approvals.fail, record, approval, error)
        else:
            ended = replace(record, key=None).ended(False, error.result)
            await self.log.enqueue(ended)
        return announce(ended)

    # Calls that are on record.

    async def find(self, call_id: str, wait: float = 0, gone: Gone = never) -> CallRecord | None:
        """A call's record, after up to `wait` seconds for its end."""
        record = await self._db.read(store.get, call_id)
        if record is None:
            # A read's row may still be in some worker's backlog.
            age = times.now() - (time_of(call_id) or 0)
            wait = 1 if abs(age) < 2 * times.MINUTE else 0
        if wait > 0 and (record is None or record.state in OPEN):
            await self.deadlines.wait(self._ends.until(call_id), gone, wait)
            return await self._db.read(store.get, call_id)
        return record

    async def files_of(self, record: CallRecord) -> list[File]:
        return await self._db.read(files.load, record.id) if record.files else []

    async def _wait_until_finished(self, valid: ValidatedCall, record: CallRecord) -> CallRecord:
        if record.state != RUNNING:
            return record
        wait = valid.action.timeout + 2 * LEASE_SECONDS
        return await self.find(record.id, wait, valid.call.gone) or record

    async def for_reply(self, profile: Profile, caller: Caller, stored: CallRecord) -> CallRecord:
        """A stored call with its files, once the caller's conversation is marked as exposed."""
        await self.conversations.expose(profile, caller, stored)
        return replace(stored, file_contents=await self.files_of(stored))

    def detach(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run this in a task that the service waits for when it stops."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        self.deadlines.stop()
        while self._tasks:  # a script may start further calls meanwhile
            await asyncio.wait(self._tasks)
        await self.log.flush()
