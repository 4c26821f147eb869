"""Memories in the console: find, edit, delete, restore and erase."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import Query, Response

from toolcrib.console.request import Pages, TheOperatorsRequest
from toolcrib.features.memory import history, routes
from toolcrib.features.memory.tool import MemoryTool

pages = Pages()
router = pages.router


@router.get("/memories")
async def memory_list(console: TheOperatorsRequest) -> Response:
    service = console.service
    return await console.show(
        "memories",
        page=await routes.list_memories(service, console.filter(routes.MemoryFilter, 30)),
        scopes=await service.db.read(history.scopes),
        folders=await service.part(MemoryTool).folders.progress(),
    )


@router.get("/memory")
async def memory(console: TheOperatorsRequest, id: str) -> Response:
    return await console.show("memory", memory=await routes.get_memory(console.service, id))


@router.post("/memories/edit")
async def edit_memory(console: TheOperatorsRequest) -> Response:
    given = {"text": console.field("text"), "category": console.field("category")}
    tags = [tag.strip() for tag in console.field("tags").splitlines() if tag.strip()]
    edit = routes.Edit.model_validate({**given, "tags": tags})
    await routes.edit_memory(console.service, console.field("id"), edit, console.operator)
    return console.done("Saved as a new version.")


@router.post("/memories/delete")
async def delete_memory(console: TheOperatorsRequest) -> Response:
    await routes.delete_memory(console.service, console.field("id"), console.operator)
    return console.done("Deleted. It can be restored.")


@router.post("/memories/restore")
async def restore_memory(console: TheOperatorsRequest) -> Response:
    to = routes.Restore.model_validate({"version": console.field("version") or None})
    restored = await routes.restore_memory(
        console.service, console.field("id"), to, console.operator
    )
    other = " The other note on its topic is deleted." if restored.get("displaced") else ""
    return console.done(f"Restored.{other}")


@router.post("/memories/erase")
async def erase_memory(console: TheOperatorsRequest) -> Response:
    erased = await routes.erase_memory(console.service, console.field("id"), console.operator)
    if remaining := erased.get("remaining"):
        ids = urlencode([("call", call["call_id"]) for call in remaining])
        return console.done(
            "Erased, but some calls may still hold it.", False, f"/memories/left?{ids}"
        )
    warning = erased.get("warning", "")
    return console.done(f"Erased for good. {warning}", not warning, to="/memories")


@router.get("/memories/left")
async def calls_left(
    console: TheOperatorsRequest, call: Annotated[list[str], Query(max_length=100)]
) -> Response:
    found = [await console.service.pipeline.find(call_id) for call_id in call]
    return await console.show(
        "calls_left", calls=[each.view(listed=True) for each in found if each]
    )


@router.post("/memories/left")
async def erase_calls(console: TheOperatorsRequest) -> Response:
    which = routes.Calls(call_ids=[console.field("id")])
    if (await routes.erase_calls(console.service, which, console.operator))["remaining"]:
        return console.done("It is still running.", good=False)
    return console.done("The call's text is erased.")
