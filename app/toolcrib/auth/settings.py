"""The settings under `auth`. They grant rights, so an unknown key is a fault."""

from itertools import combinations
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Text = Annotated[str, Field(min_length=1)]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Issuer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    issuer: Text
    audience: Annotated[list[Text], Field(min_length=1), BeforeValidator(_as_list)]
    jwks_url: Annotated[str, Field(pattern="^https?://")] | None = None
    profiles: Annotated[list[Text], Field(min_length=1)]
    user_claim: Text = "sub"
    user_prefix: str = ""

    @model_validator(mode="after")
    def _has_keys(self) -> Self:
        if not (self.jwks_url or self.issuer.startswith(("https://", "http://"))):
            raise ValueError("This issuer is not a URL, so it needs a jwks_url")
        return self


class Auth(BaseModel):
    model_config = ConfigDict(extra="forbid")

    issuers: list[Issuer] = []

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
