"""The operator's routes and console pages for memories: find, edit, delete, restore and erase."""

from contextlib import suppress
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response, params
from pydantic import Field

from toolcrib.api.access import TheOperator, TheService
from toolcrib.api.operator.requests import Body, JsonRoute, Paging
from toolcrib.api.replies import JsonPage
from toolcrib.auth import audit
from toolcrib.console.request import Pages, TheOperatorsRequest
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.db import paging
from toolcrib.db.paging import Item
from toolcrib.features.memory import edits, queries
from toolcrib.features.memory.arguments import Category, Label, Tags, Text
from toolcrib.features.memory.erasure import blank_calls, erase
from toolcrib.features.memory.store import Author
from toolcrib.features.memory.tool import MemoryTool, expiry

router = APIRouter(prefix="/memories", route_class=JsonRoute)

MOST_MATCHES = 1000
MOST_SCOPES = 200
"""A search of more scopes is not ranked, since all their indexes would have to be loaded."""


class MemoryFilter(Paging):
    query: str | None = Field(None, max_length=8000, description="The best matches come first.")
    exact: bool = Field(False, description="Only those with all its words, or with it as a piece.")
    scope: str | None = None
    user: str | None = Field(None, description="Only this user's own memories.")
    group: str | None = Field(None, description="Only those in this group's scopes.")
    deleted: bool = Field(False, description="List the deleted and the expired ones instead.")


class Restore(Body):
    version: int | None = Field(None, description="By default the newest, which undoes a delete.")


class Calls(Body):
    call_ids: list[Annotated[str, Field(pattern="^[0-9a-f]{1,40}$")]] = Field(max_length=100)


class Edit(Body):
    version: int | None = Field(None, description="The one that you saw. A later one is a 409.")
    text: Text | None = None
    category: Category | None = None
    tags: Tags | None = None
    source: Label | None = None
    expires_at: str | None = Field(
        None, description="ISO 8601, in UTC unless it says. Null: never."
    )


@router.get("", response_class=JsonPage)
async def list_memories(service: TheService, only: Annotated[MemoryFilter, Query()]) -> paging.Page:
    """With `profile`, those in the scopes that it reaches."""
    profile = service.profiles.get(only.profile, suggest=True) if only.profile else None
    within, read = queries.Within(only.scope, only.user, profile, only.group), service.db.read
    # Deleted memories are in no index, so there a query is a piece of the text.
    if only.deleted:
        return await read(queries.ended, within, only.query or "", only.cursor, only.limit)
    keys = await read(queries.scope_keys, within, MOST_SCOPES + 1) if only.query else []
    if not only.query or only.exact or len(keys) > MOST_SCOPES:
        return await read(queries.current, within, only.query or "", only.cursor, only.limit)
    wanted = min(paging.offset_of(only.cursor) + only.limit + 1, MOST_MATCHES)
    searcher = await service.part(MemoryTool).searcher()
    found = await searcher.search(only.query, queries.Filter(keys), wanted)
    items = [queries.operator_view(row) | {"score": round(n, 3)} for row, n in found.items]
    return paging.slice_of(items, only.cursor, only.limit)


@router.get("/{memory_id:path}")
async def get_memory(service: TheService, memory_id: str) -> Item:
    """With its `versions`, newest first, and who wrote each."""
    return await service.db.read(queries.with_history, memory_id)


@router.patch("/{memory_id:path}")
async def edit_memory(
    service: TheService, memory_id: str, edit: Edit, operator: TheOperator
) -> Item:
    """Saves a new version. What is not named stays."""
    changes = edit.model_dump(exclude={"version"}, exclude_none=True)
    try:
        service.part(MemoryTool).refuse_secrets(changes)
        if "expires_at" in edit.model_fields_set:
            changes["expires_at"] = expiry(edit.expires_at, "UTC")
    except ToolError as error:
        raise RequestError(422, "INVALID_ARGUMENTS", str(error)) from None
    if not changes:
        message = "Name at least one of: text, category, tags, source, expires_at."
        raise RequestError(422, "INVALID_ARGUMENTS", message)
    save = audit.recorded(edits.edit, operator, "memory.edited", memory_id)
    return await service.db.write(save, memory_id, edit.version, changes, Author(operator.name))


@router.post("/{memory_id:path}/delete")
async def delete_memory(service: TheService, memory_id: str, operator: TheOperator) -> Item:
    """As an agent would: nobody finds it any more, and it can be restored."""
    delete = audit.recorded(edits.delete, operator, "memory.deleted", memory_id)
    return await service.db.write(delete, memory_id, Author(operator.name))


@router.post("/{memory_id:path}/restore")
async def restore_memory(
    service: TheService,
    memory_id: str,
    to: Annotated[Restore | None, params.Body(default_factory=Restore)],
    operator: TheOperator,
) -> Item:
    """A live memory on the same topic is deleted, and named in `displaced`."""
    version = to.version if to else None
    restore = audit.recorded(edits.restore, operator, "memory.restored", memory_id)
    return await service.db.write(restore, memory_id, version, Author(operator.name))


@router.delete("/{memory_id:path}")
async def erase_memory(service: TheService, memory_id: str, operator: TheOperator) -> Item:
    """For good: every version, its vector, and its copies in the log.

    Calls that were left as they are, such as held ones, are named in `remaining`.
    """
    erased = await erase(service.db, memory_id, Author(operator.name))
    await service.db.write(audit.record, operator, "memory.erased", memory_id)
    return erased


@router.post("/erase_calls")
async def erase_calls(service: TheService, which: Calls, operator: TheOperator) -> Item:
    """Takes all text out of calls that an erasure left. A held one is rejected first."""
    for call_id in which.call_ids:
        with suppress(RequestError):  # it is not held
            await service.pipeline.reject(call_id, operator, "Its text was erased.")
    erased = await service.db.write(blank_calls, which.call_ids)
    for call_id in erased:
        await service.db.write(audit.record, operator, "call.erased", call_id)
    await service.db.empty_wal()
    return {"erased": erased, "remaining": [id for id in which.call_ids if id not in erased]}


# The console.

pages = Pages()

Ids = Annotated[tuple[str, ...], Query(max_length=200)]


@pages.router.get("/memories")
async def memories_page(console: TheOperatorsRequest) -> Response:
    service, only = console.service, console.filter(MemoryFilter, 30)
    if only.query:
        only.query = only.query.strip()
        with suppress(RequestError):  # it is no memory's id
            return await memory_page(console, only.query)
        # A search by meaning always finds something, so it is the second choice.
        probe = only.model_copy(update={"exact": True, "cursor": None, "limit": 1})
        only.exact = bool((await list_memories(service, probe)).items)
    return await console.show(
        "memories",
        page=await list_memories(service, only),
        is_exact=only.exact,
        scopes=await service.db.read(queries.scope_names),
        folders=await service.part(MemoryTool).folders.progress(),
    )


@pages.router.get("/memory")
async def memory_page(console: TheOperatorsRequest, id: str) -> Response:
    return await console.show("memory", memory=await get_memory(console.service, id))


@pages.router.post("/memories/edit")
async def edit_memory_form(console: TheOperatorsRequest) -> Response:
    given = {name: console.field(name) for name in ("text", "category", "version")}
    tags = [tag.strip() for tag in console.field("tags").splitlines() if tag.strip()]
    edit = Edit.model_validate({**given, "tags": tags})
    await edit_memory(console.service, console.field("id"), edit, console.operator)
    return console.done("Saved as a new version.")


@pages.router.post("/memories/delete")
async def delete_memory_form(console: TheOperatorsRequest) -> Response:
    await delete_memory(console.service, console.field("id"), console.operator)
    return console.done("Deleted. It can be restored.")


@pages.router.post("/memories/restore")
async def restore_memory_form(console: TheOperatorsRequest) -> Response:
    to = Restore.model_validate({"version": console.field("version") or None})
    restored = await restore_memory(console.service, console.field("id"), to, console.operator)
    other = " The other note on its topic is deleted." if restored.get("displaced") else ""
    return console.done(f"Restored.{other}")


@pages.router.post("/memories/erase")
async def erase_memory_form(console: TheOperatorsRequest) -> Response:
    service, id = console.service, console.field("id")
    text = (await get_memory(service, id))["text"]
    erased = await erase_memory(service, id, console.operator)
    alike = await list_memories(service, MemoryFilter(query=text[:8000], exact=True))
    stays = [("memory", each["id"]) for each in alike.items if text in each["text"]]
    for call in erased.get("remaining", []) + erased.get("elsewhere", []):
        stays.append(("call", call["call_id"]))
    warning = erased.get("warning", "")
    to = f"/memories/left?{urlencode(stays)}" if stays else "/memories"
    return console.done(f"Erased this memory. {warning}", not (warning or stays), to)


@pages.router.get("/memories/left")
async def what_stays(console: TheOperatorsRequest, call: Ids = (), memory: Ids = ()) -> Response:
    found = [await console.service.pipeline.find(call_id) for call_id in call]
    calls = [each.view(listed=True) for each in found if each]
    return await console.show("what_stays", calls=calls, memories=memory)


@pages.router.post("/memories/left")
async def erase_calls_form(console: TheOperatorsRequest) -> Response:
    which = Calls(call_ids=[console.field("id")])
    if (await erase_calls(console.service, which, console.operator))["remaining"]:
        return console.done("It is still running.", good=False)
    return console.done("The call's text is erased.")
