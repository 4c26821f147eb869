"""The task queues."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from toolcrib.api.access import TheService
from toolcrib.api.operator.requests import Body, JsonRoute, Paging
from toolcrib.db import paging as browse
from toolcrib.features.tasks import operator_actions as answers
from toolcrib.features.tasks import store as tasks
from toolcrib.toolkit.tool import NotBlank

router = APIRouter(prefix="/tasks", route_class=JsonRoute)


class TaskFilter(Paging):
    status: str | None = Field(None, description=f"One of: {', '.join(tasks.STATUSES)}.")


class NewTask(Body):
    profile: str
    task: Annotated[str, Field(max_length=tasks.MAX_CHARS), NotBlank]


@router.get("")
async def list_tasks(service: TheService, only: Annotated[TaskFilter, Query()]) -> browse.Page:
    return await service.db.read(answers.task_list, **only.model_dump())


@router.post("")
async def add_task(service: TheService, new: NewTask) -> dict[str, Any]:
    profile = service.profiles.get(new.profile)
    task_id = await service.db.write(tasks.add, profile.id, "operator", new.task)
    return await service.db.read(answers.task, task_id)


@router.post("/{task_id:path}/retry")
async def retry_task(service: TheService, task_id: str) -> dict[str, Any]:
    """Queues a `failed` or `done` task again, with all of its attempts."""
    return await service.db.write(answers.retry, task_id)
