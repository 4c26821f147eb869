"""The `run_script` tool, and going on with a paused script once its held call has ended."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated, Any

from pydantic import BaseModel, Field, Json

from toolcrib.auth import keys
from toolcrib.calls import policy
from toolcrib.calls.call import Call, Reply
from toolcrib.calls.deadlines import GRACE_SECONDS
from toolcrib.calls.execution import Pause
from toolcrib.calls.faults import tool_faults
from toolcrib.calls.record import CallRecord, announce, uncut
from toolcrib.calls.sizes import current_owner, off_loop_if_large
from toolcrib.calls.totals.ledger import Ledger
from toolcrib.core.background import every
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.limiter import Limiter
from toolcrib.core.limits import RESULT_CHARS, fit, fits
from toolcrib.core.profile import Profile
from toolcrib.features.scripts import store
from toolcrib.features.scripts.check import Function, check
from toolcrib.features.scripts.store import Progress
from toolcrib.service import Service
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.schema import Unlisted
from toolcrib.toolkit.tool import Args, NotBlank, action

SECONDS = 600
PROCESSES = 16
SPARE_PROCESSES = 4
"""All that owners get between them beyond one each, so that a few cannot hold every process."""
AT_ONCE = 4
"""For each owner, in a worker. Further scripts queue."""
WATCHED_CHARS = 40_000


class Source(Args):
    code: Annotated[str, NotBlank] = Field(max_length=50_000)
    """Each tool is a function that takes keywords, with _ for -: echo(message="hi"). It returns
    its result, parsed if that is JSON, or raises ToolError("CODE: why"). No files, network or
    packages; json, re, csv, math, datetime, decimal, statistics and collections work."""
    previous: Annotated[Json[tuple[Any]] | None, Unlisted] = None
    """For a scheduled script: its last value, as JSON in a list."""


class RunScriptTool(BuiltinTool):
    """Run Python that calls your other tools, so that their data need not pass through you.

    You get its last expression, and what it printed. A call that needs approval pauses it.
    """

    name = "run_script"
    untrusted = ("",)
    only_relays = True
    example = {"code": "sum(range(10))"}

    def __init__(self, service: Service) -> None:
        self._service = service
        self._pipeline = service.pipeline
        self._running = Limiter()
        self._pool: asyncio.Task[Any] | None = None

    def reaches_out(self, subject: PolicySubject, profile: Profile) -> bool:
        return False  # only its calls do, and each is judged

    def needs_room(self, action: str, args: BaseModel) -> bool:
        """A scheduled script does, since its value becomes a task."""
        return isinstance(args, Source) and args.previous is not None

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as self._exits, every(0.25, self._resume_all):
            yield

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        assert isinstance(args, Source)
        functions = await self._functions(ctx)
        await off_loop_if_large(args.code, lambda: check(args.code, functions, ctx.profile), 2000)
        return [PolicySubject(self.name, action, {"code": args.code})]

    @action("external", timeout=2 * SECONDS, destructive=True)
    async def run(self, args: Source, ctx: Context) -> dict[str, Any] | Pause:
        previous = args.previous[0] if args.previous else None
        # Its calls take slots of their own.
        async with ctx.slot_lent():
            return await self._run(args.code, Progress(is_watch=bool(args.previous)), ctx, previous)

    async def _functions(self, ctx: Context) -> dict[str, Function]:
        registry = self._service.registry
        await registry.before_listing(ctx.profile, ctx.caller)
        offered = registry.offered(ctx.profile, ctx.burst_tick is not None, ctx.caller)
        tools = [Function(*each) for each in offered.items() if each[0].name != self.name]
        tools.sort(key=lambda each: "-" not in each.tool.name)  # so `a_b` wins over `a-b`
        return {each.tool.name.replace("-", "_"): each for each in tools}

    async def _run(
        self,
        code: str,
        progress: Progress,
        ctx: Context,
        previous: Any = None,
        held: Reply | None = None,
    ) -> dict[str, Any] | Pause:
        async def call(tool: str, arguments: dict[str, Any]) -> Reply:
            try:
                profile = self._service.profiles.get(ctx.profile.id)  # as it is now
                inner = Call(ctx.caller, profile, tool, arguments, wait=0)
                inner.parent_id, inner.burst_tick = ctx.call_id, ctx.burst_tick
                return await self._pipeline.call(inner)
            except RequestError as error:
                return Reply(False, "", {"error": error.code, "message": str(error)})

        # Here, since Monty is slow to import and many servers run no script.
        from pydantic_monty import AsyncMonty

        from toolcrib.features.scripts.script import Script

        if self._pool is None:
            pool = AsyncMonty(min_processes=0, max_processes=PROCESSES)
            self._pool = asyncio.create_task(self._exits.enter_async_context(pool))
        functions, deadlines = await self._functions(ctx), self._pipeline.deadlines
        script = Script(code, progress, functions, call, ctx.profile.max_json_values)
        own, spare = self._running.slot(ctx.owner), self._running.slot("spare", SPARE_PROCESSES)
        try:
            # It ends just before its call would, so that it can say what has run.
            async with (
                deadlines.after(SECONDS, GRACE_SECONDS - 1),
                self._running.slot(ctx.owner, AT_ONCE),
                spare if own.is_full and not spare.is_full else own,
            ):
                value = await script.run(await asyncio.shield(self._pool), previous, held)
        except TimeoutError:
            why = "the service is stopping" if deadlines.stopping else f"it may take {SECONDS} s"
            raise script.failure("TIMEOUT", f"The script was ended, as {why}.") from None
        if progress.snapshot_secret:
            waits_for = await self._pipeline.find(progress.calls[-1]["call_id"])
            assert waits_for
            progress.key_id = progress.key_id or await self._service.db.read(
                keys.stored_id, ctx.caller.key
            )
            return Pause(waits_for, vars(progress))
        if progress.is_watch and not fits(value, WATCHED_CHARS):
            problem = f"A scheduled script's value may have {WATCHED_CHARS} characters."
            raise script.failure("TOO_LARGE", f"{problem} Return only the part that matters.")
        result = {"value": value, "stdout": script.stdout, "calls": len(progress.calls)}
        edited = [each for each in progress.calls if "asked" in each]
        return {**result, "edited_by_approver": edited} if edited else result

    async def _resume_all(self) -> None:
        db = self._service.db
        for call_id in [] if self._pipeline.deadlines.stopping else await db.read(store.resumable):
            if claimed := await db.write(store.claim, call_id):
                self._pipeline.detach(self._resume(*claimed))

    async def _resume(self, record: CallRecord, held: CallRecord) -> None:
        with self._pipeline.log.leased(record):
            record.logged, record.long_bytes = await uncut(record.arguments)
            try:
                with tool_faults(self.name):
                    outcome = await self._go_on(record, held)
            except ToolError as error:
                outcome, ok = error.result, False
            except RequestError as error:
                outcome, ok = ToolError(error.code, str(error)).result, False
            else:
                ok = True
            if isinstance(outcome, Pause):
                record = record.paused(*outcome)
            else:
                record = record.ended(ok, fit(outcome, RESULT_CHARS, "The rest was not kept."))
            await self._pipeline.log.save(announce(record), has_row=True)

    async def _go_on(self, record: CallRecord, held: CallRecord) -> dict[str, Any] | Pause:
        progress = Progress(**(record.approval or {})["script"])
        so_far: dict[str, Any] = {"line": progress.calls[-1]["line"], "calls": progress.calls}
        if held.asked is not None:
            progress.calls[-1] |= {"asked": held.asked, "ran": held.arguments}
        if held.state == "expired":
            raise ToolError("EXPIRED", "Nobody decided the script's held call in time.", **so_far)
        try:
            profile = self._service.profiles.get(record.profile)
        except RequestError as error:
            raise ToolError(error.code, str(error), **so_far) from None
        if refused := policy.refusal(profile, self.name, "", record.burst_tick is not None):
            raise ToolError(refused.code, "The profile no longer lets scripts run.", **so_far)
        made_with = progress.key_id, record.profile, record.started_at
        if await self._service.db.read(keys.has_lapsed, *made_with):
            raise ToolError("PERMISSION_DENIED", "The script's key is no longer valid.", **so_far)
        ctx = Context(profile, record.id, burst_tick=record.burst_tick, caller=record.caller)
        current_owner.set(ctx.owner)
        reply = Reply.of(held)
        reply.result = (held.approval or {}).get("for_script", held.result)
        outcome = await self._run(record.arguments["code"], progress, ctx, held=reply)
        if not isinstance(outcome, Pause):  # for the rules that ask ran('run_script')
            ledger = Ledger(self._service.db, Call(ctx.caller, profile, self.name, {}))
            ledger.note(PolicySubject(self.name, "", {}), rules=(), args={})
            await ledger.settle(record.ended(True, outcome), "external")
        return outcome
