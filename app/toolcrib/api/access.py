"""From a request to the service, its caller and its profile."""

import inspect
import re
from collections.abc import Awaitable, Callable
from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer
from starlette.types import Scope

from toolcrib.auth.keyring import Identity
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError
from toolcrib.core.profile import Profile
from toolcrib.service import Service

Authenticate = Callable[[Request], Caller | Awaitable[Caller | None] | None]

# Only for the API document, so that Swagger UI asks for a key.
BEARER = Security(HTTPBearer(auto_error=False, scheme_name="key"))
NAME_CHARS = 200


def header(scope: Scope, name: bytes) -> str | None:
    """The first header of this lower-case name."""
    for key, value in scope["headers"]:
        if key == name:
            return str(value, "latin-1")
    return None


async def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def identity_of(request: Request) -> Identity:
    """Whom the host application vouches for, or else the holder of the request's key."""
    state = request.app.state
    found = state.authenticate and state.authenticate(request)
    if caller := await found if inspect.isawaitable(found) else found:
        return Identity("profile", caller.profile, caller.key or "host", caller.user, caller.claims)
    identity: Identity = await state.service.keyring.identify(
        header(request.scope, b"authorization")
    )
    return identity


async def caller_of(request: Request, profile_id: str) -> Caller:
    identity = await identity_of(request)
    if not identity.reaches(profile_id):
        message = f"This {identity.kind} key, '{identity.name}', does not reach that profile."
        raise RequestError(403, "FORBIDDEN", message)
    user = _named(request.scope, "Toolcrib-User")
    if identity.user is not None and user not in (None, identity.user):
        raise RequestError(403, "FORBIDDEN", "This key is one user's, and can name no other.")
    return Caller(
        profile_id,
        identity.user or user,
        conversation=_named(request.scope, "Toolcrib-Conversation"),
        key=identity.id,
        claims=identity.claims,
        bound=identity.user is not None,
    )


def checked_name(text: str, where: str) -> str | None:
    """A user's or a conversation's id. A placeholder that a client left unfilled is none."""
    if len(text) > NAME_CHARS:
        raise RequestError(400, "BAD_REQUEST", f"{where} may have {NAME_CHARS} characters.")
    return None if re.fullmatch(r"\s*(\{\{.*\}\}\s*)?", text) else text


def _named(scope: Scope, name: str) -> str | None:
    if not (value := header(scope, name.lower().encode())):
        return None
    try:
        return checked_name(unquote_to_bytes(value.encode("latin-1")).decode(), name)
    except UnicodeError:
        raise RequestError(400, "BAD_REQUEST", f"{name} must be percent-encoded UTF-8.") from None


async def operator_of(request: Request) -> Identity:
    identity = await identity_of(request)
    if identity.kind != "operator":
        raise RequestError(403, "FORBIDDEN", "This route needs an operator key.")
    return identity


TheService = Annotated[Service, Depends(service_of)]
TheIdentity = Annotated[Identity, Depends(identity_of)]
TheCaller = Annotated[Caller, Depends(caller_of)]
TheOperator = Annotated[Identity, Depends(operator_of)]


async def profile_of(service: TheService, caller: TheCaller) -> Profile:
    return service.profiles.get(caller.profile)


TheProfile = Annotated[Profile, Depends(profile_of)]
