"""The servers under `mcp_servers`, kept in step with the settings, and their tools as ours."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from toolcrib.calls.call import Call
from toolcrib.calls.registry import ToolRegistry
from toolcrib.calls.source import ToolSource
from toolcrib.core.background import every
from toolcrib.core.errors import ConfigError, did_you_mean, nearest
from toolcrib.core.files import RECHECK_SECONDS
from toolcrib.core.profile import Profile, names_call
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import Document, SettingsFile
from toolcrib.db import Database
from toolcrib.sources.mcp.entries import read_entries, unread_parts
from toolcrib.sources.mcp.server import Server
from toolcrib.sources.mcp.settings import MOUNTED_BY, ServerSettings
from toolcrib.sources.mcp.tool import Down, MountedTool, tools_of
from toolcrib.sources.mounts import mount_name, prefix_of, reaches
from toolcrib.toolkit.repair import repair_name
from toolcrib.toolkit.schema_tool import names_of
from toolcrib.toolkit.tool import Finding, Tool

log = logging.getLogger(__name__)

LIST_WAIT_SECONDS = 25  # most clients give a list 30


class ServerState(NamedTuple):
    name: str
    state: Literal["up", "starting", "down", "disabled", "faulty"]
    fault: str | None
    tools: list[str]


class Mounts(ToolSource):
    replaces = False
    sections = {(name,): dict[str, ServerSettings] for name in ("mcp_servers", "mcpServers")}

    def __init__(
        self,
        home: Path,
        settings: SettingsFile,
        profiles: Profiles,
        db: Database,
        registry: ToolRegistry,
    ) -> None:
        super().__init__()
        self._home = home
        self._settings = settings
        self._profiles = profiles
        self._db = db
        self._registry = registry
        self._document: Document | None = None
        self._entries: dict[str, ServerSettings | ConfigError] = {}
        self._servers: dict[str, Server] = {}
        self._tools_of: dict[str, list[MountedTool]] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._running = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._running = True
        try:
            await self._follow_settings()
            async with every(RECHECK_SECONDS, self._follow_settings):
                yield
        finally:
            self._running = False
            await asyncio.gather(*self._stopping, *(s.stop() for s in self._servers.values()))
            self._servers.clear()

    def states(self) -> list[ServerState]:
        """Each server in the settings, as this worker last found it."""
        return [self._state(name, entry) for name, entry in sorted(self._read().items())]

    def named(self, names: Sequence[str]) -> list[Server]:
        """The servers of a profile's `mcp.resources` or `mcp.prompts`."""
        patterns = [name if {*name} & {*"*?[!"} else mount_name(name) for name in names]
        return [each for name, each in sorted(self._servers.items()) if names_call(patterns, name)]

    def may_name(self, pattern: str) -> bool:
        """Whether a name in a profile could be a mounted tool's, whatever is up at the moment."""
        for name, entry in self._read().items():
            prefix = prefix_of(name, entry)
            if reaches([pattern], f"{name}__"):
                return True
            # A short prefix also covers a slip in another tool's name, which must be reported.
            if reaches([pattern], prefix) and (prefix or name not in self._tools_of):
                others = (n for n, t in self._registry.tools.items() if type(t) is not MountedTool)
                if not nearest(pattern.partition(".")[0], others, 0.75):
                    return True
        return False

    def stand_in(self, tool: str) -> Tool[Any] | None:
        """For a name under a server that is down, and whose tools are therefore not known."""
        for name, entry in self._read().items():
            is_up = name in self._servers and self._servers[name].connection
            if tool.startswith((f"{name}__", prefix_of(name, entry))) and not is_up:
                return Down(tool, name)
        return None

    async def before_calls(self, calls: Sequence[Call]) -> None:
        """Give their servers, if down or in doubt, a moment to come up."""
        for call in calls if self._servers else ():
            for server in self._servers_for(call):
                await server.settle()

    async def before_listing(self, profile: Profile) -> None:
        """Clients list once, as they start, and would miss a server that is a moment late."""
        for server in list(self._servers.values()):
            new = time.monotonic() - server.created_at < LIST_WAIT_SECONDS and not server.fault
            shown = reaches(profile.allowed_tools, f"{server.name}__", server.prefix)
            if shown and (server.needs_login or (new and server.tools is None)):
                await server.settle(LIST_WAIT_SECONDS)

    async def diagnose(self) -> list[Finding]:
        if not self._running:
            async with self.running():
                return await self.diagnose()
        servers = self._servers.values()
        await asyncio.gather(*(server.settle() for server in servers if not server.fault))
        findings = list(unread_parts(self._document)) if self._document else []
        for name, state, fault, tools in self.states():
            subject = f"MCP server {name}"
            if state == "up":
                findings.append(Finding(subject, "ok", f"Gives {len(tools)} tools."))
                findings += [Finding(subject, "warning", each) for each in self._warnings(name)]
            elif state != "disabled":
                silent = "It has not answered yet. If this lasts, check its entry in the settings."
                findings.append(Finding(subject, "failure", fault or silent))
        for profile in self._working_profiles():
            for name in sorted({*profile.mcp.resources, *profile.mcp.prompts}):
                if not name.startswith("!") and not self.named([name]):
                    detail = f"mcp: no server is '{name}'.{did_you_mean(name, self._servers)}"
                    findings.append(Finding(f"profile {profile.id}", "warning", detail))
        return findings

    def _state(self, name: str, entry: ServerSettings | ConfigError) -> ServerState:
        if isinstance(entry, ConfigError):
            return ServerState(name, "faulty", str(entry), [])
        if entry.disabled:
            return ServerState(name, "disabled", None, [])
        server, tools = self._servers.get(name), self._tools_of.get(name, [])
        fault, is_up = (server.fault, server.connection) if server else (None, None)
        state: Any = "up" if is_up else "down" if fault else "starting"
        return ServerState(name, state, fault, [tool.name for tool in tools])

    def _servers_for(self, call: Call) -> list[Server]:
        name, allowed = repair_name(call.tool, []), call.profile.allowed_tools
        if call.route_tool:
            return []
        tool = self._registry.tools.get(name) or self.tools.get(name)
        if isinstance(tool, MountedTool):
            return [tool.server] if names_call(allowed, names_of(tool)) else []
        starts = {server: (f"{server.name}__", server.prefix) for server in self._servers.values()}
        unknown = (server for server in starts if not tool and name.startswith(starts[server]))
        return [server for server in unknown if reaches(allowed, *starts[server])]

    def _read(self) -> dict[str, ServerSettings | ConfigError]:
        """While the file is broken, the servers stay as they were."""
        with suppress(ConfigError):
            if (document := self._settings.document()) is not self._document:
                self._document, before = document, _prefixes(self._entries)
                self._entries = read_entries(document)
                if _prefixes(self._entries) != before:
                    self._profiles.forget()
        return self._entries

    async def _follow_settings(self) -> None:
        wanted = self._read()
        if os.environ.get(MOUNTED_BY) == str(self._home):
            return  # a pasted block names `toolcrib mcp` itself, which would never end
        for name, server in list(self._servers.items()):
            if server.settings != wanted.get(name):
                self._publish(self._servers.pop(name))
                self._stopping.add(task := asyncio.create_task(server.stop()))
                task.add_done_callback(self._stopping.discard)
        for name, entry in wanted.items():
            if isinstance(entry, ServerSettings) and not (entry.disabled or name in self._servers):
                self._servers[name] = Server(name, entry, self._home, self._db, self._publish)

    def _publish(self, changed: Server) -> None:
        """List the tools in one order on every worker. The registry settles clashes of names."""
        self._tools_of.pop(changed.name, None)
        if self._servers.get(changed.name) is changed:
            self._tools_of[changed.name] = tools_of(changed)
        self.tools = {t.full_name: t for _, tools in sorted(self._tools_of.items()) for t in tools}
        self.changed()
        if not changed.prefix:
            self._profiles.forget()
        for warning in self._warnings(changed.name) if changed.name in self._tools_of else ():
            log.warning("%s", warning)

    def _warnings(self, name: str) -> Iterator[str]:
        """Tools that are left out, and names under this server that match none of its tools."""
        server, tools = self._servers[name], self._tools_of[name]
        for odd in sorted(server.connection.left_out) if server.connection else ():
            yield f"'{odd}' is left out, as it is not a valid tool."
        for profile in self._working_profiles():
            for key in ("require_approval", "allowed_tools"):
                for pattern in getattr(profile, key):
                    under = pattern.startswith((f"{name}__", server.prefix or f"{name}__"))
                    if under and not any(names_call([pattern], names_of(t)) for t in tools):
                        hint = (
                            did_you_mean(pattern, (tool.name for tool in tools))
                            or " Correct it, or remove it."
                        )
                        yield f"Profile {profile.id}, {key}: no tool is '{pattern}'.{hint}"

    def _working_profiles(self) -> list[Profile]:
        entries = self._profiles.entries().values()
        return [entry.profile for entry in entries if isinstance(entry.profile, Profile)]


def _prefixes(entries: dict[str, ServerSettings | ConfigError]) -> dict[str, str]:
    return {name: prefix_of(name, entry) for name, entry in entries.items()}
