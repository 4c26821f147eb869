"""One entry of `mcp_servers`, in our spelling or a desktop client's."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

from toolcrib.core.profile import EnvValue
from toolcrib.core.secrets import is_secret_name
from toolcrib.sources.mounts import MountSettings

MOUNTED_BY = "TOOLCRIB_MOUNTED_BY"
"""In a started server's environment: the home that started it."""

_OTHER_NAMES = {
    "serverUrl": "url",
    "httpUrl": "url",
    "transport": "type",
    "transportType": "type",
}


class OAuth(BaseModel):
    """For `toolcrib login`, where the server's own metadata is not enough."""

    client_id: str = ""
    client_secret: str | None = None
    issuer: str | None = None
    redirect_uri: str | None = None
    scopes: list[str] | None = None

    @model_validator(mode="after")
    def _client_has_issuer(self) -> Self:
        if self.client_id and not self.issuer:
            raise ValueError('With "client_id", give the "issuer" that it is registered with')
        return self


class ServerSettings(MountSettings):
    command: str = ""
    args: list[str] = []
    env: dict[str, EnvValue] = {}
    cwd: str = "."
    url: str = ""
    type: str = ""
    protocol: Literal["auto", "legacy"] = "auto"
    oauth: OAuth = OAuth()

    @classmethod
    def respelled(cls, entry: dict[str, Any]) -> dict[str, Any]:
        others = {
            ours: entry[key] for key, ours in _OTHER_NAMES.items() if type(entry.get(key)) is str
        }
        oauth = entry.get("oauth") if isinstance(entry.get("oauth"), dict) else None
        return {**others, **super().respelled(entry), "oauth": oauth}

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('Give either "command" or "url"')
        if self.url and not re.match(r"https?://[^/\s]", self.url):
            raise ValueError('"url" must start with http:// or https://')
        return self

    def addresses(self) -> list[str]:
        return [self.url, *self.env.values(), *self.args]

    def named_values(self) -> Iterator[tuple[str, str]]:
        yield from self.env.items()
        yield "secret", self.oauth.client_secret or ""
        for flag, value in pairwise(part for each in self.args for part in each.split("=", 1)):
            if is_secret_name(flag, or_key=True):
                yield flag, value
