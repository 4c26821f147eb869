"""From a request to the service, its caller and its profile."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, TypeVar, cast
from urllib.parse import unquote_to_bytes

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer
from starlette.types import Scope

from toolcrib.api.oauth import resources
from toolcrib.auth.identity import Identity, Unauthorized
from toolcrib.core.caller import NAME_CHARS, Caller, is_unfilled
from toolcrib.core.errors import RequestError
from toolcrib.core.profile import Profile
from toolcrib.service import Service

Authenticate = Callable[[Request], Caller | Awaitable[Caller | None] | None]
Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

SENDER = "toolcrib.sender"
"""The scope's key for who sent the request, once known. Buffered bytes are limited for each."""
_IDENTITY = "toolcrib.identity"
_FOR_AUDITORS: set[Callable[..., Any]] = set()

# Only for the API document, so that Swagger UI asks for a key.
BEARER = Security(HTTPBearer(auto_error=False, scheme_name="key"))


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
    state, scope = request.app.state, request.scope
    if known := scope.get(_IDENTITY):  # a host's token may be good for one check only
        return cast(Identity, known)
    found = (authenticate := state.authenticate) and authenticate(request)
    if caller := found and (await found if inspect.isawaitable(found) else found):
        identity = _vouched_for(caller)
    else:
        identity = await _key_holder(request)
    scope[_IDENTITY], scope[SENDER] = identity, (identity.id, identity.user)
    return identity


async def _key_holder(request: Request) -> Identity:
    state = request.app.state
    try:
        identity: Identity = await state.service.keyring.identify(
            header(request.scope, b"authorization")
        )
        if identity.kind == "oauth" and resources.mcp_profile(request) != identity.name:
            raise Unauthorized(f"This token is only for /profiles/{identity.name}/mcp.")
    except Unauthorized as error:
        error.headers = resources.challenge(request, state.service.settings, error.status)
        raise
    return identity


def _vouched_for(caller: Caller) -> Identity:
    # An empty user must not turn into the application, which may name any user.
    if caller.user is not None and checked_name(caller.user, "The Caller's user") is None:
        raise Unauthorized("authenticate() returned a Caller whose user is empty.")
    return Identity(
        "profile" if caller.user is None else "user",
        caller.profile,
        caller.key or "host",
        caller.user,
        profiles=(caller.profile,),
        claims=caller.claims,
        token=caller.token,
        conversation=caller.conversation,
        group=checked_name(caller.group or "", "The Caller's group"),
    )


async def caller_of(request: Request, profile_id: str) -> Caller:
    identity = await identity_of(request)
    if not identity.reaches(profile_id):
        message = f"This {identity.kind} key, '{identity.name}', does not reach that profile."
        raise RequestError(403, "FORBIDDEN", message)
    user = _named(request.scope, "Toolcrib-User")
    is_blank = user is None and header(request.scope, b"toolcrib-user") is not None
    if bound := identity.kind in ("user", "oauth"):
        if user not in (None, identity.user):
            raise _not_its_own("user")
        user = identity.user
    group = _named(request.scope, "Toolcrib-Group")
    if (bound or identity.group) and group not in (None, identity.group):
        raise _not_its_own("group")
    request.scope[SENDER] = profile_id, user
    return Caller(
        profile_id,
        user,
        group=identity.group or group,
        conversation=identity.conversation or _named(request.scope, "Toolcrib-Conversation"),
        key=identity.id,
        claims=identity.claims or {},
        token=identity.token,
        bound=bound,
        user_is_unfilled=is_blank,
    )


def with_meta(caller: Caller, meta: Mapping[str, Any] | None) -> Caller:
    """The caller, with the user, group and conversation that an MCP request's `_meta` names.

    Raises RequestError if one differs from the header's, or from that of a user's key.
    """
    for field in ("user", "group", "conversation"):
        where = f'_meta["toolcrib/{field}"]'
        if (value := (meta or {}).get(f"toolcrib/{field}")) is None:
            continue
        if not isinstance(value, str):
            raise RequestError(400, "BAD_REQUEST", f"{where} must be a string.")
        if field == "user" and caller.user is None:
            caller = replace(caller, user_is_unfilled=is_unfilled(value))
        if checked_name(value, where) in (None, known := getattr(caller, field)):
            continue
        if field != "conversation" and caller.bound:
            raise _not_its_own(field)
        if known is not None:
            message = f"{where} differs from the header Toolcrib-{field.title()}. Send only one."
            raise RequestError(400, "BAD_REQUEST", message)
        named: dict[str, Any] = {field: value}
        caller = replace(caller, **named)
    return caller


def _not_its_own(field: str) -> RequestError:
    return RequestError(403, "FORBIDDEN", f"This key or token can name no {field} but its own.")


def checked_name(text: str, where: str) -> str | None:
    """The id of a user, group or conversation. A placeholder that was left unfilled is none."""
    if len(text) > NAME_CHARS:
        raise RequestError(400, "BAD_REQUEST", f"{where} may have {NAME_CHARS} characters.")
    return None if is_unfilled(text) else text


def unfilled(where: str) -> RequestError:
    """The refusal of a blank user or group, where naming nobody would mean everybody."""
    message = f"{where} is blank, or a placeholder. Give an id, or leave it out."
    return RequestError(422, "INVALID_ARGUMENTS", message)


def _named(scope: Scope, name: str) -> str | None:
    lower = name.lower().encode()
    values = {value for key, value in scope["headers"] if key == lower}
    if not values:
        return None
    # A proxy that adds the header to the client's own must not lose to the client's.
    if len(values) > 1:
        raise RequestError(400, "BAD_REQUEST", f"{name} came twice, with different values.")
    try:
        return checked_name(unquote_to_bytes(values.pop()).decode(), name)
    except UnicodeError:
        raise RequestError(400, "BAD_REQUEST", f"{name} must be percent-encoded UTF-8.") from None


async def operator_of(request: Request) -> Identity:
    identity = await identity_of(request)
    if identity.kind != "operator":
        raise RequestError(403, "FORBIDDEN", "This route needs an operator key.")
    return identity


async def approver_of(request: Request) -> Identity:
    """An operator or an approver. The route must keep to the profiles that it `oversees`."""
    identity = await identity_of(request)
    if identity.kind not in ("operator", "approver"):
        raise RequestError(403, "FORBIDDEN", "This route needs an operator or approver key.")
    return identity


def for_auditors(endpoint: Endpoint) -> Endpoint:
    """Mark an operator's route that an auditor may read too."""
    _FOR_AUDITORS.add(endpoint)
    return endpoint


async def guard_operator_route(request: Request) -> None:
    """Admit operators. Approvers pass only where the endpoint has a `TheApprover` parameter."""
    endpoint = request.scope["endpoint"]
    if not (endpoint in _FOR_AUDITORS and (await identity_of(request)).kind == "auditor"):
        await (approver_of if _takes_approver(endpoint) else operator_of)(request)


@cache
def _takes_approver(endpoint: Callable[..., Any]) -> bool:
    return any(each is TheApprover for each in inspect.get_annotations(endpoint).values())


TheService = Annotated[Service, Depends(service_of)]
TheIdentity = Annotated[Identity, Depends(identity_of)]
TheCaller = Annotated[Caller, Depends(caller_of)]
TheOperator = Annotated[Identity, Depends(operator_of)]
TheApprover = Annotated[Identity, Depends(approver_of)]


async def profile_of(service: TheService, caller: TheCaller) -> Profile:
    return service.profiles.get(caller.profile)


TheProfile = Annotated[Profile, Depends(profile_of)]
