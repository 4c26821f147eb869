"""The task queues and schedules, in the console."""

from fastapi import Response
from markupsafe import Markup

from toolcrib.console.visit import ConsoleRequest, Pages, TheConsoleRequest
from toolcrib.features.tasks import operator_actions, routes
from toolcrib.features.tasks.store import STATUSES

pages = Pages()
router = pages.router


@router.get("/tasks")
async def task_list(visit: TheConsoleRequest) -> Response:
    return await visit.show(
        "tasks",
        page=await routes.list_tasks(visit.service, visit.filter(routes.TaskFilter, 30)),
        queues=await visit.service.db.read(operator_actions.queues),
        most=operator_actions.MOST_COUNTED,
        # A task that was taken with no lease is stored as `done`, though nobody has said so.
        names={name: "taken" if name == "done" else name for name in STATUSES},
    )


@router.post("/tasks")
async def add_task(visit: TheConsoleRequest) -> Response:
    task = await routes.add_task(visit.service, routes.NewTask.model_validate(visit.filled()))
    did = "Scheduled" if task["status"] == "scheduled" else "Queued"
    return visit.done(f"{did} for {task['profile']}.")


@router.post("/tasks/retry")
async def retry_task(visit: TheConsoleRequest) -> Response:
    task = await routes.retry_task(visit.service, visit.field("id"))
    return visit.done(f"Queued again for {task['profile']}.")


@router.post("/tasks/cancel")
async def cancel_task(visit: TheConsoleRequest) -> Response:
    await routes.cancel_task(visit.service, visit.field("id"))
    return visit.done("The task is cancelled.")


@pages.panel("tiles")
async def tiles(visit: ConsoleRequest) -> Markup:
    queues = (await visit.service.db.read(operator_actions.queues)).values()
    shown = [("failed", "Failed tasks", "bad"), ("pending", "Queued tasks", "")]
    return visit.part(
        "tiles",
        tiles=[
            (
                sum(queue.get(status, 0) for queue in queues),
                name,
                "/tasks",
                {"status": status},
                tone,
            )
            for status, name, tone in shown
        ],
    )
