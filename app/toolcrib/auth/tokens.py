"""JWTs from the identity providers in `auth.issuers`. Slow to import."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from http.client import HTTPException
from typing import Any

import httpx
import jwt

from toolcrib.auth.identity import Identity, Unauthorized
from toolcrib.auth.settings import Auth, Issuer
from toolcrib.core.caller import NAME_CHARS, is_unfilled
from toolcrib.core.errors import Unavailable
from toolcrib.core.settings import SettingsFile

log = logging.getLogger(__name__)

# Public-key algorithms only: with HS256, a published key could serve as the secret.
ALGORITHMS = (
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
)
CLOCK_SKEW_SECONDS = 60
"""How far an issuer's clock may be ahead of ours. Expiry gets no such grace."""
FRESH_SECONDS = 300
STALE_SECONDS = 3600
"""While the issuer is down, its last keys are trusted until they are this old."""
PAUSE_SECONDS = 1
"""Between two fetches, so that bad tokens cannot flood the issuer."""
FETCH_SECONDS = 5
_ACCESS_KINDS = {"at+jwt", "bearer", "access"}


class KeySet:
    """An issuer's public keys. PyJWKClient's own cache blocks, and outlasts no outage."""

    def __init__(self, issuer: str, url: str | None) -> None:
        self._issuer = issuer
        self._url = url
        self._keys: list[jwt.PyJWK] = []
        self._fault: str | None = None
        self._fetched_at = self._tried_at = -math.inf
        self._fetching = asyncio.Lock()

    async def matching(self, key_id: str | None) -> list[jwt.PyJWK]:
        """The keys that may have signed a token with this `kid`. Raises Unavailable."""
        now = time.monotonic()
        if now - self._tried_at > FRESH_SECONDS or not self._trusted(key_id):
            async with self._fetching:
                if self._tried_at < now:  # concurrent callers share one fetch, or its failure
                    await self._refresh()
        if not (found := self._trusted(key_id)) and self._fault:
            raise Unavailable(self._fault)
        return found

    def _trusted(self, key_id: str | None) -> list[jwt.PyJWK]:
        keys = self._keys if time.monotonic() - self._fetched_at < STALE_SECONDS else []
        return [key for key in keys if key_id in (None, key.key_id) and key.public_key_use != "enc"]

    async def _refresh(self) -> None:
        await asyncio.sleep(max(0, self._tried_at + PAUSE_SECONDS - time.monotonic()))
        try:
            self._keys = await asyncio.wait_for(asyncio.to_thread(self._fetch), 2 * FETCH_SECONDS)
            self._fetched_at, self._fault = time.monotonic(), None
        except (jwt.PyJWTError, httpx.HTTPError, HTTPException, OSError, ValueError) as error:
            self._fault = f"The keys of {self._issuer} cannot be fetched: {error!r}."
            log.warning("%s", self._fault)
        self._tried_at = time.monotonic()

    def _fetch(self) -> list[jwt.PyJWK]:
        client = jwt.PyJWKClient(
            self._url or _discover(self._issuer),
            headers={"User-Agent": "toolcrib"},
            timeout=FETCH_SECONDS,
            ssl_context=httpx.create_ssl_context(),
        )
        return client.get_jwk_set().keys


def _discover(issuer: str) -> str:
    """The URL of the issuer's keys, by OpenID Connect Discovery or else RFC 8414."""
    base = httpx.URL(issuer)
    path = base.path.rstrip("/")
    with httpx.Client(follow_redirects=True, timeout=FETCH_SECONDS) as http:
        response = http.get(base.join(f"{path}/.well-known/openid-configuration"))
        if response.status_code == httpx.codes.NOT_FOUND:
            response = http.get(base.join(f"/.well-known/oauth-authorization-server{path}"))
    match response.raise_for_status().json():
        case {"issuer": name} if name != issuer:
            raise ValueError(f"It calls itself {name}. Make that the issuer")
        case {"issuer": _, "jwks_uri": str(url)}:
            return url
    raise ValueError("Its metadata has no issuer or no jwks_uri. Set jwks_url")


class Tokens:
    def __init__(self, settings: SettingsFile) -> None:
        self._settings = settings
        self._key_sets: dict[tuple[str, str | None], KeySet] = {}

    async def identify(self, token: str) -> Identity:
        """The token's user. Raises Unauthorized, or Unavailable if the issuer is down."""
        try:
            parts = jwt.decode_complete(token, options={"verify_signature": False})
            issuer = self._issuer_of(parts["payload"])
            claims = await self._verified(token, parts["header"], issuer)
        except jwt.PyJWTError as error:
            raise _refused(str(error)[:200]) from None
        if int(claims["exp"]) <= time.time():
            raise _refused("Signature has expired")
        if kind := _other_kind(parts["header"], claims):
            raise _refused(f"It is {kind}, and not a bearer access token")
        if lacking := _lacking_scopes(issuer, claims):
            raise Unauthorized(f"This token lacks the scopes {' '.join(lacking)}.", status=403)
        user, profiles = _user(issuer, claims), tuple(issuer.profiles)
        name, group = ", ".join(profiles), _group(issuer, claims)
        return Identity(
            "user", name, issuer.issuer, user, profiles, claims, group=group, token=token
        )

    def _issuer_of(self, claims: dict[str, Any]) -> Issuer:
        name = claims.get("iss")
        known = [
            each for each in self._settings.section(Auth, "auth").issuers if each.issuer == name
        ]
        if not known:
            raise _refused(f"Its issuer, {str(name)[:200]!r}, is not in auth.issuers")
        for issuer in known:
            audience = claims.get(issuer.audience_claim)
            audiences = audience if isinstance(audience, list) else [audience]
            if any(each in issuer.audience for each in audiences):
                return issuer
        raise _refused(f"Its audience, {str(audience)[:200]!r}, is not the one in auth.issuers")

    async def _verified(self, token: str, header: dict[str, Any], issuer: Issuer) -> dict[str, Any]:
        if header.get("alg") not in ALGORITHMS:
            raise _refused(f"Its algorithm must be one of {', '.join(ALGORITHMS)}")
        source = (issuer.issuer, issuer.jwks_url)
        keys = self._key_sets.setdefault(source, KeySet(*source))
        for key in await keys.matching(header.get("kid")):
            # A key of another type than the algorithm's raises one of the last two.
            with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                return jwt.decode(
                    token,
                    key.key,
                    [header["alg"]],
                    {"require": ["exp", "iss"], "verify_aud": False},  # it chose the issuer
                    issuer=issuer.issuer,
                    leeway=CLOCK_SKEW_SECONDS,
                )
        raise _refused("Its signature matches none of the issuer's keys")


def _other_kind(header: dict[str, Any], claims: dict[str, Any]) -> str | None:
    """What else the token says that it is (RFC 8725, 3.11 and 3.12)."""
    if "cnf" in claims:
        return "bound to a key (cnf)"
    if isinstance(claims.get("events"), dict):
        return "an event, such as a logout"
    # In the header by RFC 9068, and in a claim at Keycloak and at Cognito.
    given = (header.get("typ"), claims.get("typ"), claims.get("token_use"))
    kinds = {str(each).lower().removeprefix("application/") for each in given if each}
    for kind in kinds - _ACCESS_KINDS:
        if kind.endswith("+jwt") or kind in ("id", "refresh", "offline", "logout"):
            return f"of the type {kind[:40]!r}"
    is_id = claims.keys() & {"nonce", "at_hash", "c_hash"} and not kinds & _ACCESS_KINDS
    return "an ID token" if is_id else None


def _lacking_scopes(issuer: Issuer, claims: dict[str, Any]) -> list[str]:
    given = claims.get("scope") or claims.get("scp") or ""
    granted = [*(given if isinstance(given, list) else str(given).split()), "offline_access"]
    lacking = (scope for scope in issuer.scopes if scope not in granted)
    # Entra is asked for api://APP/tools, and its `scp` then says tools.
    return [each for each in lacking if "scp" not in claims or each.split("/")[-1] not in granted]


def _user(issuer: Issuer, claims: dict[str, Any]) -> str:
    claim = issuer.user_claim
    value = claims.get(claim)
    if type(value) not in (str, int) or is_unfilled(str(value)):
        raise _refused(f"It has no claim '{claim}' that names the user")
    # At many providers, anyone can put another's address in their own account.
    verified = claims.get("email_verified", claim != "email") in (True, "true")
    if claim != "sub" and value == claims.get("email") and not verified:
        raise _refused("Its mail address is not verified (email_verified)")
    if len(user := f"{issuer.user_prefix}{value}") > NAME_CHARS:
        raise _refused(f"Its user's id, with any prefix, may have {NAME_CHARS} characters")
    return user


def _group(issuer: Issuer, claims: dict[str, Any]) -> str | None:
    match claims.get(issuer.group_claim) if issuer.group_claim else None:
        case None | "" | []:
            return None
        case [value] | value if type(value) in (str, int) and not is_unfilled(str(value)):
            if len(group := f"{issuer.user_prefix}{value}") <= NAME_CHARS:
                return group
    raise _refused(
        f"Its '{issuer.group_claim}' must be one group of {NAME_CHARS} characters at most"
    )


def _refused(cause: str) -> Unauthorized:
    return Unauthorized(f"This token is refused. {cause.rstrip('.')}.")
