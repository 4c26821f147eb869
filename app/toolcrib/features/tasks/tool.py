"""The `task_inbox` tool."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from toolcrib.calls.call import Call
from toolcrib.calls.pipeline import Pipeline
from toolcrib.core import times
from toolcrib.core.background import every
from toolcrib.core.config import StrictModel
from toolcrib.core.errors import RequestError, ToolError, Unavailable, did_you_mean
from toolcrib.core.jsontext import dumps
from toolcrib.core.limits import PAGE_CHARS, fit, head, page
from toolcrib.core.profile import YEAR_SECONDS, Profile
from toolcrib.core.profiles import Profiles
from toolcrib.db import Connection, Database, Watcher
from toolcrib.db.rows import ROW_BYTES, AnyRow
from toolcrib.features.tasks import store, watches
from toolcrib.features.tasks.timing import Schedule, Timing
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.schema import Unlisted
from toolcrib.toolkit.tool import Args, NotBlank, action

Result = dict[str, Any]
OwnName = Annotated[str | None, Unlisted]

TICK_SECONDS = 0.25
_ONLY_IF_SET = ("user", "group", "due_at", "repeat", "timezone", "schedule_id", "script")
_HANDED_OUT = ("id", "task", "from", "created_at", "attempt", "lease_expires_at")


class TaskSettings(StrictModel):
    max_scheduled: int = Field(10_000, ge=0)
    """How many scheduled tasks a profile may have for each user."""


def _fits(text: str) -> str:
    if head(text, store.MAX_CHARS) != text:
        raise ValueError(f"This may have {store.MAX_CHARS} characters, counting JSON's escapes")
    return text


Text = Annotated[str, NotBlank, AfterValidator(_fits)]


class Write(Args):
    dry_run: bool = False


class NewTask(Write):
    task: Text | None = None
    profile: str | None = None
    """The receiver. Default: you."""


class Add(Timing, NewTask):
    script: Text | None = None
    """Code for run_script, to run each time with its last value as `previous`. You get a task
    only if the value is new and not empty, or if it fails."""

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if self.task is None and self.script is None:
            raise ValueError("task: Field required")
        if self.script and (self.at, self.in_seconds, self.repeat) == (None, None, None):
            raise ValueError("A script needs 'repeat', 'at' or 'in_seconds'")
        return self


class Next(Write):
    wait_seconds: float = Field(0, ge=0, le=30)
    profile: OwnName = None


class OfTask(Write):
    task_id: str
    profile: OwnName = None


class OfLease(OfTask):
    attempt: int | None = None
    """As next gave it."""


class Ack(OfLease):
    result: Text | None = None


class Extend(OfLease):
    seconds: float | None = Field(None, ge=0.001, le=YEAR_SECONDS)


class Fail(OfLease):
    reason: Text
    retry: bool = False


class List(Args):
    status: store.Status | None = None
    task_id: str | None = None
    limit: int = Field(20, ge=1, le=1000)
    profile: OwnName = None


class TaskInboxTool(BuiltinTool[TaskSettings]):
    """A queue of tasks between agents."""

    name = "task_inbox"
    keeps_data = True
    example = {"action": "list"}
    stored_bytes = staticmethod(store.stored_bytes)
    prune_ended = staticmethod(store.prune)

    def __init__(
        self,
        db: Database,
        profiles: Profiles,
        pipeline: Pipeline,
        tell_operator: store.TellOperator,
    ) -> None:
        self._db = db
        self._profiles = profiles
        self._pipeline = pipeline
        self._tell = tell_operator
        self._pending = Watcher(db, store.with_pending)

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        run_scripts = partial(watches.advance, self._db, self._profiles, self._pipeline)
        async with every(TICK_SECONDS, self._advance), every(TICK_SECONDS, run_scripts):
            yield

    async def _advance(self) -> None:
        """Fire and requeue what is due. It reads first, so an idle service never writes."""
        while await self._db.read(store.any_due):
            if not await self._db.write(store.advance, self._tell):
                return  # another worker is at it

    async def erase_user(self, user: str) -> None:
        await self._db.write(store.stop_timers, user)

    def needs_room(self, action: str, args: Any) -> bool:
        """A task does, and a long result or reason. A full owner can still end a task."""
        text = args.result if action == "ack" else args.reason if action == "fail" else None
        return action == "add" or len(text or "") > ROW_BYTES

    def reaches_out(self, subject: PolicySubject, profile: Profile) -> bool:
        return subject.action == "add" and subject.args.get("profile") not in (None, profile.id)

    def store_task(
        self, db: Connection, draft: store.Draft, schedule: Schedule | None, **columns: Any
    ) -> str:
        if schedule is None:
            return store.add(db, draft)
        return store.add_scheduled(db, draft, schedule, self.settings.max_scheduled, **columns)

    def screen(self, args: BaseModel, profile: Profile) -> None:
        if isinstance(args, Next | List):
            profile.require_self(args.profile)

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        """Scheduling a script is judged as running it, too."""
        if isinstance(args, Add) and args.profile:
            self._receiver(args.profile, ctx)  # which raises for one that is not allowed
        subjects = await super().subjects(action, args, ctx)
        if not (isinstance(args, Add) and args.script):
            return subjects
        code = {"code": args.script}
        trial = Call(ctx.caller, ctx.profile, "run_script", code, burst_tick=ctx.burst_tick)
        if error := (await self._pipeline.judge(trial))[1].error:
            raise error
        return [*subjects, PolicySubject("run_script", "", code)]

    @action("write")
    async def add(self, args: Add, ctx: Context) -> Result:
        """Give a task to an agent, or to your later self."""
        receiver, sender = self._receiver(args.profile, ctx), store.sender_name(ctx.profile.id)
        text, caller = args.task or "A scheduled script has run.", ctx.caller
        draft = store.Draft(receiver, sender, text, caller.user, caller.conversation, caller.group)
        schedule = args.schedule(ctx.profile.timezone)
        due = {"due_at": times.iso(schedule.due_at)} | args.warning() if schedule else {}
        if args.script:
            if receiver != ctx.profile.id:
                raise invalid("A script runs only as you. Leave 'profile' out.")
            if ctx.parent_id:
                raise ToolError("PERMISSION_DENIED", "A script cannot schedule another.")
            schedule = schedule or Schedule(times.now(), None, "UTC")

        def add(db: Connection) -> Result:
            columns = watches.columns(db, args.script, ctx) if args.script else {}
            return {"status": "added", "id": self.store_task(db, draft, schedule, **columns), **due}

        return await self._write(args, ctx, add, batched=schedule is None)

    def _receiver(self, named: str | None, ctx: Context) -> str:
        me, allowed = ctx.profile.id, ctx.profile.tasks.send_to
        if named is None or named == me:
            return me
        means_me = named.lower() in ("you", "me", "self")  # as small models write it
        if named not in (allowed or ()) and (allowed is not None or ctx.profile.per_user):
            if means_me:
                return me
            message = f"You may give tasks only to: {', '.join([me, *(allowed or ())])}."
            fix = f"profiles/{me}.yaml -> tasks.send_to"
            raise ToolError("PERMISSION_DENIED", message, how_to_enable=fix)
        try:
            if self._profiles.get(named).per_user and ctx.user is None:
                raise invalid(f"'{named}' takes only tasks for a user, and this call names none.")
        except Unavailable:
            pass  # its file is broken, and the task waits until that is fixed
        except RequestError:
            if means_me:
                return me
            # Only its own name is suggested: other profiles' ids are not its to learn.
            hint = did_you_mean(named, [me]) or " To add it for yourself, leave 'profile' out."
            raise ToolError("NOT_FOUND", f"No profile is called '{named[:80]}'.{hint}") from None
        return named

    @action("write")
    async def next(self, args: Next, ctx: Context) -> Result:
        """Take your oldest task."""
        access, until = _access(ctx), time.monotonic() + args.wait_seconds

        def claim(db: Connection) -> Result | None:
            store.advance(db, self._tell)
            if task := store.claim(db, access, ctx.profile.tasks):
                view = _view(task)
                shown = (
                    key for key in (*_HANDED_OUT, "user", "group", "schedule_id") if key in view
                )
                return {"status": "found", "task": {key: view[key] for key in shown}}
            return None

        while not (found := await self._write(args, ctx, claim)):
            left = until - time.monotonic()
            if left <= 0 or not await ctx.wait(self._pending.until(access), left):
                return {"status": "empty", "dry_run": True} if args.dry_run else {"status": "empty"}
        return found

    @action("write")
    async def ack(self, args: Ack, ctx: Context) -> Result:
        """Say that you finished it."""

        def ack(db: Connection) -> Result:
            task = _received(db, args, ctx, "pending", "failed", "acknowledged")
            if task.status != "acknowledged":
                now = times.now()
                ends = {"done_at": task.done_at or now, "acked_at": now, "result": args.result}
                store.change(db, task, status="acknowledged", **ends)
            return {"status": "acknowledged", "id": task.id}

        return await self._write(args, ctx, ack)

    @action("write")
    async def extend(self, args: Extend, ctx: Context) -> Result:
        """Get more time before its lease runs out."""

        def extend(db: Connection) -> Result:
            _require_attempt(task := _received(db, args, ctx), args.attempt)
            seconds = args.seconds or ctx.profile.tasks.lease_seconds or 900
            until = task.lease_expires_at and times.after(seconds)
            store.change(db, task, lease_expires_at=until)
            return {"status": "extended", "id": task.id, "lease_expires_at": times.iso(until)}

        return await self._write(args, ctx, extend)

    @action("write")
    async def fail(self, args: Fail, ctx: Context) -> Result:
        """Give it up; retry puts it back."""

        def fail(db: Connection) -> Result:
            _require_attempt(task := _received(db, args, ctx, "pending", "failed"), args.attempt)
            requeued = False
            if args.retry and task.status != "failed":
                requeued = store.requeue(db, task, args.reason, self._tell)
            else:
                store.change(db, task, status="failed", result=args.reason)
            return {"status": "requeued" if requeued else "failed", "id": task.id}

        return await self._write(args, ctx, fail)

    @action("write")
    async def cancel(self, args: OfTask, ctx: Context) -> Result:
        """End a scheduled or pending one."""

        def cancel(db: Connection) -> Result:
            if not store.cancel(db, task := _existing(db, args, ctx)):
                raise ToolError("CONFLICT", f"Task {task.id} is {task.status}: it is too late.")
            return {"status": "cancelled", "id": task.id}

        return await self._write(args, ctx, cancel)

    @action("read")
    async def list_(self, args: List, ctx: Context) -> Result:
        """See the status and result of tasks that you sent or got."""
        if args.task_id is None:
            rows = await self._db.read(store.involving, _access(ctx), args.status, args.limit + 1)
        else:
            task = await self._db.read(_visible, args.task_id, ctx)
            rows = [task] if task and args.status in (None, task.status) else []
        shown = page([_listed(row) for row in rows[: args.limit]])
        cut = {"truncated": "Older ones are left out: narrow by status, or raise limit."}
        return {"status": "ok", "count": len(shown), "tasks": shown} | (
            cut if len(shown) < len(rows) else {}
        )

    async def _write(
        self, args: Write, ctx: Context, change: Callable[[Connection], Any], batched: bool = False
    ) -> Result:
        """Commit the change, or try it for a dry run. Empty if it found nothing to do."""
        if not args.dry_run:
            return await ctx.commit(change, batched) or {}
        result = await self._db.dry_run(change)
        return {**result, "dry_run": True} if result else {}


def _access(ctx: Context) -> store.TaskAccess:
    return store.TaskAccess.of(ctx.profile, ctx.user)


def _view(task: AnyRow) -> Result:
    return {k: v for k, v in store.view(task).items() if v is not None or k not in _ONLY_IF_SET}


def _listed(task: AnyRow) -> Result:
    """A task for `list`. Its text is cut before its result, which can be read nowhere else."""
    room = max(PAGE_CHARS - len(dumps(task.result)) - 1000, 1000)
    return {**_view(task), **fit({"task": task.task}, room, "Its receiver gets it whole.")}


def _visible(db: Connection, task_id: str, ctx: Context, to_change: bool = False) -> AnyRow | None:
    task = store.get(db, task_id, to_change=to_change)
    return task if task and _access(ctx).sees(task) else None


def _existing(db: Connection, args: OfTask, ctx: Context) -> AnyRow:
    task = _visible(db, args.task_id, ctx, to_change=True)
    if task is None or args.profile != task.profile:  # a sender may repeat the receiver's name
        ctx.profile.require_self(args.profile)
    if task is None:
        raise ToolError("NOT_FOUND", f"You have no task '{args.task_id[:80]}'. 'list' shows yours.")
    return task


def _received(db: Connection, args: OfTask, ctx: Context, *or_in: store.Status) -> AnyRow:
    """A task that the caller has taken, or that it got and is in one of these statuses."""
    task = _existing(db, args, ctx)
    if task.profile != ctx.profile.id:
        raise ToolError("PERMISSION_DENIED", f"Only its receiver, '{task.profile}', can do this.")
    status = task.status if task.status in store.STATUSES else "pending"  # an import keeps any
    if status not in ("leased", "done", *or_in):
        raise ToolError("CONFLICT", f"Task {task.id} is {task.status}, and not in your hands now.")
    return task


def _require_attempt(task: AnyRow, attempt: int | None) -> None:
    """Refuse a worker whose lease has run out: the task is queued again, or another has it."""
    if attempt is not None and (attempt != task.attempt or task.status == "pending"):
        raise ToolError("CONFLICT", f"Attempt {attempt} of task {task.id} is over. Leave the task.")
