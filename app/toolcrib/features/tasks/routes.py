"""The operator's routes for tasks."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from toolcrib.api.access import TheOperator, TheService, checked_name, unfilled
from toolcrib.api.operator.requests import Body, JsonRoute, Paging
from toolcrib.api.replies import JsonPage
from toolcrib.auth import audit, users
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.db import Connection
from toolcrib.db.paging import Page
from toolcrib.features.tasks import operator_actions, store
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
    return await service.db.read(operator_actions.task_list, **only.model_dump())


@router.post("")
async def add_task(service: TheService, new: NewTask, operator: TheOperator) -> dict[str, Any]:
    """Times and cron are read in the receiver's `timezone`, unless the body names one."""
    profile = service.profiles.get(new.profile, suggest=True)
    user = checked_name(new.user or "", "user")
    if profile.per_user and user is None:
        message = f"user: Name one, as '{profile.id}' keeps each user's data apart (per_user)."
        raise RequestError(400, "BAD_REQUEST", message)
    if user is None and new.user is not None:
        raise unfilled("user")
    task = store.Draft(profile.id, store.OPERATOR, new.task, user)
    add = service.part(TaskInboxTool).adding(task, new.schedule(profile.timezone))

    def add_and_list_user(db: Connection) -> str:
        users.note(db, [user] if user else [])
        audit.record(db, operator, "task.added", task_id := add(db), profile=profile.id, user=user)
        return task_id

    try:
        task_id = await service.db.write(add_and_list_user)
    except ToolError as full:
        raise RequestError(409, full.code, str(full)) from None
    return await service.db.read(operator_actions.task, task_id) | new.warning()


@router.post("/{task_id:path}/retry")
async def retry_task(service: TheService, task_id: str, operator: TheOperator) -> dict[str, Any]:
    """Queues a `failed` or `done` task again, with all of its attempts."""
    retry = audit.recorded(operator_actions.retry, operator, "task.retried", task_id)
    return await service.db.write(retry, task_id)


@router.post("/{task_id:path}/cancel")
async def cancel_task(service: TheService, task_id: str, operator: TheOperator) -> dict[str, Any]:
    """Ends a `scheduled`, `pending` or `failed` task as `cancelled`."""
    cancel = audit.recorded(operator_actions.cancel, operator, "task.cancelled", task_id)
    return await service.db.write(cancel, task_id)
