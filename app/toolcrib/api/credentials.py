"""A user's secrets and logins, as their application sets them. No route gives a value back."""

import unicodedata
from typing import Annotated

from fastapi import APIRouter, Depends
from pydantic import Field, field_validator

from toolcrib.api.access import BEARER, TheCaller, TheIdentity, TheProfile, TheService
from toolcrib.api.operator.requests import Body, JsonRoute
from toolcrib.api.replies import FAILURES
from toolcrib.auth import audit, vault
from toolcrib.auth.vault import Place
from toolcrib.core.errors import RequestError
from toolcrib.db.paging import Page
from toolcrib.sources.mcp.sdk import import_with_sdk
from toolcrib.sources.mounts import Mounts

router = APIRouter(
    prefix="/profiles/{profile_id}",
    tags=["Agents"],
    responses=FAILURES,
    dependencies=[BEARER],
    route_class=JsonRoute,
)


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
    logins = await import_with_sdk("toolcrib.sources.login")
    await logins.finish(service.vault, mount, settings, caller, body.url, logins.APPLICATION)
    await service.db.write(audit.record, by, "connection.made", mount, user=caller.user)
    return {"status": "connected", "name": mount}
