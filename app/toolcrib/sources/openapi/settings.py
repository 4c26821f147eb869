"""One entry of `apis`."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, field_validator, model_validator

from toolcrib.core.errors import nearest
from toolcrib.sources.mounts import MountSettings

if TYPE_CHECKING:
    import httpx


class ApiSettings(MountSettings):
    openapi: str = Field(min_length=1)
    base_url: str = ""

    @classmethod
    def respelled(cls, entry: dict[str, Any]) -> dict[str, Any]:
        """Refuse a misspelt key. If `header` were ignored, the user would go unnamed."""
        for key in entry.keys() - cls.model_fields.keys() - {"enabled"}:
            if meant := nearest(key, [*cls.model_fields, "enabled"], cutoff=0.8):
                raise ValueError(f"'{key}' is no setting. Did you mean '{meant}'?")
        return super().respelled(entry)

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
        """What an API may echo: a header's variable of any name, and a URL's login in base64."""
        for value in self._variables.values():
            if any(value in header for header in self.headers.values()):
                yield "secret", value
        for url in map(web_address, self.addresses()):
            if url and url.userinfo:
                yield "password", b64encode(f"{url.username}:{url.password}".encode()).decode()


def web_address(text: str) -> "httpx.URL | None":
    import httpx  # slow to import, and most homes mount no API

    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, UnicodeError):
        return None
    return url if url.scheme in ("http", "https") and url.host else None
