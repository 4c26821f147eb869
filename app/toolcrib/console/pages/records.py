"""Tasks, memories and the call log."""

from fastapi import Response

from toolcrib.api.operator import calls
from toolcrib.console.visit import TheVisit, page_router
from toolcrib.features.memory import routes as memories
from toolcrib.features.memory.history import scopes
from toolcrib.features.tasks import routes as tasks
from toolcrib.features.tasks.operator_actions import queues as queues_of
from toolcrib.features.tasks.store import STATUSES

router = page_router()


@router.get("/tasks")
async def task_list(visit: TheVisit) -> Response:
    page = await tasks.list_tasks(visit.service, visit.filter(tasks.TaskFilter, 30))
    queues = await visit.service.db.read(queues_of)
    return await visit.show("tasks", page=page, queues=queues, statuses=STATUSES)


@router.post("/tasks")
async def add_task(visit: TheVisit) -> Response:
    task = await tasks.add_task(visit.service, tasks.NewTask.model_validate(visit.form))
    return visit.done(f"Queued for {task['profile']}.", to="/tasks")


@router.post("/tasks/retry")
async def retry_task(visit: TheVisit) -> Response:
    task = await tasks.retry_task(visit.service, visit.field("id"))
    return visit.done(f"Queued again for {task['profile']}.")


@router.get("/memories")
async def memory_list(visit: TheVisit) -> Response:
    page = await memories.list_memories(visit.service, visit.filter(memories.MemoryFilter, 30))
    return await visit.show("memories", page=page, scopes=await visit.service.db.read(scopes))


@router.get("/memory")
async def memory(visit: TheVisit, id: str) -> Response:
    return await visit.show("memory", memory=await memories.get_memory(visit.service, id))


@router.post("/memories/restore")
async def restore_memory(visit: TheVisit) -> Response:
    to = memories.Restore.model_validate({"version": visit.field("version") or None})
    await memories.restore_memory(visit.service, visit.field("id"), to)
    return visit.done("Restored.")


@router.post("/memories/erase")
async def erase_memory(visit: TheVisit) -> Response:
    warning = (await memories.erase_memory(visit.service, visit.field("id"))).get("warning", "")
    return visit.done(f"Erased for good. {warning}", not warning, to="/memories")


@router.get("/calls")
async def call_list(visit: TheVisit) -> Response:
    page = await calls.list_calls(visit.service, visit.filter(calls.LogFilter, 50))
    return await visit.show("calls", page=page, tools=sorted(visit.service.registry.tools))


@router.get("/calls/{call_id}")
async def call(visit: TheVisit, call_id: str) -> Response:
    return await visit.show("call", call=await calls.get_logged_call(visit.service, call_id))
