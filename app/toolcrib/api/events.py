"""The events feed: what an always-on agent waits for."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request

from toolcrib.api.access import BEARER, TheCaller, TheProfile, TheService, unfilled
from toolcrib.api.calls import MAX_WAIT_SECONDS, hung_up
from toolcrib.api.replies import FAILURES
from toolcrib.core.caller import Owner
from toolcrib.db.paging import Page

router = APIRouter(prefix="/profiles/{profile_id}", tags=["Agents"], responses=FAILURES)


@router.get("/events", dependencies=[BEARER])
async def list_events(
    request: Request,
    service: TheService,
    caller: TheCaller,
    profile: TheProfile,
    cursor: Annotated[str | None, Query(description="The `next` of the last reply.")] = None,
    wait: Annotated[
        float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for an event.")
    ] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Page:
    """Tasks, held calls and inbox messages, oldest first. With no user, every user's."""
    if caller.user is None and "toolcrib-user" in request.headers:
        raise unfilled("Toolcrib-User")
    gone = partial(hung_up, request.receive)
    waiting = partial(service.pipeline.deadlines.wait, gone=gone, seconds=wait) if wait else None
    return await service.feed.page(Owner(profile.id, caller.user), cursor, limit, waiting)
