"""The call log, and the calls that wait for approval."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from toolcrib.api.access import TheOperator, TheService
from toolcrib.core.errors import RequestError
from toolcrib.stores import calls

router = APIRouter()


class Paging(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = None
    profile: str | None = None


class LogFilter(Paging):
    tool: str | None = None
    ok: bool | None = None


class Rejection(BaseModel):
    reason: str | None = Field(None, max_length=8000)


def _page(found: list[calls.Entry], limit: int) -> dict[str, Any]:
    cursor = found[limit - 1].id if len(found) > limit else None
    return {"items": [entry.view() for entry in found[:limit]], "next": cursor}


@router.get("/calls")
async def list_calls(service: TheService, only: Annotated[LogFilter, Query()]) -> dict[str, Any]:
    await service.pipeline.log.caught_up()
    query: dict[str, Any] = only.model_dump() | {"limit": only.limit + 1}
    return _page(await service.db.read(calls.newest, **query), only.limit)


@router.get("/calls/{call_id}")
async def get_logged_call(service: TheService, call_id: str) -> dict[str, Any]:
    if entry := await service.pipeline.find(call_id):
        return entry.view()
    raise RequestError(404, "NOT_FOUND", f"The log has no call '{call_id[:80]}'.")


@router.get("/approvals")
async def list_approvals(service: TheService, only: Annotated[Paging, Query()]) -> dict[str, Any]:
    query: dict[str, Any] = only.model_dump() | {"limit": only.limit + 1}
    return _page(await service.db.read(calls.newest, held=True, **query), only.limit)


@router.post("/approvals/{call_id}/approve")
async def approve(service: TheService, operator: TheOperator, call_id: str) -> dict[str, Any]:
    """Runs the call, once. The reply is its record: `running`, if it takes over 20 seconds."""
    return (await service.pipeline.approve(call_id, operator.name)).view()


@router.post("/approvals/{call_id}/reject")
async def reject(
    service: TheService, operator: TheOperator, call_id: str, body: Rejection | None = None
) -> dict[str, Any]:
    reason = body.reason if body else None
    return (await service.pipeline.reject(call_id, operator.name, reason)).view()
