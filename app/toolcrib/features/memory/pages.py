"""Memories in the console: find, edit, delete, restore and erase."""

from contextlib import suppress
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Query, Response

from toolcrib.console.request import Pages, TheOperatorsRequest
from toolcrib.core.errors import RequestError
from toolcrib.features.memory import queries, routes
from toolcrib.features.memory.tool import MemoryTool

pages = Pages()
router = pages.router

Ids = Annotated[tuple[str, ...], Query(max_length=200)]


@router.get("/memories")
async def memory_list(console: TheOperatorsRequest) -> Response:
    service, only = console.service, console.filter(routes.MemoryFilter, 30)
    if only.query:
        only.query = only.query.strip()
        with suppress(RequestError):  # it is no memory's id
            return await memory(console, only.query)
        # A search by meaning always finds something, so it is the second choice.
        probe = only.model_copy(update={"exact": True, "cursor": None, "limit": 1})
        only.exact = bool((await routes.list_memories(service, probe)).items)
    return await console.show(
        "memories",
        page=await routes.list_memories(service, only),
        is_exact=only.exact,
        scopes=await service.db.read(queries.scope_names),
        folders=await service.part(MemoryTool).folders.progress(),
    )


@router.get("/memory")
async def memory(console: TheOperatorsRequest, id: str) -> Response:
    return await console.show("memory", memory=await routes.get_memory(console.service, id))


@router.post("/memories/edit")
async def edit_memory(console: TheOperatorsRequest) -> Response:
    given = {name: console.field(name) for name in ("text", "category", "version")}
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
    service, id = console.service, console.field("id")
    text = (await routes.get_memory(service, id))["text"]
    erased = await routes.erase_memory(service, id, console.operator)
    alike = await routes.list_memories(service, routes.MemoryFilter(query=text[:8000], exact=True))
    stays = [("memory", each["id"]) for each in alike.items if text in each["text"]]
    for call in erased.get("remaining", []) + erased.get("elsewhere", []):
        stays.append(("call", call["call_id"]))
    warning = erased.get("warning", "")
    to = f"/memories/left?{urlencode(stays)}" if stays else "/memories"
    return console.done(f"Erased this memory. {warning}", not (warning or stays), to)


@router.get("/memories/left")
async def what_stays(console: TheOperatorsRequest, call: Ids = (), memory: Ids = ()) -> Response:
    found = [await console.service.pipeline.find(call_id) for call_id in call]
    calls = [each.view(listed=True) for each in found if each]
    return await console.show("what_stays", calls=calls, memories=memory)


@router.post("/memories/left")
async def erase_calls(console: TheOperatorsRequest) -> Response:
    which = routes.Calls(call_ids=[console.field("id")])
    if (await routes.erase_calls(console.service, which, console.operator))["remaining"]:
        return console.done("It is still running.", good=False)
    return console.done("The call's text is erased.")
