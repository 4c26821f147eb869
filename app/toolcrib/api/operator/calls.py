"""The call log, and the calls that wait for approval."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from toolcrib.api.access import TheOperator, TheService
from toolcrib.api.operator.requests import Body, JsonRoute, Paging
from toolcrib.calls import store as calls
from toolcrib.core.errors import RequestError
from toolcrib.db.paging import Page, page_of
from toolcrib.service import Service

router = APIRouter(route_class=JsonRoute)


class LogFilter(Paging):
    tool: str | None = None
    ok: bool | None = None


class Rejection(Body):
    reason: str | None = Field(None, max_length=8000)


async def _page(service: Service, only: Paging, held: bool) -> Page:
    query: dict[str, Any] = only.model_dump() | {"limit": only.limit + 1}
    found = await service.db.read(calls.newest, held=held, **query)
    return page_of(found, only.limit, calls.Entry.view, lambda entry: entry.id)


@router.get("/calls")
async def list_calls(service: TheService, only: Annotated[LogFilter, Query()]) -> Page:
    await service.pipeline.log.caught_up()
    return await _page(service, only, held=False)


@router.get("/calls/{call_id}")
async def get_logged_call(service: TheService, call_id: str) -> dict[str, Any]:
    if entry := await service.pipeline.find(call_id):
        return entry.view()
    raise RequestError(404, "NOT_FOUND", f"The log has no call '{call_id[:80]}'.")


@router.get("/approvals")
async def list_approvals(service: TheService, only: Annotated[Paging, Query()]) -> Page:
    return await _page(service, only, held=True)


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
