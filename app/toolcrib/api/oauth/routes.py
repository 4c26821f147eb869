"""The OAuth server's routes. They need no key, and answer 404 until `public_url` is set."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, Request

from toolcrib.api.access import TheService
from toolcrib.api.oauth import resources
from toolcrib.auth.settings import LOOPBACK, public_url
from toolcrib.core.background import import_late
from toolcrib.core.errors import RequestError

# Anyone can send a body here, so a large one is refused early.
router = APIRouter(include_in_schema=False, max_body_size=16_384)

CLIENT_AUTH = ["client_secret_post", "client_secret_basic", "none"]


async def _issuer(service: TheService) -> str:
    if not (url := public_url(service.settings)):
        raise RequestError(404, "NOT_FOUND", "OAuth is off. Set public_url in the settings.")
    if url.startswith("http:") and urlsplit(url).hostname not in LOOPBACK:
        raise RequestError(404, "NOT_FOUND", "OAuth needs a public_url that starts with https://.")
    return url


TheIssuer = Annotated[str, Depends(_issuer)]


@router.get(resources.WELL_KNOWN + "{path:path}")
async def resource_metadata(request: Request, service: TheService, path: str) -> dict[str, Any]:
    """At the host's root, the path starts with any sub-path that the service is under."""
    root = urlsplit(resources.base_url(request, service.settings)).path
    profile = resources.profile_at(path) or resources.profile_at(path.removeprefix(root))
    if profile and (metadata := resources.metadata(request, service.settings, profile)):
        return metadata
    message = "Only a profile's MCP route has metadata, once public_url or auth.issuers is set."
    raise RequestError(404, "NOT_FOUND", message)


@router.get("/.well-known/oauth-authorization-server{path:path}")
async def server_metadata(issuer: TheIssuer) -> dict[str, Any]:
    return {
        "issuer": issuer,
        "authorization_endpoint": f"{issuer}/oauth/authorize",
        "token_endpoint": f"{issuer}/oauth/token",
        "registration_endpoint": f"{issuer}/oauth/register",
        "revocation_endpoint": f"{issuer}/oauth/revoke",
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": CLIENT_AUTH,
        "revocation_endpoint_auth_methods_supported": CLIENT_AUTH,
        "client_id_metadata_document_supported": True,
        "authorization_response_iss_parameter_supported": True,
    }


@router.get("/.well-known/openid-configuration")
async def openid_metadata(issuer: TheIssuer) -> dict[str, Any]:
    """The one place under a sub-path where clients look. They want OpenID's required fields."""
    return await server_metadata(issuer) | {
        "jwks_uri": f"{issuer}/oauth/jwks",
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": [],
    }


@router.get("/oauth/jwks", dependencies=[Depends(_issuer)])
async def signing_keys() -> dict[str, Any]:
    """None: tokens are random, and there are no ID tokens."""
    return {"keys": []}


@router.api_route("/oauth/authorize", methods=["GET", "POST"])
@router.post("/oauth/token")
@router.post("/oauth/register")
@router.post("/oauth/revoke")
async def oauth(request: Request, service: TheService, issuer: TheIssuer) -> Any:
    server = await import_late("toolcrib.api.oauth.server")
    return await server.answer(request, service, issuer)


@router.api_route("/logins/{mount}", methods=["GET", "POST"], dependencies=[Depends(_issuer)])
@router.get("/logins/{mount}/callback", dependencies=[Depends(_issuer)])
async def log_in_to_mount(request: Request, service: TheService, mount: str) -> Any:
    logins = await import_late("toolcrib.api.oauth.logins")
    return await logins.answer(request, service, mount)
