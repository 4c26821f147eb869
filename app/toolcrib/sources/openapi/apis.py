"""The APIs under `apis`, as a source of tools."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from toolcrib.calls.registry import ToolRegistry
from toolcrib.core.errors import ConfigError, ToolError
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import Document, SettingsFile
from toolcrib.sources.mount_source import LIST_WAIT_SECONDS, MountSource, read_block
from toolcrib.sources.mounts import prefix_of, reaches
from toolcrib.sources.openapi.settings import ApiSettings

if TYPE_CHECKING:
    from toolcrib.sources.openapi.api import Api


class Apis(MountSource[ApiSettings, "Api"]):
    kind = "API"
    sections = {("apis",): dict[str, ApiSettings]}

    def __init__(
        self, home: Home, settings: SettingsFile, profiles: Profiles, registry: ToolRegistry
    ) -> None:
        super().__init__(settings, profiles, registry)
        self._home = home

    def read_entries(self, document: Document) -> dict[str, ApiSettings | ConfigError]:
        return read_block(document, ApiSettings, "apis", document.data.get("apis"))

    def start(self, name: str, entry: ApiSettings) -> "Api":
        from toolcrib.sources.openapi.api import Api  # httpx is slow to import

        return Api(name, entry, self._home, partial(self.publish, name))

    def unavailable(self, name: str) -> ToolError:
        message = f"The API '{name}' is not mounted. 'toolcrib doctor' says why."
        return ToolError("UNAVAILABLE", message)

    async def first_tries(self) -> None:
        await self._wait_for(["*"])

    async def before_call(self, profile: Profile, name: str) -> None:
        if self.entries():
            await self._wait_for([name])

    async def before_listing(self, profile: Profile) -> None:
        await self._wait_for(profile.allowed_tools)

    async def _wait_for(self, patterns: Iterable[str]) -> None:
        """Wait for the first attempt to load each new API that these patterns could name."""
        await self.follow_settings()
        unknown = [each for each in patterns if each not in self._registry.tools]
        for name, api in list(self.mounts.items()):
            prefixes = f"{name}__", prefix_of(name, api.settings)
            if not api.tried.is_set() and reaches(unknown, *prefixes):
                with suppress(TimeoutError):
                    await asyncio.wait_for(api.tried.wait(), LIST_WAIT_SECONDS)
