"""OAuth logins to mounts: the operator's, each user's, and the token exchange. Slow to import.

The MCP SDK runs them all, for APIs too. It lets one process at a time refresh a token.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from httpx import URL
from mcp.client import oauth

from toolcrib.auth.vault import Place, Vault
from toolcrib.core.caller import Caller, user_folder
from toolcrib.core.errors import NEEDS_LOGIN, RequestError, ToolcribError, ToolError
from toolcrib.db.rows import digest
from toolcrib.sources.credentials import Access, Credentials
from toolcrib.sources.settings import MountSettings, OAuth, ServerSettings

APPLICATION = "application"
"""The session of a login that ends at the application's own page, which then names the user."""
EXCHANGED_SECONDS = 24 * 3600
"""How long an exchanged token is stored. Each JWT has its own, so they would pile up."""


def login_of(
    vault: Vault, name: str, settings: MountSettings, caller: Caller | None = None
) -> oauth.UserAuth:
    """The login of the caller's user to this mount. With no caller, the operator's."""
    given, user = settings.oauth, caller.user if caller else None
    own = oauth.ServerSettings(
        client=_client(given),
        issuer=_issuer(given),
        scopes=given.scopes,
        redirect_uri=given.redirect_uri,
        # A user's callback has the mount's name in it, and so is that of one issuer.
        allow_fixed_redirect_uri=bool(given.redirect_uri or user),
    )
    if given.token_url:  # some such servers refuse a `resource`, and none was asked for
        unnamed = {"resource": None}
        own = replace(own, authorization_params=unnamed, token_params=unnamed)
    account = name if user else None
    steps = _GivenEndpoints(given) if given.token_url else None
    if caller and settings.auth == "exchange":
        # One for each JWT. A held call keeps its claims, and so finds what was exchanged for it.
        account = digest([name, given.audience, caller.key, dict(caller.claims)])
        steps = _Exchange(given, caller, vault, Place.of_login(f"refresh/{account}", name, user))
        own = replace(own, grant=steps.grant, scopes=given.scopes or [])
    url = given.token_url or (settings.url if isinstance(settings, ServerSettings) else "")
    app = oauth.OAuthApp(
        "Toolcrib",
        store=_Store(vault, name, user, EXCHANGED_SECONDS if settings.auth else None),
        server_settings={url: own},
        steps=steps,
    )
    return app.auth(url, user_id=user_folder(user) if user else "toolcrib", account=account)


async def token_for(
    credentials: Credentials,
    name: str,
    settings: MountSettings,
    caller: Caller,
    refused: Access | None,
) -> str:
    """The user's access token, refreshed if need be. Raises ToolError."""
    with explained(name, settings):
        auth = login_of(credentials.vault, name, settings, caller)
        try:
            if not (refused and refused.is_renewed):
                return await auth.get_access_token(
                    rejected_token=refused.token if refused else None
                )
        except oauth.AuthorizationRequiredError:
            pass
        except oauth.OAuthError as error:
            if error.error_code not in ("invalid_grant", "invalid_request"):  # the JWT's faults
                raise
        if settings.auth == "exchange":
            message = f"'{name}' needs a call with the user's own JWT, and one that it accepts."
            raise ToolError(NEEDS_LOGIN, message, mount=name)
        if settings.oauth.redirect_uri:
            url = (await auth.start_authorization(session_id=APPLICATION)).url
        else:
            url = credentials.login_page(name)
    message = f"The user must log in to '{name}'. Give them the url, and call again once they have."
    raise ToolError(NEEDS_LOGIN, message, mount=name, url=url)


async def finish(
    vault: Vault, name: str, settings: MountSettings, caller: Caller, url: str, session: str
) -> None:
    """Store the login that this callback ends, if this user began it, and in this session."""
    with explained(name, settings):
        await login_of(vault, name, settings, caller).finish_authorization(url, session_id=session)


async def revoke(
    vault: Vault, name: str, settings: MountSettings, user: str | None, login_id: str
) -> None:
    """Revoke this login at its server, unless the mount has had another address since."""
    with suppress(oauth.OAuthError, ValueError):
        auth = login_of(vault, name, settings, Caller("", user) if user else None)
        whose = oauth.AuthContext(
            server_url=auth.server_url, user_id=auth.user_id, account=auth.account
        )
        if Place.of_login(str(oauth.StoreKey(kind="tokens", context=whose)), name).id == login_id:
            await auth.delete_tokens()


@contextmanager
def explained(name: str, settings: MountSettings) -> Iterator[None]:
    """Turn the SDK's errors into ours, with no secret."""
    try:
        yield
    except (oauth.OAuthError, ValueError) as error:
        why = error.__cause__ if isinstance(error.__cause__, ToolcribError) else error
        said = settings.without_values(str(why)).rstrip(".")
        if isinstance(error, oauth.PreRegistrationRequiredError):
            said = (
                f"{error.issuer} does not let clients register. Register one there, and give its "
                '"client_id", "issuer" and "redirect_uri" under "oauth" in the entry. If the '
                'server has no OAuth, give its key in "headers"'
            )
        message = f"The login to '{name}' failed. {said}."
        if isinstance(error, oauth.AuthorizationFailedError):
            raise RequestError(403, "FORBIDDEN", message) from None
        raise ToolError("UNAVAILABLE", message, retryable=True) from None


def _issuer(given: OAuth) -> str | None:
    origin = given.token_url and str(URL(given.token_url).copy_with(raw_path=b"/"))
    return given.issuer or origin or None


def _client(given: OAuth) -> oauth.RegisteredClient | None:
    if not (given.client_id and (issuer := _issuer(given))):
        return None
    return oauth.RegisteredClient(
        issuer=issuer, client_id=given.client_id, client_secret=given.client_secret
    )


class _GivenEndpoints(oauth.OAuthSteps):
    """For a server whose endpoints are in the settings, and so are not discovered."""

    def __init__(self, given: OAuth) -> None:
        self._given = given

    async def discover(self, ctx: oauth.StepContext, /) -> oauth.Discovery:
        server = oauth.AuthorizationServerMetadata(
            issuer=str(_issuer(self._given)),
            authorization_endpoint=self._given.authorize_url,
            token_endpoint=self._given.token_url,
            code_challenge_methods_supported=("S256",),
        )
        return oauth.Discovery(authorization_server=server, resource=ctx.server_url)

    async def finish_authorization(
        self,
        ctx: oauth.StepContext,
        pending: oauth.PendingAuthorization,
        callback_url: str,
        /,
        **params: str | None,
    ) -> oauth.Tokens:
        if not self._given.issuer:  # there is nothing to compare it with
            callback_url = str(URL(callback_url).copy_remove_param("iss"))
        return await super().finish_authorization(ctx, pending, callback_url, **params)


class _Exchange(_GivenEndpoints):
    """RFC 8693. A held call no longer has the JWT, and so needs the exchange's refresh token."""

    def __init__(self, given: OAuth, caller: Caller, vault: Vault, place: Place) -> None:
        super().__init__(given)
        self._jwt, self._vault, self._place = caller.token, vault, place

    async def grant(self, _: oauth.GrantContext) -> Mapping[str, str]:
        if self._jwt:
            return {
                "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
                "subject_token": self._jwt,
                "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
                "audience": self._given.audience,
            }
        if refresh_token := await self._vault.get(self._place):
            return {"grant_type": "refresh_token", "refresh_token": refresh_token}
        raise oauth.AuthorizationRequiredError

    async def request_tokens(self, *args: Any, **params: str | None) -> oauth.Tokens:
        tokens = await super().request_tokens(*args, **params)
        if tokens.refresh_token:  # the SDK uses none that a grant gave
            old = await self._vault.get(self._place)
            await self._vault.replace(self._place, old, tokens.refresh_token, EXCHANGED_SECONDS)
        return tokens


class _Store:
    def __init__(self, vault: Vault, mount: str, user: str | None, seconds: int | None) -> None:
        self._vault = vault
        self._seconds = seconds
        self._place = partial(Place.of_login, mount=mount, user=user)

    async def get(self, key: oauth.StoreKey) -> str | None:
        return await self._vault.get(self._place(str(key)))

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        return await self._vault.replace(
            self._place(str(key)), expected, value, ttl or self._seconds
        )
