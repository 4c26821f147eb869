"""The settings `auth` and `public_url`. They grant rights, so an unknown key is a fault."""

import re
from itertools import combinations
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from toolcrib.core.config import StrictModel
from toolcrib.core.settings import SettingsFile

Text = Annotated[str, Field(min_length=1)]
LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Issuer(StrictModel):
    issuer: Text
    """The provider's name, exactly as its tokens give it in `iss`."""
    audience: Annotated[list[Text], Field(min_length=1), BeforeValidator(_as_list)]
    """A token must be meant for one of these."""
    audience_claim: Literal["aud", "client_id"] = "aud"
    """The claim that holds the audience. Cognito's is `client_id`."""
    scopes: list[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")]] = []
    """What every token must have. MCP clients are told to ask for these."""
    jwks_url: Annotated[str, Field(pattern="^https?://[^/@]+(/|$)")] | None = None
    """Where its public keys are, if its discovery document does not say."""
    profiles: Annotated[list[Text], Field(min_length=1)]
    """The profiles that its tokens reach."""
    user_claim: Text = "sub"
    """The claim that names the user."""
    group_claim: Text | None = None
    """The claim that names the user's one group."""
    user_prefix: str = ""
    """Put before its users' and groups' ids, to keep several issuers apart."""

    @model_validator(mode="after")
    def _has_keys(self) -> Self:
        if not (self.jwks_url or self.issuer.startswith(("https://", "http://"))):
            raise ValueError("This issuer is not a URL, so it needs a jwks_url")
        return self


class Auth(StrictModel):
    issuers: list[Issuer] = []
    """Identity providers whose JWTs serve as users' keys."""

    @model_validator(mode="after")
    def _keeps_users_apart(self) -> Self:
        for one, other in combinations(self.issuers, 2):
            if one.issuer == other.issuer and set(one.audience) & set(other.audience):
                raise ValueError(f"Two entries for {one.issuer} share an audience. Merge them")
            if (one.issuer, one.user_claim) == (other.issuer, other.user_claim):
                continue
            short, long = sorted((one.user_prefix, other.user_prefix), key=len)
            if long.startswith(short):
                raise ValueError(
                    "With several issuers, give each a user_prefix that does not start another's, "
                    'such as "staff:" and "customer:". Else one could name the other\'s users'
                )
        return self


def _public_url(value: Any) -> str | None:
    if value in (None, {}, ""):  # a section that is absent comes as {}
        return None
    url = urlsplit(str(value).strip())
    is_plain = not (url.query or url.fragment or url.username)
    if url.scheme not in ("http", "https") or not url.hostname or not is_plain:
        raise ValueError("Give the address that clients use, such as https://tools.example.com")
    if not re.fullmatch(r"[\w.:\[\]/~%-]+", url.netloc + url.path, re.ASCII):
        raise ValueError("Percent-encode the characters that a URL cannot hold")
    # In the form that clients give it, for they compare it as text.
    host = url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80")
    return f"{url.scheme}://{host}{url.path.rstrip('/')}"


PublicUrl: Any = Annotated[str | None, BeforeValidator(_public_url)]


def public_url(settings: SettingsFile) -> str | None:
    """The setting `public_url`, with no final slash. Raises ConfigError."""
    url: str | None = settings.section(PublicUrl, "public_url")
    return url
