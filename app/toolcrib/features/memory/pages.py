"""Memories in the console: find, edit, delete, restore and erase."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import Query, Response

from toolcrib.console.visit import Pages, TheConsoleRequest
from toolcrib.features.memory import history, routes
from toolcrib.features.memory.tool import MemoryTool

pages = Pages()
router = pages.router


@router.get("/memories")
async def memory_list(visit: TheConsoleRequest) -> Response:
    service = visit.service
    return await visit.show(
        "memories",
        page=await routes.list_memories(service, visit.filter(routes.MemoryFilter, 30)),
        scopes=await service.db.read(history.scopes),
        folders=await service.part(MemoryTool).folders.progress(),
    )


@router.get("/memory")
async def memory(visit: TheConsoleRequest, id: str) -> Response:
    return await visit.show("memory", memory=await routes.get_memory(visit.service, id))


@router.post("/memories/edit")
async def edit_memory(visit: TheConsoleRequest) -> Response:
    given = {"text": visit.field("text"), "category": visit.field("category")}
    tags = [tag.strip() for tag in visit.field("tags").splitlines() if tag.strip()]
    edit = routes.Edit.model_validate({**given, "tags": tags})
    await routes.edit_memory(visit.service, visit.field("id"), edit, visit.operator)
    return visit.done("Saved as a new version.")


@router.post("/memories/delete")
async def delete_memory(visit: TheConsoleRequest) -> Response:
    await routes.delete_memory(visit.service, visit.field("id"), visit.operator)
    return visit.done("Deleted. It can be restored.")


@router.post("/memories/restore")
async def restore_memory(visit: TheConsoleRequest) -> Response:
    to = routes.Restore.model_validate({"version": visit.field("version") or None})
    restored = await routes.restore_memory(visit.service, visit.field("id"), to, visit.operator)
    other = " The other note on its topic is deleted." if restored.get("displaced") else ""
    return visit.done(f"Restored.{other}")


@router.post("/memories/erase")
async def erase_memory(visit: TheConsoleRequest) -> Response:
    erased = await routes.erase_memory(visit.service, visit.field("id"), visit.operator)
    if remaining := erased.get("remaining"):
        ids = urlencode([("call", call["call_id"]) for call in remaining])
        return visit.done(
            "Erased, but some calls may still hold it.", False, f"/memories/left?{ids}"
        )
    warning = erased.get("warning", "")
    return visit.done(f"Erased for good. {warning}", not warning, to="/memories")


@router.get("/memories/left")
async def calls_left(
    visit: TheConsoleRequest, call: Annotated[list[str], Query(max_length=100)]
) -> Response:
    found = [await visit.service.pipeline.find(call_id) for call_id in call]
    return await visit.show("calls_left", calls=[each.view(listed=True) for each in found if each])


@router.post("/memories/left")
async def erase_calls(visit: TheConsoleRequest) -> Response:
    async def erase(call_id: str) -> str | None:
        done = await routes.erase_calls(
            visit.service, routes.Calls(call_ids=[call_id]), visit.operator
        )
        return "It is still running." if done["remaining"] else None

    return await visit.for_chosen(erase, "Erased")
