"""One entry of `apis`."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import Self

import httpx
from pydantic import Field, field_validator, model_validator

from toolcrib.sources.mounts import MountSettings


class ApiSettings(MountSettings):
    openapi: str = Field(min_length=1)
    base_url: str = ""

    @field_validator("base_url")
    @classmethod
    def _is_a_url(cls, url: str) -> str:
        if url and not web_address(url):
            raise ValueError("This must be a URL that starts with http:// or https://")
        return url

    @model_validator(mode="after")
    def _has_a_document(self) -> Self:
        if "://" in self.openapi and not web_address(self.openapi):
            raise ValueError('"openapi" must be an http(s) URL, or a file in the home')
        return self

    def addresses(self) -> Iterable[str]:
        return self.openapi, self.base_url

    def named_values(self) -> Iterator[tuple[str, str]]:
        """A login in a URL is sent in base64, and an API may echo it so."""
        for url in map(web_address, self.addresses()):
            if url and url.userinfo:
                yield "password", b64encode(f"{url.username}:{url.password}".encode()).decode()


def web_address(text: str) -> httpx.URL | None:
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, UnicodeError):
        return None
    return url if url.scheme in ("http", "https") and url.host else None
