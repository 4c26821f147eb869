"""The operator's routes for tasks, and their page in the console."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from markupsafe import Markup
from pydantic import Field

from toolcrib.api.access import TheOperator, TheService, checked_name, unfilled
from toolcrib.api.operator.requests import Body, JsonRoute, Paging
from toolcrib.api.replies import JsonPage
from toolcrib.auth import audit, users
from toolcrib.console.request import ConsoleRequest, Pages, TheOperatorsRequest
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.db import Connection
from toolcrib.db.paging import Item, Page
from toolcrib.db.rows import AnyRow
from toolcrib.features.tasks import store
from toolcrib.features.tasks.timing import Timing
from toolcrib.features.tasks.tool import TaskInboxTool
from toolcrib.toolkit.tool import NotBlank

router = APIRouter(prefix="/tasks", route_class=JsonRoute)


class TaskFilter(Paging):
    status: str | None = Field(None, description=f"One of: {', '.join(store.STATUSES)}.")
    user: str | None = None
    group: str | None = None


class NewTask(Timing, Body):
    profile: str
    task: Annotated[str, Field(max_length=store.MAX_CHARS), NotBlank]
    user: str | None = Field(None, description="Whose task it is. A `per_user` profile needs one.")


@router.get("", response_class=JsonPage)
async def list_tasks(service: TheService, only: Annotated[TaskFilter, Query()]) -> Page:
    return await service.db.read(store.listed, **only.model_dump())


@router.post("")
async def add_task(service: TheService, new: NewTask, operator: TheOperator) -> Item:
    """Times and cron are read in the receiver's `timezone`, unless the body names one."""
    profile = service.profiles.get(new.profile, suggest=True)
    user = checked_name(new.user or "", "user")
    if profile.per_user and user is None:
        message = f"user: Name one, as '{profile.id}' keeps each user's data apart (per_user)."
        raise RequestError(400, "BAD_REQUEST", message)
    if user is None and new.user is not None:
        raise unfilled("user")
    task = store.Draft(profile.id, store.OPERATOR, new.task, user)
    schedule = new.schedule(profile.timezone)

    def add(db: Connection) -> str:
        users.note(db, [user] if user else [])
        task_id = service.part(TaskInboxTool).store_task(db, task, schedule)
        audit.record(db, operator, "task.added", task_id, profile=profile.id, user=user)
        return task_id

    try:
        task_id = await service.db.write(add)
    except ToolError as full:
        raise RequestError(409, full.code, str(full)) from None
    return store.view(await service.db.read(_stored, task_id)) | new.warning()


@router.post("/{task_id:path}/retry")
async def retry_task(service: TheService, task_id: str, operator: TheOperator) -> Item:
    """Queues a `failed` or `done` task again, with all of its attempts."""

    def retry(db: Connection) -> Item:
        if (task := _stored(db, task_id, to_change=True)).status not in ("failed", "done"):
            message = f"This task is {task.status}. Only one that is failed or done can be retried."
            raise RequestError(409, "CONFLICT", message)
        store.change(db, task, status="pending", attempt=0, result=None, done_at=None)
        return store.view(_stored(db, task_id))

    return await service.db.write(audit.recorded(retry, operator, "task.retried", task_id))


@router.post("/{task_id:path}/cancel")
async def cancel_task(service: TheService, task_id: str, operator: TheOperator) -> Item:
    """Ends a `scheduled`, `pending` or `failed` task as `cancelled`."""
    recorded = audit.recorded(cancel, operator, "task.cancelled", task_id)
    return await service.db.write(recorded, task_id)


def cancel(db: Connection, task_id: str) -> Item:
    if (task := _stored(db, task_id, to_change=True)).status == "failed":
        store.change(db, task, status="cancelled")
    elif not store.cancel(db, task):
        message = f"This task is {task.status}. Only one that waits or has failed can be cancelled."
        raise RequestError(409, "CONFLICT", message)
    return store.view(_stored(db, task_id))


def _stored(db: Connection, task_id: str, to_change: bool = False) -> AnyRow:
    if (row := store.get(db, task_id, to_change=to_change)) is None:
        raise RequestError(404, "NOT_FOUND", f"There is no task '{task_id[:80]}'.")
    return row


# The console.

pages = Pages()


@pages.router.get("/tasks")
async def tasks_page(console: TheOperatorsRequest) -> Response:
    return await console.show(
        "tasks",
        page=await list_tasks(console.service, console.filter(TaskFilter, 30)),
        queues=await console.service.db.read(store.queues),
        most=store.MOST_COUNTED,
        # A task that was taken with no lease is stored as `done`, though nobody has said so.
        names={name: "taken" if name == "done" else name for name in store.STATUSES},
    )


@pages.router.post("/tasks")
async def add_task_form(console: TheOperatorsRequest) -> Response:
    new = NewTask.model_validate(console.filled())
    task = await add_task(console.service, new, console.operator)
    did = "Scheduled" if task["status"] == "scheduled" else "Queued"
    return console.done(f"{did} for {task['profile']}.")


@pages.router.post("/tasks/retry")
async def retry_task_form(console: TheOperatorsRequest) -> Response:
    task = await retry_task(console.service, console.field("id"), console.operator)
    return console.done(f"Queued again for {task['profile']}.")


@pages.router.post("/tasks/cancel")
async def cancel_task_form(console: TheOperatorsRequest) -> Response:
    await cancel_task(console.service, console.field("id"), console.operator)
    return console.done("The task is cancelled.")


@pages.panel("tiles")
async def tiles(console: ConsoleRequest) -> Markup:
    queues = (await console.service.db.read(store.queues)).values()
    failed, queued = (sum(each.get(name, 0) for each in queues) for name in ("failed", "pending"))
    return console.part("task_tiles", failed=failed, queued=queued)
