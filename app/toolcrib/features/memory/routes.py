"""Memories: browse, history, undo, and erase for good."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from toolcrib.api.access import TheService
from toolcrib.api.operator.requests import Body, JsonRoute, Paging
from toolcrib.db import paging as browse
from toolcrib.features.memory import history as memory_history
from toolcrib.features.memory import store as memories
from toolcrib.features.memory.erasure import erase
from toolcrib.features.memory.tool import MemoryTool

router = APIRouter(prefix="/memories", route_class=JsonRoute)

MOST_MATCHES = 1000


class MemoryFilter(Paging):
    query: str | None = Field(None, max_length=8000, description="The best matches come first.")
    scope: str | None = None
    deleted: bool = Field(False, description="List the deleted ones instead.")


class Restore(Body):
    version: int | None = Field(None, description="By default the newest, which undoes a delete.")


@router.get("")
async def list_memories(service: TheService, only: Annotated[MemoryFilter, Query()]) -> browse.Page:
    """With `profile`, those in the scopes that it reaches."""
    scopes = [only.scope] if only.scope else await service.db.read(memory_history.scopes)
    if only.profile:
        reach = service.profiles.get(only.profile).memory.scopes
        scopes = [scope for scope in scopes if scope in reach]
    # Deleted memories are in no index, so there a query is a piece of the text.
    if only.deleted or only.query is None:
        return await service.db.read(
            memory_history.memory_list, only.cursor, only.limit, scopes, only.deleted, only.query
        )
    wanted = min(browse.offset_of(only.cursor) + only.limit + 1, MOST_MATCHES)
    found = await service.part(MemoryTool).search_index.search(
        only.query, memories.Filter(scopes), wanted
    )
    page = browse.slice_of(found.items, only.cursor, only.limit)
    scores = {hit["id"]: hit["score"] for hit in page.items}
    rows = await service.db.read(memories.by_id, scores, scopes)
    items = [{**memory_history.view(rows[id]), "score": scores[id]} for id in scores if id in rows]
    return browse.Page(items, page.next)


@router.get("/{memory_id:path}")
async def get_memory(service: TheService, memory_id: str) -> dict[str, Any]:
    """With its `versions`, newest first."""
    return await service.db.read(memory_history.with_history, memory_id)


@router.post("/{memory_id:path}/restore")
async def restore_memory(
    service: TheService, memory_id: str, to: Restore | None = None
) -> dict[str, Any]:
    return await service.db.write(memory_history.restore, memory_id, to.version if to else None)


@router.delete("/{memory_id:path}")
async def erase_memory(service: TheService, memory_id: str) -> dict[str, Any]:
    """For good: every version, its vector, its words in the index, and its copies in the log."""
    return await erase(service.db, memory_id)
