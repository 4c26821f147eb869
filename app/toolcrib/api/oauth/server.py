"""Our stores behind the MCP SDK's OAuth handlers, and the consent page. Slow to import."""

import asyncio
import json
import math
import re
import secrets
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.security import HTTPBasic
from jinja2 import Template
from mcp.server.auth import provider as sdk
from mcp.server.auth.handlers.authorize import AuthorizationRequest
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import OAuthClientInformationFull as Client
from mcp.shared.auth import OAuthToken
from pydantic import AnyUrl, BaseModel, ValidationError

from toolcrib.api.oauth import resources
from toolcrib.auth import audit, grants, keys
from toolcrib.auth.grants import Grant
from toolcrib.auth.settings import LOOPBACK
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError, ToolError, explain
from toolcrib.core.jsontext import as_text
from toolcrib.net.addresses import AddressGuard
from toolcrib.net.fetch import fetch
from toolcrib.service import Service

DOCUMENT_BYTES = 65_536
DOCUMENT_SECONDS = 5
_PAGE = Template(Path(__file__).with_name("consent.html").read_text("utf-8"), autoescape=True)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Frame-Options": "DENY",
}


async def answer(request: Request, service: Service, issuer: str) -> Any:
    """Answer one of the `/oauth/` routes. All but the consent page are the SDK's handlers."""
    provider: Any = Provider(request, service, issuer)
    match request.scope["path"].rpartition("/")[2]:
        case "register":
            return await RegistrationHandler(provider, ClientRegistrationOptions()).handle(request)
        case "token":
            return await TokenHandler(provider, ClientAuthenticator(provider)).handle(request)
        case "revoke":
            return await RevocationHandler(provider, ClientAuthenticator(provider)).handle(request)
    try:
        return await _authorize(request, service, issuer)
    except ValidationError as error:
        fault = _bad(explain(error))
    except RequestError as error:
        fault = error
    return page(fault.status, problem=str(fault))  # a redirect would be an open one


class Provider:
    """What those handlers need of an `OAuthAuthorizationServerProvider`, for one request."""

    _grant: Grant
    """That of the code or token that was loaded."""

    def __init__(self, request: Request, service: Service, issuer: str) -> None:
        self._request = request
        self._issuer = issuer
        self._db = service.db
        self._keyring = service.keyring

    async def register_client(self, client: Client) -> None:
        """Unsafe redirect URIs are dropped: Cursor sends its own scheme beside a loopback URI."""
        client.redirect_uris = list(filter(_is_safe, client.redirect_uris or []))
        if not client.redirect_uris:
            problem = "A redirect URI must be HTTPS, or on loopback, and have no fragment."
            raise sdk.RegistrationError("invalid_redirect_uri", problem)
        if not (await self._request.json()).get("token_endpoint_auth_method"):
            client.token_endpoint_auth_method = "client_secret_basic"  # RFC 7591, 2
        details = client.model_dump(mode="json", exclude_none=True)
        details["client_secret"] = client.client_secret and keys.hashed(client.client_secret)
        await self._db.write(grants.add_client, client.client_id, details)

    async def get_client(self, client_id: str) -> Client | None:
        """Only a secret's hash is kept, so the SDK gets the one that was sent, if that fits."""
        if _names_document(client_id):  # which was checked at consent, and has no secret
            return Client(client_id=client_id, token_endpoint_auth_method="none")
        if (details := await self._db.read(grants.client, client_id)) is None:
            return None
        sent = [str((await self._request.form()).get("client_secret"))]
        with suppress(HTTPException):
            sent += [basic.password] if (basic := await HTTPBasic()(self._request)) else []
        if stored := details.get("client_secret"):
            right = (each for each in sent if keys.hashed(each) == stored)
            details["client_secret"] = next(right, secrets.token_hex())
        return Client.model_validate(details)

    async def load_authorization_code(self, _: Client, code: str) -> sdk.AuthorizationCode | None:
        if grant := await self._db.read(grants.find, "code", code):  # which has checked its expiry
            self._grant, fields = grant, {**grant.request, "client_id": grant.client_id}
            return sdk.AuthorizationCode(code=code, expires_at=math.inf, **fields)
        return None

    async def load_refresh_token(self, _: Client, token: str) -> sdk.RefreshToken | None:
        if grant := await self._db.read(grants.find, "refresh", token):
            self._grant, scopes = grant, grant.request["scopes"]
            return sdk.RefreshToken(token=token, client_id=grant.client_id, scopes=scopes)
        return None

    async def load_access_token(self, token: str) -> sdk.AccessToken | None:
        if grant := await self._db.read(grants.of_access_token, token):
            self._grant = grant
            return sdk.AccessToken(token=token, client_id=grant.client_id, scopes=[])
        return None

    async def exchange_authorization_code(
        self, _: Client, code: sdk.AuthorizationCode
    ) -> OAuthToken:
        return await self._redeem(code.code)

    async def exchange_refresh_token(
        self, _: Client, token: sdk.RefreshToken, __: Any
    ) -> OAuthToken:
        return await self._redeem(token.token)

    async def revoke_token(self, _: object) -> None:
        await self._db.write(grants.end, self._grant.id)
        await self._keyring.refresh()

    async def _redeem(self, secret: str) -> OAuthToken:
        for resource in filter(None, (await self._request.form()).getlist("resource")):
            if resources.profile_named(str(resource), self._issuer) != self._grant.profile:
                raise sdk.TokenError("invalid_target", "The consent was for another resource.")
        await self._keyring.refresh()
        if await self._keyring.holder(self._grant.key_digest) is None:
            raise sdk.TokenError("invalid_grant", "The key that consented is no longer valid.")
        if (tokens := await self._db.write(grants.redeem, self._grant, secret)) is None:
            await self._keyring.refresh()
            raise sdk.TokenError("invalid_grant", "This was used before, so the grant has ended.")
        (access, refresh), seconds = tokens, grants.ACCESS_SECONDS
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=seconds)


async def _authorize(request: Request, service: Service, issuer: str) -> Response:
    """Show or take the consent form. A person consents by showing a key, and never by a cookie."""
    asked = AuthorizationRequest.model_validate(request.query_params)  # also when it is posted
    if not re.fullmatch(r"[\w-]{43}", asked.code_challenge, re.ASCII):
        raise _bad("Its code_challenge must be a SHA-256 hash in base64url, as S256 has it.")
    # An older client names no resource. The key then says which profile.
    profile = resources.profile_named(asked.resource or "", issuer)
    if asked.resource and profile is None:
        raise _bad(f"Its resource must be {issuer}/profiles/PROFILE/mcp.")
    client = await _client(service, asked.client_id)
    uri = _redirect_uri(client, asked.redirect_uri)
    back = partial(sdk.construct_redirect_uri, str(uri), state=asked.state, iss=issuer)
    status, problem = 200, None
    if request.method == "POST":
        if "deny" in (form := await request.form(max_files=0)):
            return redirect(back(error="access_denied"))
        try:
            digest = keys.hashed(str(form.get("key", "")).strip())
            whose = await _consent(service, digest, profile)
            grant = Grant(
                secrets.token_hex(16), asked.client_id, *whose, digest, _terms(asked, uri)
            )
            return redirect(back(code=await service.db.write(grants.add_secret, grant, "code")))
        except RequestError as error:
            status, problem = error.status, str(error)
    granted = None
    with suppress(RequestError):
        granted = service.profiles.get(profile or "")
    shown = service.registry.offered(granted, caller=Caller(granted.id)) if granted else {}
    return page(
        status,
        problem=problem,
        profile=profile,
        tools=[tool.name for tool in shown],
        per_user=granted and granted.per_user,
        client=(client.client_name or "An unnamed application")[:80],
        publisher=_names_document(asked.client_id) and AnyUrl(asked.client_id).host,
        host=uri.host,
        is_local=_is_local(uri),
    )


def _terms(asked: AuthorizationRequest, uri: AnyUrl) -> dict[str, Any]:
    """What the SDK checks a token request by. Scopes mean nothing: rights come from the profile."""
    return {
        "scopes": (asked.scope or "").split(),
        "code_challenge": asked.code_challenge,
        "redirect_uri": str(uri),
        "redirect_uri_provided_explicitly": asked.redirect_uri is not None,
    }


async def _consent(service: Service, digest: str, profile: str | None) -> tuple[str, str | None]:
    """The profile and the user that this key grants."""
    holder = await service.keyring.holder(digest)
    if holder is None or holder.kind == "oauth":
        raise RequestError(401, "UNAUTHORIZED", "This key is unknown, expired or revoked.")
    if profile is None and holder.kind in ("profile", "user"):
        profile = holder.name
    if profile is None or not holder.reaches(profile):
        message = f"This is {holder.kind} key '{holder.name}'. Give a key of the profile."
        raise RequestError(403, "FORBIDDEN", message)
    if service.profiles.get(profile).per_user and holder.user is None:
        message = "This profile keeps each user's data apart, so it needs a user's own key."
        raise RequestError(403, "FORBIDDEN", message)
    await service.db.write(audit.record, holder, "client.allowed", profile=profile)
    return profile, holder.user


class _Guard(BaseModel):
    allow_private_hosts: list[str] = []


async def _client(service: Service, client_id: str) -> Client:
    """A registered client, or one whose id is its metadata's URL. Anyone can name a URL."""
    if not _names_document(client_id):
        if details := await service.db.read(grants.client, client_id):
            return Client.model_validate(details)
        raise _bad("Its client_id is unknown. Remove this server there, and add it again.")
    allowed = service.settings.section(_Guard, "tool_config", "web_search").allow_private_hosts
    try:
        async with asyncio.timeout(DOCUMENT_SECONDS):
            guard = AddressGuard(allow_private_hosts=allowed)
            download = await fetch(client_id, guard, max_bytes=DOCUMENT_BYTES)
    except (ToolError, TimeoutError) as error:
        raise _bad(f"Its metadata cannot be fetched. {str(error) or 'It took too long.'}") from None
    if download.url != client_id:
        raise _bad("Its metadata must be served at that very URL, with no redirect.")
    client = Client.model_validate_json(download.body)
    if client.client_id != client_id:
        raise _bad("Its metadata's client_id is not its own URL.")
    others = json.loads(download.body).get("token_endpoint_auth_methods_supported")
    methods = [
        client.token_endpoint_auth_method or "none",
        *(others if isinstance(others, list) else []),
    ]
    if "none" not in methods:
        raise _bad('Its metadata must allow the token_endpoint_auth_method "none".')
    return client


def _names_document(client_id: str) -> bool:
    return client_id.startswith("https://")


def _redirect_uri(client: Client, given: AnyUrl | None) -> AnyUrl:
    """It must be registered, but on loopback with any port (RFC 8252, 7.3)."""
    known = client.redirect_uris or []
    uri = given or (known[0] if len(known) == 1 else None)

    def parts(u: AnyUrl) -> object:
        return u.scheme, u.host, None if _is_local(u) else u.port, u.path or "/", u.query

    if uri is None or parts(uri) not in map(parts, known) or not _is_safe(uri):
        raise _bad("Its redirect_uri must be one that it registered, and HTTPS or on loopback.")
    return uri


def _is_safe(uri: AnyUrl) -> bool:
    has_extras = uri.fragment is not None or uri.username or uri.password
    return not has_extras and (uri.scheme == "https" or _is_local(uri))


def _is_local(uri: AnyUrl) -> bool:
    return uri.scheme == "http" and (uri.host or "").strip("[]") in LOOPBACK


def _bad(why: str) -> RequestError:
    return RequestError(400, "BAD_REQUEST", f"The application's request is faulty. {why}")


def page(status: int, **values: Any) -> Response:
    return HTMLResponse(as_text(_PAGE.render(values)), status, _HEADERS)


def redirect(url: str) -> Response:
    return RedirectResponse(url, 303, _HEADERS)
