"""Access tokens for a mail login by OAuth (XOAUTH2), as Microsoft 365 and Gmail take it."""

import time
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

import httpx
from pydantic import BaseModel, Field, ValidationError, model_validator

from toolcrib.api.gate import is_loopback
from toolcrib.auth.vault import Place, Vault
from toolcrib.core.config import StrictModel
from toolcrib.core.errors import ToolError
from toolcrib.core.secrets import BLANK
from toolcrib.db.rows import digest
from toolcrib.net.client import http_client
from toolcrib.sources.variables import UnsetVariable, expand

# A token is renewed this long before its end, so that it outlasts the login.
MARGIN_SECONDS = 120


class LoginFailed(ToolError):
    """A login that is not worth trying again at once, which could lock the account."""

    is_revoked = False


class OAuth(StrictModel, frozen=True):
    """With a refresh token, that grant is used, and else the client credentials grant."""

    token_url: str
    """The provider's token endpoint. Each value here takes `${VAR}`."""
    client_id: str
    """The application's id at the provider."""
    client_secret: str = Field("", repr=False)
    """Alone, it logs in as the application."""
    refresh_token: str = Field("", repr=False)
    """Logs in as the person who granted it. Its successors are stored encrypted."""
    scope: str = ""
    """Sent with each request for a token."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not (self.client_secret or self.refresh_token):
            raise ValueError("Give client_secret, refresh_token, or both")
        url = urlsplit(self.token_url)
        if url.scheme != "https" and not (url.scheme == "http" and is_loopback(url.hostname or "")):
            raise ValueError("token_url must start with https://")
        return self


class _Grant(BaseModel):
    access_token: str = ""
    refresh_token: str | None = None
    expires_in: float = 0
    error: str = ""
    error_description: str = ""


_access_tokens: dict[OAuth, tuple[str, float]] = {}
"""Each with the time, on the monotonic clock, at which it is renewed."""


async def access_token(oauth: OAuth, vault: Vault, timeout: float) -> str:
    token, renew_at = _access_tokens.get(oauth, ("", 0))
    if time.monotonic() < renew_at:
        return token
    try:
        form = expand(oauth.model_dump(exclude_defaults=True))
    except UnsetVariable as error:
        raise _failed(str(error)) from None
    # Some providers replace a refresh token at each use. A new one in the settings starts anew.
    first = form.get("refresh_token")
    place = Place(f"mail/{digest([form['token_url'], first])}", "mail", oauth.client_id)
    newest = None
    if first:
        await vault.check()  # else it would be used up, and its successor could not be stored
        newest = await vault.get(place)
    try:
        grant = await _ask(form | ({"refresh_token": newest} if newest else {}), timeout)
    except LoginFailed as error:
        if newest and error.is_revoked:
            await vault.replace(place, newest, None)
        raise
    if first and grant.refresh_token not in (None, "", newest or first):
        await vault.put(place, grant.refresh_token)
    _access_tokens[oauth] = grant.access_token, time.monotonic() + grant.expires_in - MARGIN_SECONDS
    return grant.access_token


def forget(oauth: OAuth) -> None:
    """The server refused the token, so the next login asks for another."""
    _access_tokens.pop(oauth, None)


async def _ask(form: dict[str, str], timeout: float) -> _Grant:
    url = form.pop("token_url")
    form["grant_type"] = "refresh_token" if "refresh_token" in form else "client_credentials"
    try:
        async with await http_client(timeout=timeout, trust_env=url.startswith("https")) as client:
            response = await client.post(url, data=form)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise _failed(f"token_url is out of reach ({str(error) or type(error).__name__})") from None
    grant = _Grant()
    with suppress(ValidationError):
        grant = _Grant.model_validate_json(response.content)
    if not (response.is_success and grant.access_token):
        said = f"{response.status_code} {grant.error} {grant.error_description}"
        for secret in filter(None, map(form.get, ("client_secret", "refresh_token"))):
            said = said.replace(secret, BLANK)
        failed = _failed(f"token_url answered HTTP {' '.join(said.split())[:300].rstrip('.')}")
        failed.is_revoked = grant.error == "invalid_grant"
        raise failed
    return grant


def _failed(problem: str) -> LoginFailed:
    message = f"No OAuth token for the login: {problem}. Check the account's oauth."
    return LoginFailed("UNAVAILABLE", message, retryable=True)
