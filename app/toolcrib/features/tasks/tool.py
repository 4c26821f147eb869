import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from toolcrib.core import times
from toolcrib.core.background import every
from toolcrib.core.errors import ToolError, did_you_mean
from toolcrib.core.jsontext import dumps
from toolcrib.core.limits import PAGE_CHARS, fit, head, page
from toolcrib.core.profile import YEAR_SECONDS
from toolcrib.core.profiles import Profiles
from toolcrib.db import Connection, Database, Watcher
from toolcrib.db.rows import AnyRow
from toolcrib.features.tasks import store as tasks
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.schema import Unlisted
from toolcrib.toolkit.tool import Args, NotBlank, Tool, action

Result = dict[str, Any]
Caller = Annotated[str | None, Unlisted]


def _fits(text: str) -> str:
    if head(text, tasks.MAX_CHARS) != text:
        raise ValueError(f"This may have {tasks.MAX_CHARS} characters, counting JSON's escapes")
    return text


Text = Annotated[str, NotBlank, AfterValidator(_fits)]


class Write(Args):
    dry_run: bool = False


class Add(Write):
    task: Text
    profile: str | None = None
    """The receiver. Default: you."""


class Next(Write):
    wait_seconds: float = Field(0, ge=0, le=30)
    profile: Caller = None


class OfTask(Write):
    task_id: str


class Ack(OfTask):
    result: Text | None = None


class Extend(OfTask):
    seconds: float | None = Field(None, ge=0.001, le=YEAR_SECONDS)


class Fail(OfTask):
    reason: Text
    retry: bool = False


class List(Args):
    status: Literal["pending", "leased", "done", "acknowledged", "failed"] | None = None
    task_id: str | None = None
    limit: int = Field(20, ge=1, le=1000)
    profile: Caller = None


class TaskInboxTool(Tool):
    """A queue of tasks between agents."""

    name = "task_inbox"
    example = {"action": "list"}

    def __init__(self, db: Database, profiles: Profiles, tell_operator: tasks.TellOperator) -> None:
        self._tell = tell_operator
        self._db = db
        self._profiles = profiles
        self._pending = Watcher(db, tasks.with_pending)

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with every(0.5, lambda: self._db.write(tasks.requeue_overdue, self._tell)):
            yield

    @action("write")
    async def add(self, args: Add, ctx: Context) -> Result:
        """Give a task to an agent, or to your later self."""
        sender, receiver = ctx.profile.id, args.profile or ctx.profile.id
        known = self._profiles.entries()
        if receiver not in known and receiver.lower() in ("you", "me", "self"):
            receiver = sender  # as small models write it
        if receiver not in known:
            hint = did_you_mean(receiver, known) or f" There are: {', '.join(known)}."
            raise ToolError("NOT_FOUND", f"No profile is called '{receiver[:80]}'.{hint}")
        return await self._write(
            args,
            ctx,
            lambda db: {"status": "added", "id": tasks.add(db, receiver, sender, args.task)},
        )

    @action("write")
    async def next(self, args: Next, ctx: Context) -> Result:
        """Take your oldest task."""
        ctx.profile.require_self(args.profile)
        me, until = ctx.profile.id, time.monotonic() + args.wait_seconds

        def claim(db: Connection) -> Result | None:
            if task := tasks.claim(db, me, ctx.profile.tasks, self._tell):
                shown = ("id", "task", "from", "created_at", "attempt", "lease_expires_at")
                view = tasks.view(task)
                return {"status": "found", "task": {key: view[key] for key in shown}}
            return None

        while not (found := await self._write(args, ctx, claim)):
            left = until - time.monotonic()
            if left <= 0 or not await ctx.wait(self._pending.until(me), left):
                return {"status": "empty", "dry_run": True} if args.dry_run else {"status": "empty"}
        return found

    @action("write")
    async def ack(self, args: Ack, ctx: Context) -> Result:
        """Say that you finished it."""

        def ack(db: Connection) -> Result:
            task = _received(db, args, ctx)
            if task.status != "acknowledged":
                now = times.now()
                ends = {"done_at": task.done_at or now, "acked_at": now, "result": args.result}
                tasks.change(db, task, status="acknowledged", **ends)
            return {"status": "acknowledged", "id": task.id}

        return await self._write(args, ctx, ack)

    @action("write")
    async def extend(self, args: Extend, ctx: Context) -> Result:
        """Get more time before its lease runs out."""

        def extend(db: Connection) -> Result:
            task = _received(db, args, ctx)
            if task.status not in ("leased", "done"):
                raise _too_late(task)
            until = None
            if task.status == "leased":
                until = times.after(args.seconds or ctx.profile.tasks.lease_seconds or 900)
                tasks.change(db, task, lease_expires_at=until)
            return {"status": "extended", "id": task.id, "lease_expires_at": times.iso(until)}

        return await self._write(args, ctx, extend)

    @action("write")
    async def fail(self, args: Fail, ctx: Context) -> Result:
        """Give it up; retry puts it back."""

        def fail(db: Connection) -> Result:
            task = _received(db, args, ctx)
            if task.status == "acknowledged":
                raise _too_late(task)
            requeued = False
            if args.retry and task.status != "failed":
                requeued = tasks.requeue(db, task, args.reason, self._tell)
            else:
                tasks.change(db, task, status="failed", result=args.reason)
            return {"status": "requeued" if requeued else "failed", "id": task.id}

        return await self._write(args, ctx, fail)

    @action("read")
    async def list_(self, args: List, ctx: Context) -> Result:
        """See the status and result of tasks that you sent or got."""
        ctx.profile.require_self(args.profile)
        if args.task_id is None:
            rows = await self._db.read(tasks.involving, ctx.profile.id, args.status, args.limit + 1)
        else:
            task = await self._db.read(_visible, args.task_id, ctx)
            rows = [task] if task and args.status in (None, task.status) else []
        shown = page([_listed(row) for row in rows[: args.limit]])
        cut = {"truncated": "Older ones are left out: narrow by status, or raise limit."}
        return {"status": "ok", "count": len(shown), "tasks": shown} | (
            cut if len(shown) < len(rows) else {}
        )

    async def _write(
        self, args: Write, ctx: Context, change: Callable[[Connection], Any]
    ) -> Result:
        """Empty if `change` found nothing to do."""
        if not args.dry_run:
            return await ctx.commit(change) or {}
        result = await self._db.dry_run(change)
        return {**result, "dry_run": True} if result else {}


def _listed(task: AnyRow) -> Result:
    """Where both do not fit, the result stays whole: nowhere else can it be read."""
    room = max(PAGE_CHARS - len(dumps(task.result)) - 1000, 1000)
    return {**tasks.view(task), **fit({"task": task.task}, room, "Its receiver gets it whole.")}


def _visible(db: Connection, task_id: str, ctx: Context) -> AnyRow | None:
    task = tasks.get(db, task_id)
    return task if task and ctx.profile.id in (task.profile, task.sender) else None


def _received(db: Connection, args: OfTask, ctx: Context) -> AnyRow:
    task = _visible(db, args.task_id, ctx)
    if task is None:
        raise ToolError("NOT_FOUND", f"You have no task '{args.task_id[:80]}'. 'list' shows yours.")
    if task.profile != ctx.profile.id:
        raise ToolError("PERMISSION_DENIED", f"Only its receiver, '{task.profile}', can do this.")
    return task


def _too_late(task: AnyRow) -> ToolError:
    return ToolError("CONFLICT", f"Task {task.id} is {task.status}, and not in your hands now.")
