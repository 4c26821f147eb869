"""Access tokens for an SMTP login by OAuth (XOAUTH2), as Microsoft 365 and Gmail take it."""

import time
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Self
from urllib.parse import urlsplit

from anyio import to_thread
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from toolcrib.core.errors import ToolError
from toolcrib.core.secrets import BLANK
from toolcrib.sources.variables import UnsetVariable, expand

# A token is renewed this long before its end, so that it outlasts the login.
MARGIN_SECONDS = 120


class OAuth(BaseModel):
    """With a refresh token, that grant is used, and else the client credentials grant."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    token_url: str
    client_id: str
    client_secret: str = Field("", repr=False)
    refresh_token: str = Field("", repr=False)
    scope: str = ""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not (self.client_secret or self.refresh_token):
            raise ValueError("Give client_secret, refresh_token, or both")
        url = urlsplit(self.token_url)
        if url.scheme != "https" and not (url.scheme == "http" and _is_local(url.hostname)):
            raise ValueError("token_url must start with https://")
        return self


class _Grant(BaseModel):
    access_token: str = ""
    refresh_token: str | None = None
    expires_in: float = 0
    error: str = ""
    error_description: str = ""


@dataclass
class _Tokens:
    access: str = ""
    until: float = 0
    refresh: str = ""
    """The newest one, since some providers replace it at each use."""


_tokens: dict[OAuth, _Tokens] = {}


async def access_token(oauth: OAuth, timeout: float) -> str:
    held = _tokens.setdefault(oauth, _Tokens())
    if time.monotonic() >= held.until:
        # If the newest refresh token is refused, the next try starts again from the settings.
        newest, held.refresh = held.refresh, ""
        grant = await _ask(oauth, newest, timeout)
        held.access, held.refresh = grant.access_token, grant.refresh_token or newest
        held.until = time.monotonic() + grant.expires_in - MARGIN_SECONDS
    return held.access


def forget(oauth: OAuth) -> None:
    """The server refused the token, so the next login asks for another."""
    _tokens.setdefault(oauth, _Tokens()).until = 0


async def _ask(oauth: OAuth, refresh_token: str, timeout: float) -> _Grant:
    import httpx

    try:
        form = expand(oauth.model_dump(exclude_defaults=True))
    except UnsetVariable as error:
        raise _failed(str(error)) from None
    url = form.pop("token_url")
    if oauth.refresh_token and refresh_token:
        form["refresh_token"] = refresh_token
    form["grant_type"] = "refresh_token" if oauth.refresh_token else "client_credentials"
    tls, by_proxy = await to_thread.run_sync(httpx.create_ssl_context), url.startswith("https")
    try:
        async with httpx.AsyncClient(verify=tls, timeout=timeout, trust_env=by_proxy) as client:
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
        raise _failed(f"token_url answered HTTP {' '.join(said.split())[:300].rstrip('.')}")
    return grant


def _failed(problem: str) -> ToolError:
    message = (
        f"No OAuth token for the login: {problem}. Nothing was sent. Check the account's oauth."
    )
    return ToolError("UNAVAILABLE", message, retryable=True)


def _is_local(host: str | None) -> bool:
    with suppress(ValueError):
        return ip_address(host or "").is_loopback
    return host == "localhost"
