"""The application tells what its user said. No tool leads here, so no model can."""

from fastapi import APIRouter
from pydantic import Field

from toolcrib.api.access import BEARER, TheCaller, TheProfile, TheService
from toolcrib.api.operator.requests import Body, JsonRoute
from toolcrib.api.replies import FAILURES
from toolcrib.core.caller import Owner
from toolcrib.core.errors import RequestError

router = APIRouter(
    prefix="/profiles/{profile_id}", tags=["Agents"], responses=FAILURES, route_class=JsonRoute
)


class Said(Body):
    text: str = Field(max_length=1_000_000)


@router.post("/said", dependencies=[BEARER])
async def said(
    service: TheService, caller: TheCaller, profile: TheProfile, body: Said
) -> dict[str, bool]:
    """The addresses, links and other values in this text are `vouched` in its conversation."""
    Owner.of_data(profile, caller)  # refuses a per_user profile's request with no user
    if caller.conversation is None:
        message = "Name the conversation in the Toolcrib-Conversation header."
        raise RequestError(400, "BAD_REQUEST", message)
    await service.pipeline.conversations.said(profile, caller, body.text)
    return {"ok": True}
