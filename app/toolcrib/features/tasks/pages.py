"""The task queues and schedules, in the console."""

from fastapi import Response
from markupsafe import Markup

from toolcrib.console.request import ConsoleRequest, Pages, TheOperatorsRequest
from toolcrib.features.tasks import operator_actions, routes
from toolcrib.features.tasks.store import STATUSES

pages = Pages()
router = pages.router


@router.get("/tasks")
async def task_list(console: TheOperatorsRequest) -> Response:
    return await console.show(
        "tasks",
        page=await routes.list_tasks(console.service, console.filter(routes.TaskFilter, 30)),
        queues=await console.service.db.read(operator_actions.queues),
        most=operator_actions.MOST_COUNTED,
        # A task that was taken with no lease is stored as `done`, though nobody has said so.
        names={name: "taken" if name == "done" else name for name in STATUSES},
    )


@router.post("/tasks")
async def add_task(console: TheOperatorsRequest) -> Response:
    new = routes.NewTask.model_validate(console.filled())
    task = await routes.add_task(console.service, new, console.operator)
    did = "Scheduled" if task["status"] == "scheduled" else "Queued"
    return console.done(f"{did} for {task['profile']}.")


@router.post("/tasks/retry")
async def retry_task(console: TheOperatorsRequest) -> Response:
    task = await routes.retry_task(console.service, console.field("id"), console.operator)
    return console.done(f"Queued again for {task['profile']}.")


@router.post("/tasks/cancel")
async def cancel_task(console: TheOperatorsRequest) -> Response:
    await routes.cancel_task(console.service, console.field("id"), console.operator)
    return console.done("The task is cancelled.")


@pages.panel("tiles")
async def tiles(console: ConsoleRequest) -> Markup:
    queues = (await console.service.db.read(operator_actions.queues)).values()
    failed, queued = (sum(each.get(name, 0) for each in queues) for name in ("failed", "pending"))
    return console.part("task_tiles", failed=failed, queued=queued)
