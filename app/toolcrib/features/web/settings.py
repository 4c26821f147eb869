"""`tool_config.web_search`, which also holds the address guard of bash and of started servers."""

import re
from functools import cached_property
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from toolcrib.core.config import StrictModel
from toolcrib.core.settings import SettingsFile
from toolcrib.net.addresses import AddressGuard, split_host


class Mode(StrictModel):
    pages: int = Field(ge=0, le=20)
    """How many results to fetch. 0 gives snippets alone."""
    return_count: int = Field(ge=1, le=20)
    """How many results to return."""
    word_limit: int = Field(ge=1, le=100_000)
    """The most words to return of each page."""


MODES = {
    "fast": Mode(pages=2, return_count=2, word_limit=1200),
    "normal": Mode(pages=5, return_count=3, word_limit=1500),
    "deep": Mode(pages=8, return_count=5, word_limit=3000),
}


def _hosts(value: object) -> list[str]:
    """From a list, or from one string with commas, semicolons or line breaks."""
    listed = value if isinstance(value, list) else re.split(r"[,;\s]", str(value or ""))
    hosts = [host for entry in listed if (host := str(entry).strip())]
    for number, host in enumerate(hosts, 1):
        try:
            split_host(host)
        except ValueError:
            raise ValueError(f"Entry {number} should be a host, or host:port") from None
    return hosts


class WebSearchSettings(StrictModel):
    searxng_url: str = "http://127.0.0.1:8080"
    """Your SearXNG. `SEARXNG_URL` overrides it."""
    require_justification: bool = True
    """Whether a search must pass the Knowledge Gate."""
    ignored_sites: Annotated[list[str], BeforeValidator(_hosts)] = []
    """Hosts that are never listed or fetched, with their subdomains."""
    allow_private_hosts: Annotated[list[str], BeforeValidator(_hosts)] = []
    """Exceptions to the address guard, each `host` or `host:port`."""
    browser: str | None = None
    """The path of Chromium or Chrome, if it is not on `PATH`."""
    timeout: float = Field(15, gt=0, le=45)
    """Seconds to fetch and read pages."""
    modes: dict[str, Mode] = MODES
    """Changes to `fast`, `normal` and `deep`, such as `{"fast": {"word_limit": 600}}`."""

    @field_validator("modes", mode="before")
    @classmethod
    def _over_the_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        changed = {
            name: MODES[name].model_dump() | mode
            for name, mode in given.items()
            if name in MODES and isinstance(mode, dict)
        }
        return MODES | given | changed

    @property
    def ignored_hosts(self) -> list[str]:
        """What `ignored_sites` comes to: a URL's whole host, with its subdomains and no more."""
        return list(dict.fromkeys(split_host(entry)[0] for entry in self.ignored_sites))

    @cached_property
    def guard(self) -> AddressGuard:
        return AddressGuard(tuple(self.ignored_sites), tuple(self.allow_private_hosts))


def address_guard(file: SettingsFile) -> AddressGuard:
    """As the settings stand now. Raises ConfigError if any of the section is wrong."""
    return file.section(WebSearchSettings, "tool_config", "web_search").guard
