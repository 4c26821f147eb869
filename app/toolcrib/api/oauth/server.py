"""The consent page, and our stores behind the MCP SDK's OAuth handlers. Slow to import."""

import math
import re
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Template
from mcp.server.auth.handlers.authorize import AuthorizationRequest
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    RegistrationError,
    TokenError,
    construct_redirect_uri,
)
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import InvalidRedirectUriError, OAuthClientInformationFull, OAuthToken
from pydantic import AnyUrl, ValidationError

from toolcrib.api.oauth import clients, resources
from toolcrib.api.oauth.clients import Client
from toolcrib.auth import audit, grants, keys
from toolcrib.auth.grants import Grant
from toolcrib.core.errors import RequestError, explain
from toolcrib.core.jsontext import as_text
from toolcrib.service import Service

_PAGE = Template(Path(__file__).with_name("consent.html").read_text("utf-8"), autoescape=True)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Frame-Options": "DENY",
}


class Code(AuthorizationCode):
    grant: Grant


class Refresh(RefreshToken):
    grant: Grant


class Access(AccessToken):
    grant: Grant


class Provider(OAuthAuthorizationServerProvider[Code, Refresh, Access]):
    """One for each request, since the SDK does not hand on a token request's `resource`."""

    def __init__(self, request: Request, service: Service, issuer: str) -> None:
        self.issuer = issuer
        self.consent: tuple[str, str | None, str] | None = None
        """The profile, the user, and the digest of the key that consented."""
        self._request = request
        self._db = service.db
        self._keyring = service.keyring

    async def get_client(self, client_id: str) -> Client | None:
        if clients.names_document(client_id):
            # Its document was checked at consent, and it has no secret to check now.
            return Client(client_id=client_id, token_endpoint_auth_method="none")
        details = await self._db.read(grants.client, client_id)
        return Client.model_validate(details) if details else None

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        """Unsafe redirect URIs are dropped: Cursor sends its own scheme beside a loopback URI."""
        given = client_info.redirect_uris or []
        client_info.redirect_uris = list(filter(clients.is_safe_redirect, given))
        if not client_info.redirect_uris:
            problem = "A redirect URI must be HTTPS, or on loopback, and have no fragment."
            raise RegistrationError("invalid_redirect_uri", problem)
        if not (await self._request.json()).get("token_endpoint_auth_method"):
            client_info.token_endpoint_auth_method = "client_secret_basic"  # RFC 7591, 2
        details = client_info.model_dump(mode="json", exclude_none=True)
        await self._db.write(grants.add_client, client_info.client_id, details)

    async def authorize(
        self, client: OAuthClientInformationFull, params: AuthorizationParams
    ) -> str:
        """Store a code for the consent that was just given, and return the redirect to it."""
        if self.consent is None:
            raise AuthorizeError("access_denied", "Nobody has consented.")
        asked = params.model_dump(mode="json", exclude={"state", "resource"})
        asked["scopes"] = params.scopes or []
        grant = Grant(secrets.token_hex(16), client.client_id, *self.consent, asked)
        return self.redirect(params, code=await self._db.write(grants.add_code, grant))

    def redirect(self, params: AuthorizationParams, **answer: str) -> str:
        uri = str(params.redirect_uri)
        return construct_redirect_uri(uri, **answer, state=params.state, iss=self.issuer)

    async def load_authorization_code(self, client: Any, authorization_code: str) -> Code | None:
        if grant := await self._db.read(grants.find, "code", authorization_code):
            # The store has checked its expiry.
            fields = {"code": authorization_code, "expires_at": math.inf, **grant.request}
            return Code(**fields, client_id=grant.client_id, grant=grant)
        return None

    async def load_refresh_token(self, client: Any, refresh_token: str) -> Refresh | None:
        if grant := await self._db.read(grants.find, "refresh", refresh_token):
            fields = {"token": refresh_token, "scopes": grant.request["scopes"]}
            return Refresh(**fields, client_id=grant.client_id, grant=grant)
        return None

    async def load_access_token(self, token: str) -> Access | None:
        if grant := await self._db.read(grants.of_access_token, token):
            return Access(token=token, client_id=grant.client_id, scopes=[], grant=grant)
        return None

    async def exchange_authorization_code(
        self, client: Any, authorization_code: Code
    ) -> OAuthToken:
        return await self._redeem(authorization_code.grant, authorization_code.code)

    async def exchange_refresh_token(
        self, client: Any, refresh_token: Refresh, scopes: list[str]
    ) -> OAuthToken:
        return await self._redeem(refresh_token.grant, refresh_token.token)

    async def revoke_token(self, token: Access | Refresh) -> None:
        await self._db.write(grants.end, token.grant.id)
        await self._keyring.refresh()

    async def _redeem(self, grant: Grant, secret: str) -> OAuthToken:
        for resource in filter(None, (await self._request.form()).getlist("resource")):
            if resources.profile_named(str(resource), self.issuer) != grant.profile:
                raise TokenError("invalid_target", "The consent was for another resource.")
        await self._keyring.refresh()
        if await self._keyring.holder(grant.key_digest) is None:
            raise TokenError("invalid_grant", "The key that consented was revoked, or has expired.")
        if (tokens := await self._db.write(grants.redeem, grant, secret)) is None:
            await self._keyring.refresh()
            raise TokenError("invalid_grant", "This was used before, so the grant has ended.")
        access, refresh = tokens
        return OAuthToken(
            access_token=access, refresh_token=refresh, expires_in=grants.ACCESS_SECONDS
        )


async def answer(request: Request, service: Service, issuer: str) -> Response:
    """Answer one of the `/oauth/` routes. All but the consent page are the SDK's handlers."""
    provider = Provider(request, service, issuer)
    handlers: dict[str, Callable[[Request], Awaitable[Response]]] = {
        "authorize": partial(_authorize, service, provider),
        "token": TokenHandler(provider, ClientAuthenticator(provider)).handle,
        "register": RegistrationHandler(provider, ClientRegistrationOptions()).handle,
        "revoke": RevocationHandler(provider, ClientAuthenticator(provider)).handle,
    }
    return await handlers[request.scope["path"].rpartition("/")[2]](request)


async def _authorize(service: Service, provider: Provider, request: Request) -> Response:
    """Show or take the consent form. A person consents by showing a key, and never by a cookie.

    A fault gets a page, as a redirect would be an open one.
    """
    try:
        client, params = await _asked(request, service, provider)
        profile = _profile(params.resource, provider.issuer)
    except RequestError as error:
        return page(error.status, problem=str(error))
    granted = None
    with suppress(RequestError):
        granted = service.profiles.get(profile or "")
    form_page = partial(
        page,
        tools=[tool.name for tool in service.registry.offered(granted)] if granted else [],
        per_user=granted and granted.per_user,
        client=(client.client_name or "An unnamed application")[:80],
        publisher=AnyUrl(client.client_id).host if clients.names_document(client.client_id) else "",
        profile=profile,
        host=params.redirect_uri.host,
        is_local=clients.is_local(params.redirect_uri),
    )
    if request.method == "GET":
        return form_page(200)
    form = await request.form(max_files=0)
    if "deny" in form:
        return redirect(provider.redirect(params, error="access_denied"))
    try:
        provider.consent = await _consent(service, str(form.get("key", "")), profile)
    except RequestError as error:
        return form_page(error.status, problem=str(error))
    return redirect(await provider.authorize(client, params))


async def _asked(
    request: Request, service: Service, provider: Provider
) -> tuple[Client, AuthorizationParams]:
    """The client and its request. They are in the query, also when the form is posted."""
    try:
        asked = AuthorizationRequest.model_validate(request.query_params)
        if not re.fullmatch(r"[\w-]{43}", asked.code_challenge, re.ASCII):
            raise _bad("Its code_challenge must be a SHA-256 hash in base64url, as S256 has it.")
        if clients.names_document(asked.client_id):
            client = await clients.from_document(asked.client_id, service.settings)
        elif registered := await provider.get_client(asked.client_id):
            client = registered
        else:
            raise _bad("Its client_id is unknown. Remove this server there, and add it again.")
        return client, AuthorizationParams(
            state=asked.state,
            # Rights come from the profile, so scopes are accepted and mean nothing.
            scopes=(asked.scope or "").split(),
            code_challenge=asked.code_challenge,
            redirect_uri=client.validate_redirect_uri(asked.redirect_uri),
            redirect_uri_provided_explicitly=asked.redirect_uri is not None,
            resource=asked.resource,
        )
    except ValidationError as error:
        raise _bad(explain(error)) from None
    except InvalidRedirectUriError as error:
        raise _bad(error.message) from None


def _profile(resource: str | None, issuer: str) -> str | None:
    """None for an older client that names no resource. The key then says which profile."""
    profile = resources.profile_named(resource, issuer) if resource else None
    if resource and profile is None:
        raise _bad(f"Its resource must be {issuer}/profiles/PROFILE/mcp.")
    return profile


async def _consent(service: Service, key: str, profile: str | None) -> tuple[str, str | None, str]:
    digest = keys.hashed(key.strip())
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
    return profile, holder.user, digest


def _bad(why: str) -> RequestError:
    return RequestError(400, "BAD_REQUEST", f"The application's request is faulty. {why}")


def page(status: int, **values: Any) -> Response:
    return HTMLResponse(as_text(_PAGE.render(values)), status, _HEADERS)


def redirect(url: str) -> Response:
    return RedirectResponse(url, 303, _HEADERS)
