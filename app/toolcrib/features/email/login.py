"""Logging in to an account's servers, by password or by OAuth (XOAUTH2), and why it failed."""

import os
import ssl
import time
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from aiosmtplib import SMTPResponseException
from pydantic import BaseModel, ValidationError

from toolcrib.auth.vault import Place, Vault
from toolcrib.core.errors import ToolError
from toolcrib.core.secrets import BLANK
from toolcrib.db.rows import digest
from toolcrib.features.email.settings import WHERE, Account, OAuth

MARGIN_SECONDS = 120
"""A token is renewed this long before its end, so that it outlasts the login."""

_system_tls = cache(ssl.create_default_context)
_access_tokens: dict[OAuth | None, tuple[str, float]] = {}
"""Each with the time, on the monotonic clock, at which it is renewed."""


class LoginFailed(ToolError):
    """A login that is not worth trying again at once, which could lock the account."""

    def __init__(self, message: str) -> None:
        super().__init__("UNAVAILABLE", message, retryable=True)


class _Grant(BaseModel):
    access_token: str = ""
    refresh_token: str | None = None
    expires_in: float = 0
    error: str = ""
    error_description: str = ""


@dataclass
class Login:
    account: Account
    vault: Vault
    timeout: float

    async def secret(self) -> str:
        """The password or the access token. Empty for no login."""
        account = self.account
        if account.oauth:
            token, renew_at = _access_tokens.get(account.oauth, ("", 0))
            return token if time.monotonic() < renew_at else await self._new_token(account.oauth)
        if not account.password_env:
            return account.password.get_secret_value()
        if password := os.environ.get(account.password_env):
            return password
        # Its name stays out of the message: people put the password itself there.
        problem = f"The variable that password_env names for account '{account.id}' is not set"
        raise LoginFailed(f"{problem}. Set it for the service, and restart that.")

    def tls_context(self) -> ssl.SSLContext:
        ca_file = self.account.ca_file
        try:
            return ssl.create_default_context(cafile=ca_file) if ca_file else _system_tls()
        except (OSError, ValueError) as error:
            problem = f"The ca_file of account '{self.account.id}' cannot be read: {error}"
            raise LoginFailed(f"{problem}. Give the full path of a PEM file.") from None

    def failed(self, server: str, error: Exception, fix: str) -> ToolError:
        problem = f"Account '{self.account.id}', at {server}, failed: {reason(error)}."
        return ToolError("UNAVAILABLE", f"{problem} {fix} ({WHERE}.accounts).", retryable=True)

    def refused(self, server: str, error: Exception, secret: str) -> LoginFailed:
        """The error for a login that the server refused. The next one asks for a new token."""
        account, name = self.account, self.account.login_name
        _access_tokens.pop(account.oauth, None)
        # Some servers quote the line that they refuse.
        lines = [f"user={name}\1auth=Bearer {secret}\1\1", f"\0{name}\0{secret}", secret]
        encoded = [b64encode(line.encode(errors="replace")).decode() for line in lines]
        said = reason(error, *encoded, secret)
        fix = f"Check username and {'oauth.scope' if account.oauth else 'password'}"
        problem = f"Account '{account.id}', at {server}, could not log in: {said}."
        return LoginFailed(f"{problem} {fix} ({WHERE}.accounts).")

    async def _new_token(self, oauth: OAuth) -> str:
        form = oauth.model_dump(exclude_defaults=True)
        url, first = form.pop("token_url"), form.get("refresh_token")
        form["grant_type"] = "refresh_token" if first else "client_credentials"
        # Some providers replace a refresh token at each use. A new one in the settings starts anew.
        place = Place(f"mail/{digest([url, first])}", "mail", oauth.client_id)
        if first:
            await self.vault.check()  # else it would be used up, and its successor not be stored
            form["refresh_token"] = await self.vault.get(place) or first
        outcome, grant = await self._post(url, form)
        if not grant.access_token:
            if first and grant.error == "invalid_grant":
                await self.vault.replace(place, form["refresh_token"], None)
            secrets = form.get("client_secret", ""), form.get("refresh_token", "")
            said = reason(f"{outcome} {grant.error} {grant.error_description}", *secrets)
            raise LoginFailed(f"No OAuth token: token_url {said}. Check the account's oauth.")
        if first and grant.refresh_token not in (None, "", form["refresh_token"]):
            await self.vault.put(place, grant.refresh_token)
        renew_at = time.monotonic() + grant.expires_in - MARGIN_SECONDS
        _access_tokens[oauth] = grant.access_token, renew_at
        return grant.access_token

    async def _post(self, url: str, form: dict[str, str]) -> tuple[str, _Grant]:
        """How the request went, and the provider's answer, which may be empty."""
        import httpx  # slow to import, and most accounts have no OAuth

        from toolcrib.net.client import http_client

        try:
            client = await http_client(timeout=self.timeout, trust_env=url.startswith("https"))
            async with client:
                response = await client.post(url, data=form)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            return f"is out of reach ({reason(error)})", _Grant()
        grant = _Grant()
        with suppress(ValidationError):
            grant = _Grant.model_validate_json(response.content)
        return f"answered HTTP {response.status_code}", grant


def reason(error: Exception | str, *secrets: str) -> str:
    """What a server or the system said, on one line and without these secrets."""
    said = str(error) or type(error).__name__
    if isinstance(error, SMTPResponseException):
        said = f"{error.code} {error.message}"
    for secret in filter(None, secrets):
        said = said.replace(secret, BLANK)
    return " ".join(said.encode(errors="replace").decode().split())[:300].rstrip(".")
