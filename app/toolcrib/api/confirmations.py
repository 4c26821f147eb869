"""A user's own decision on a call that a rule holds `by: user`."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from toolcrib.api.access import BEARER, TheCaller, TheIdentity, TheProfile, TheService
from toolcrib.api.calls import state_of
from toolcrib.api.decisions import as_user, decide, held_call
from toolcrib.api.operator.calls import Rejection
from toolcrib.api.operator.requests import Body, JsonRoute, check_query
from toolcrib.api.replies import FAILURES, CallState
from toolcrib.auth.identity import Identity
from toolcrib.core.errors import RequestError

router = APIRouter(
    prefix="/profiles/{profile_id}/calls/{call_id}",
    tags=["Agents"],
    responses=FAILURES,
    route_class=JsonRoute,
    dependencies=[BEARER, Depends(check_query)],
)


async def _user(
    service: TheService, sender: TheIdentity, caller: TheCaller, call_id: str
) -> Identity:
    if (user := as_user(service, sender, caller)) is None:
        message = "This takes the user's own key, or the profile's with Toolcrib-User."
        raise RequestError(403, "FORBIDDEN", message)
    held = await held_call(service, user, call_id)
    if held.caller.confirms_by_mcp:
        message = "This call came over MCP with the user's key, so only that client can ask them."
        raise RequestError(403, "FORBIDDEN", message)
    return user


TheUser = Annotated[Identity, Depends(_user)]


@router.post("/approve", response_model=CallState)
async def approve_as_user(
    service: TheService,
    user: TheUser,
    caller: TheCaller,
    profile: TheProfile,
    call_id: str,
    body: Body | None = None,
    shown: str | None = None,
) -> Response:
    """Runs the call, unless it awaits an approver too. Answers as `GET calls/{call_id}` does."""
    call = await decide(service, user, call_id, True, shown=shown)
    return await state_of(service, profile, caller, call)


@router.post("/reject", response_model=CallState)
async def reject_as_user(
    service: TheService,
    user: TheUser,
    caller: TheCaller,
    profile: TheProfile,
    call_id: str,
    body: Rejection | None = None,
) -> Response:
    call = await decide(service, user, call_id, False, reason=body.reason if body else None)
    return await state_of(service, profile, caller, call)
