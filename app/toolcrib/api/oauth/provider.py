"""Our stores behind the MCP SDK's token, registration and revocation handlers. Slow to import."""

import math
import secrets
from typing import Any, NamedTuple

from fastapi import Request, Response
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
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

from toolcrib.api.oauth import clients, resources
from toolcrib.api.oauth.clients import Client
from toolcrib.auth import grants
from toolcrib.auth.grants import Grant
from toolcrib.service import Service


class Consent(NamedTuple):
    profile: str
    user: str | None
    key_digest: str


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
        self.consent: Consent | None = None
        self.request = request
        self._db = service.db
        self._keyring = service.keyring

    async def token(self) -> Response:
        response: Response = await TokenHandler(self, ClientAuthenticator(self)).handle(
            self.request
        )
        return response

    async def register(self) -> Response:
        return await RegistrationHandler(self, ClientRegistrationOptions()).handle(self.request)

    async def revoke(self) -> Response:
        return await RevocationHandler(self, ClientAuthenticator(self)).handle(self.request)

    async def get_client(self, client_id: str) -> Client | None:
        if clients.names_document(client_id):
            # Its document was checked at consent, and it has no secret to check now.
            return Client(client_id=client_id, token_endpoint_auth_method="none")
        details = await self._db.read(grants.client, client_id)
        return Client.model_validate(details) if details else None

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        uris = client_info.redirect_uris
        if not uris or not all(map(clients.is_safe_redirect, uris)):
            problem = "Each redirect URI must be HTTPS, or on loopback, and have no fragment."
            raise RegistrationError("invalid_redirect_uri", problem)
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
            scopes = grant.request["scopes"]
            return Refresh(
                token=refresh_token, client_id=grant.client_id, scopes=scopes, grant=grant
            )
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
        for resource in filter(None, (await self.request.form()).getlist("resource")):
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
