"""An application's routes for its users: events, what they said, confirmations and secrets.

No tool leads to any of them, and none gives a secret back.
"""

import unicodedata
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, Field, field_validator, model_validator

from toolcrib.api.access import BEARER, TheCaller, TheIdentity, TheProfile, TheService, unfilled
from toolcrib.api.calls import MAX_WAIT_SECONDS, hung_up, state_of
from toolcrib.api.decisions import approve_or_reject, as_user, held_call
from toolcrib.api.operator.calls import Rejection
from toolcrib.api.operator.requests import Body, JsonRoute, check_query
from toolcrib.api.replies import FAILURES, CallState
from toolcrib.auth import audit, vault
from toolcrib.auth.identity import Identity
from toolcrib.auth.vault import Place
from toolcrib.core.background import import_late
from toolcrib.core.caller import Owner
from toolcrib.core.errors import RequestError
from toolcrib.db.paging import Page
from toolcrib.sources.mounts import Mounts

router = APIRouter(
    prefix="/profiles/{profile_id}",
    tags=["Agents"],
    responses=FAILURES,
    dependencies=[BEARER],
    route_class=JsonRoute,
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


@router.get("/events")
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


@router.post("/said")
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


async def _decider(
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


TheDecider = Annotated[Identity, Depends(_decider)]
_DECISION: dict[str, Any] = {"response_model": CallState, "dependencies": [Depends(check_query)]}


@router.post("/calls/{call_id}/approve", **_DECISION)
async def approve_as_user(
    service: TheService,
    user: TheDecider,
    caller: TheCaller,
    profile: TheProfile,
    call_id: str,
    body: Body | None = None,
    shown: str | None = None,
) -> Response:
    """Runs the call, unless it awaits an approver too. Answers as `GET calls/{call_id}` does."""
    call = await approve_or_reject(service, user, call_id, True, shown=shown)
    return await state_of(service, profile, caller, call)


@router.post("/calls/{call_id}/reject", **_DECISION)
async def reject_as_user(
    service: TheService,
    user: TheDecider,
    caller: TheCaller,
    profile: TheProfile,
    call_id: str,
    body: Rejection | None = None,
) -> Response:
    call = await approve_or_reject(
        service, user, call_id, False, reason=body.reason if body else None
    )
    return await state_of(service, profile, caller, call)


class Secret(Body):
    value: str = Field(min_length=1, max_length=16_384)

    @field_validator("value")
    @classmethod
    def _is_plain(cls, value: str) -> str:
        if any(unicodedata.category(each) in ("Cc", "Cs") for each in value):
            raise ValueError("It has a control character, such as a line break. Take that out")
        return value


class Callback(Body):
    url: str = Field(max_length=16_384, description="The address that the browser came back to.")


async def _user_of(caller: TheCaller) -> str:
    if caller.user is None:
        raise RequestError(400, "BAD_REQUEST", "Name the user in the Toolcrib-User header.")
    return caller.user


async def _names_of(service: TheService, profile: TheProfile) -> set[str]:
    used = service.part(Mounts).used_by(profile).values()
    return {name for settings in used for name in settings.secret_names}


TheUser = Annotated[str, Depends(_user_of)]
TheNames = Annotated[set[str], Depends(_names_of)]


async def _place_of(name: str, user: TheUser, names: TheNames) -> Place:
    if name not in names:
        used = ", ".join(sorted(names)) or "none"
        message = f"No mount of this profile uses a secret of that name. They use: {used}."
        raise RequestError(403, "FORBIDDEN", message)
    return Place.of_secret(user, name)


ThePlace = Annotated[Place, Depends(_place_of)]


@router.get("/secrets")
async def list_secrets(service: TheService, user: TheUser, names: TheNames) -> Page:
    """Which of the secrets that this profile's mounts use the user has stored."""
    stored = await service.db.read(vault.names_of, user)
    return Page([{"name": name} for name in stored if name in names], None)


@router.put("/secrets/{name}")
async def set_secret(
    service: TheService, by: TheIdentity, place: ThePlace, body: Secret
) -> dict[str, str]:
    """The user's value for `{secret.NAME}`, in every profile."""
    await service.vault.put(place, body.value)
    await service.db.write(audit.record, by, "secret.set", place.name, user=place.user)
    return {"status": "stored", "name": place.name}


@router.delete("/secrets/{name}")
async def delete_secret(service: TheService, by: TheIdentity, place: ThePlace) -> dict[str, str]:
    if not await service.vault.put(place, None):
        raise RequestError(404, "NOT_FOUND", "This user has no secret of that name.")
    await service.db.write(audit.record, by, "secret.deleted", place.name, user=place.user)
    return {"status": "deleted", "name": place.name}


@router.post("/logins/{mount}", dependencies=[Depends(_user_of)])
async def finish_login(
    service: TheService,
    by: TheIdentity,
    caller: TheCaller,
    profile: TheProfile,
    mount: str,
    body: Callback,
) -> dict[str, str]:
    """For the page at a mount's `oauth.redirect_uri`. Name the user who is signed in there."""
    settings = service.part(Mounts).used_by(profile).get(mount)
    if not (settings and settings.oauth.per_user):
        raise RequestError(404, "NOT_FOUND", "This profile has no such mount that users log in to.")
    logins = await import_late("toolcrib.sources.login")
    await logins.finish(service.vault, mount, settings, caller, body.url, logins.APPLICATION)
    await service.db.write(audit.record, by, "connection.made", mount, user=caller.user)
    return {"status": "connected", "name": mount}
