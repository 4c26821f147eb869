"""The servers under `mcp_servers`, as a source of tools."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from toolcrib.calls.registry import ToolRegistry
from toolcrib.core.errors import ConfigError, ToolError, did_you_mean
from toolcrib.core.profile import Profile, matches_tool
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import Document, SettingsFile
from toolcrib.db import Database
from toolcrib.sources.mcp.entries import read_entries, unread_parts
from toolcrib.sources.mcp.exchange import Message
from toolcrib.sources.mcp.server import Server, down
from toolcrib.sources.mcp.settings import MOUNTED_BY, ServerSettings
from toolcrib.sources.mcp.tool import MountedTool, tools_of
from toolcrib.sources.mount_source import LIST_WAIT_SECONDS, MountSource
from toolcrib.sources.mounts import mount_name, reaches
from toolcrib.toolkit.tool import Finding


class Mounts(MountSource[ServerSettings, Server]):
    kind = "MCP server"
    sections = {(name,): dict[str, ServerSettings] for name in ("mcp_servers", "mcpServers")}

    def __init__(
        self,
        home: Path,
        settings: SettingsFile,
        profiles: Profiles,
        db: Database,
        registry: ToolRegistry,
    ) -> None:
        super().__init__(settings, profiles, registry)
        self._home = home
        self._db = db

    def read_entries(self, document: Document) -> dict[str, ServerSettings | ConfigError]:
        return read_entries(document)

    def start(self, name: str, entry: ServerSettings) -> Server | None:
        if os.environ.get(MOUNTED_BY) == str(self._home):
            return None  # a pasted block names `toolcrib mcp` itself, which would never end
        return Server(name, entry, self._home, self._db, self._tools_changed)

    def unavailable(self, name: str) -> ToolError:
        return down(name)

    def is_up(self, mount: Server) -> bool:
        return mount.connection is not None

    async def first_tries(self) -> None:
        await asyncio.gather(
            *(each.wait_for_check() for each in self.mounts.values() if not each.fault)
        )

    def named(self, names: Sequence[str]) -> list[Server]:
        """The servers of a profile's `mcp.resources` or `mcp.prompts`."""
        patterns = [name if {*name} & {*"*?[!"} else mount_name(name) for name in names]
        return [self.mounts[name] for name in sorted(self.mounts) if matches_tool(patterns, name)]

    async def before_call(self, profile: Profile, name: str) -> None:
        """Wait for the pending health check of this tool's server."""
        for server in self._servers_for(name, profile.allowed_tools) if self.mounts else ():
            await server.wait_for_check()

    async def before_listing(self, profile: Profile) -> None:
        """Clients list once, as they start, and would miss a server that is a moment late."""
        await self.follow_settings()
        for server in list(self.mounts.values()):
            is_new = time.monotonic() - server.created_at < LIST_WAIT_SECONDS
            is_starting = is_new and not (server.fault or server.connection)
            is_shown = reaches(profile.allowed_tools, f"{server.name}__", server.prefix)
            if is_shown and (is_starting or server.needs_login):
                await server.wait_for_check(LIST_WAIT_SECONDS)

    async def diagnose(self) -> list[Finding]:
        if not self._running:
            return await super().diagnose()
        findings = await super().diagnose()
        with suppress(ConfigError):
            findings += unread_parts(self._settings.document())
        for profile in self.working_profiles():
            for name in sorted({*profile.mcp.resources, *profile.mcp.prompts}):
                if not name.startswith("!") and not self.named([name]):
                    detail = f"mcp: no server is '{name}'.{did_you_mean(name, self.mounts)}"
                    findings.append(Finding(f"profile {profile.id}", "warning", detail))
        return findings

    async def _tools_changed(self, server: Server, listed: list[Message]) -> None:
        server.tools = await asyncio.to_thread(tools_of, server, listed)
        self.publish(server.name)

    def _servers_for(self, name: str, allowed: Sequence[str]) -> list[Server]:
        tool = self._registry.tools.get(name)
        if isinstance(tool, MountedTool):
            return [tool.server] if matches_tool(allowed, tool.name) else []
        starts = {server: (f"{server.name}__", server.prefix) for server in self.mounts.values()}
        unknown = (server for server in starts if not tool and name.startswith(starts[server]))
        return [server for server in unknown if reaches(allowed, *starts[server])]
