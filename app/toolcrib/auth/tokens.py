"""JWTs from the identity providers in `auth.issuers`. Slow to import."""

import time
from contextlib import suppress
from typing import Any

import jwt

from toolcrib.auth.identity import Identity, Unauthorized
from toolcrib.auth.jwks import Jwk, KeySet
from toolcrib.auth.settings import Auth, Issuer
from toolcrib.core.caller import NAME_CHARS, is_unfilled
from toolcrib.core.settings import SettingsFile

# Public-key algorithms only: with HS256, a published key could serve as the secret.
ALGORITHMS = (
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
)
CLOCK_SKEW_SECONDS = 60
"""How far an issuer's clock may be ahead of ours. Expiry gets no such grace."""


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
        user, profiles = _user(issuer, claims), tuple(issuer.profiles)
        return Identity("user", ", ".join(profiles), issuer.issuer, user, profiles, claims=claims)

    def _issuer_of(self, claims: dict[str, Any]) -> Issuer:
        name, audience = claims.get("iss"), claims.get("aud")
        known = [
            each for each in self._settings.section(Auth, "auth").issuers if each.issuer == name
        ]
        if not known:
            raise _refused(f"Its issuer, {str(name)[:200]!r}, is not in auth.issuers")
        audiences = audience if isinstance(audience, list) else [audience]
        for issuer in known:
            if any(each in issuer.audience for each in audiences):
                return issuer
        raise _refused(f"Its audience, {str(audience)[:200]!r}, is not the one in auth.issuers")

    async def _verified(self, token: str, header: dict[str, Any], issuer: Issuer) -> dict[str, Any]:
        if header.get("alg") not in ALGORITHMS:
            raise _refused(f"Its algorithm must be one of {', '.join(ALGORITHMS)}")
        source, asked_at = (issuer.issuer, issuer.jwks_url), time.monotonic()
        keys = self._key_sets.get(source) or self._key_sets.setdefault(source, KeySet(*source))
        if claims := _decode(token, header, issuer, await keys.cached()):
            return claims
        # The issuer may have rotated its keys.
        if claims := _decode(token, header, issuer, await keys.newer_than(asked_at)):
            return claims
        raise _refused("Its signature matches none of the issuer's keys")


def _decode(
    token: str, header: dict[str, Any], issuer: Issuer, keys: list[Jwk]
) -> dict[str, Any] | None:
    """The checked claims, or None if none of these keys made the signature."""
    algorithm = header["alg"]
    for key in keys:
        if key.get("alg", algorithm) == algorithm and header.get("kid") in (None, key.get("kid")):
            with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError, jwt.PyJWKError):
                return jwt.decode(
                    token,
                    jwt.PyJWK(key, algorithm),
                    [algorithm],
                    {"require": ["exp", "iss", "aud"]},
                    audience=issuer.audience,
                    issuer=issuer.issuer,
                    leeway=CLOCK_SKEW_SECONDS,
                )
    return None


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


def _refused(cause: str) -> Unauthorized:
    return Unauthorized(f"This token is refused. {cause.rstrip('.')}.")
