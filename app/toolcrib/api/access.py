"""From a request to the service, its caller and its profile."""

from typing import Annotated

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer
from starlette.types import Scope

from toolcrib.auth.keyring import Identity
from toolcrib.core.errors import RequestError
from toolcrib.core.profile import Profile
from toolcrib.service import Service

# Only for the API document, so that Swagger UI asks for a key.
BEARER = Security(HTTPBearer(auto_error=False, scheme_name="key"))
_BY_NAME = "toolcrib.headers"


def header(scope: Scope, name: bytes) -> str | None:
    """Starlette's `Headers.get` raises and catches for each one that is absent, and most are."""
    if _BY_NAME not in scope:
        scope[_BY_NAME] = dict(reversed(scope["headers"]))  # the first of each counts
    value = scope[_BY_NAME].get(name)
    return None if value is None else str(value, "latin-1")


async def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def identity_of(request: Request) -> Identity:
    service = await service_of(request)
    return await service.keyring.identify(header(request.scope, b"authorization"))


async def profile_of(request: Request, profile_id: str) -> Profile:
    return await profile_in(await service_of(request), request.scope, profile_id)


async def profile_in(service: Service, scope: Scope, profile_id: str) -> Profile:
    identity = await service.keyring.identify(header(scope, b"authorization"))
    if not identity.reaches(profile_id):
        message = f"This {identity.kind} key, '{identity.name}', does not reach that profile."
        raise RequestError(403, "FORBIDDEN", message)
    return service.profiles.get(profile_id)


async def operator_of(request: Request) -> Identity:
    identity = await identity_of(request)
    if identity.kind != "operator":
        raise RequestError(403, "FORBIDDEN", "This route needs an operator key.")
    return identity


TheService = Annotated[Service, Depends(service_of)]
TheCaller = Annotated[Identity, Depends(identity_of)]
TheProfile = Annotated[Profile, Depends(profile_of)]
TheOperator = Annotated[Identity, Depends(operator_of)]
