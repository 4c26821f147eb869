"""Between an agent's turns: the feed that wakes it, and what its user said."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field, model_validator

from toolcrib.api.access import BEARER, TheCaller, TheProfile, TheService, unfilled
from toolcrib.api.calls import MAX_WAIT_SECONDS, hung_up
from toolcrib.api.operator.requests import Body, JsonRoute
from toolcrib.api.replies import FAILURES
from toolcrib.core.caller import Owner
from toolcrib.core.errors import RequestError
from toolcrib.db.paging import Page

router = APIRouter(
    prefix="/profiles/{profile_id}", tags=["Agents"], responses=FAILURES, route_class=JsonRoute
)


class EventsQuery(BaseModel):
    cursor: str | None = Field(None, description="The `next` of the last reply.")
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for an event.")
    limit: int = Field(100, ge=1, le=1000)

    @model_validator(mode="before")
    @classmethod
    def _has_no_user(cls, given: dict[str, Any]) -> dict[str, Any]:
        """An ignored `user=ann` would show every user's events."""
        if any("user" in name.lower() for name in given):
            raise ValueError("name the user in the Toolcrib-User header, and not in the query")
        return given


@router.get("/events", dependencies=[BEARER])
async def list_events(
    request: Request,
    service: TheService,
    caller: TheCaller,
    profile: TheProfile,
    query: Annotated[EventsQuery, Query()],
) -> Page:
    """Tasks, held calls and inbox messages, oldest first. With no user, every user's."""
    if caller.user_is_unfilled:
        raise unfilled("Toolcrib-User")
    wait = partial(
        service.pipeline.deadlines.wait, gone=partial(hung_up, request.receive), seconds=query.wait
    )
    owner = Owner(profile.id, caller.user)
    return await service.feed.page(owner, query.cursor, query.limit, wait if query.wait else None)


class Said(Body):
    text: str = Field(max_length=1_000_000)


@router.post("/said", dependencies=[BEARER])
async def said(
    service: TheService, caller: TheCaller, profile: TheProfile, body: Said
) -> dict[str, bool]:
    """The addresses, links and other values in this text are `vouched` in its conversation.

    No tool leads here, so no model can vouch for anything.
    """
    Owner.of_data(profile, caller)  # refuses a per_user profile's request with no user
    if caller.conversation is None:
        message = "Name the conversation in the Toolcrib-Conversation header."
        raise RequestError(400, "BAD_REQUEST", message)
    await service.pipeline.conversations.said(profile, caller, body.text)
    return {"ok": True}
