"""The servers under `mcp_servers`, kept in step with the settings, and their tools as ours."""

import asyncio
import hashlib
import logging
import os
import re
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolcrib.calls.call import Call
from toolcrib.calls.registry import ToolRegistry
from toolcrib.calls.source import ToolSource
from toolcrib.core.background import every
from toolcrib.core.errors import ConfigError, did_you_mean
from toolcrib.core.files import RECHECK_SECONDS
from toolcrib.core.profile import Profile, names_call
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import Document, SettingsFile
from toolcrib.db import Database
from toolcrib.sources.mcp.server import Server, down
from toolcrib.sources.mcp.settings import MOUNTED_BY, ServerSettings
from toolcrib.toolkit.schema_tool import SchemaTool
from toolcrib.toolkit.tool import Action, Finding, Tool

if TYPE_CHECKING:
    from mcp import types

log = logging.getLogger(__name__)

LIST_WAIT_SECONDS = 5
NAME_CHARS = 64


class MountedTool(SchemaTool):
    def __init__(self, name: str, server: Server, listed: "types.Tool") -> None:
        hints = listed.annotations
        read_only = bool(hints and hints.read_only_hint)
        super().__init__(
            name,
            server.settings.without_secrets(listed.description or listed.title or ""),
            server.settings.without_secrets(listed.input_schema),
            lambda arguments, ctx: server.call(listed.name, arguments),
            timeout=server.settings.timeout_seconds,
            read_only=read_only,
            destructive=not read_only and not (hints and hints.destructive_hint is False),
        )
        self.server = server

    def validate(self, chosen: Action, arguments: dict[str, Any]) -> Any:
        # Refused this early, the call uses up no idempotency key and asks for no approval.
        if self.server.client is None:
            raise down(self.server.name)
        return super().validate(chosen, arguments)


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
        self._db = db
        self._registry = registry
        self._home = home
        self._settings = settings
        self._profiles = profiles
        self._document: Document | None = None
        self._entries: dict[str, ServerSettings | ConfigError] = {}
        self._servers: dict[str, Server] = {}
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

    def may_name(self, pattern: str) -> bool:
        """Whether a name in a profile could be a mounted tool's, whatever is up at the moment."""
        return any(_reaches([pattern], name) for name in self._read())

    def stand_in(self, tool: str) -> Tool[Any] | None:
        """For a name under a server that is down, and whose tools are therefore not known."""
        name = next((name for name in self._read() if tool.startswith(f"{name}__")), None)
        if name is None or (name in self._servers and self._servers[name].client):
            return None
        return _Down(tool, name)

    async def before_calls(self, calls: Sequence[Call]) -> None:
        """Give their servers, if down or in doubt, a moment to come up."""
        tools = [(call.profile, call.tool.removeprefix("functions.")) for call in calls]
        for name, server in list(self._servers.items()):
            if any(t.startswith(f"{name}__") and names_call(p.allowed_tools, t) for p, t in tools):
                await server.settle()

    async def before_listing(self, profile: Profile) -> None:
        """Clients list once, as they start, and would miss a server that is a moment late."""
        for server in list(self._servers.values()):
            new = time.monotonic() - server.created_at < LIST_WAIT_SECONDS and not server.fault
            if new and _reaches(profile.allowed_tools, server.name):
                await server.settle(LIST_WAIT_SECONDS)

    async def diagnose(self) -> list[Finding]:
        if not self._running:
            async with self.running():
                return await self.diagnose()
        servers = list(self._servers.values())
        await asyncio.gather(*(server.settle() for server in servers if not server.fault))
        faults = [(n, e) for n, e in self._read().items() if isinstance(e, ConfigError)]
        findings = [Finding(f"MCP server {n}", "failure", str(fault)) for n, fault in faults]
        for server in servers:
            subject = f"MCP server {server.name}"
            if server.client:
                findings.append(Finding(subject, "ok", f"Gives {len(server.tools)} tools."))
                findings += [Finding(subject, "warning", slip) for slip in self._slips(server)]
            else:
                silent = "It has not answered yet. If this lasts, check its entry in the settings."
                findings.append(Finding(subject, "failure", server.fault or silent))
        return findings

    def _read(self) -> dict[str, ServerSettings | ConfigError]:
        """While the file is broken, the servers stay as they were."""
        with suppress(ConfigError):
            if (document := self._settings.document()) is not self._document:
                self._document, before = document, set(self._entries)
                self._entries = dict(_entries(document))
                if set(self._entries) != before:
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
                self._servers[name] = Server(name, entry, self._home, self._publish)

    def _publish(self, changed: Server) -> None:
        """List the tools in one order on every worker."""
        tools: dict[str, Tool[Any]] = {}
        for _, server in sorted(self._servers.items()):
            for listed in server.tools:
                name = _tool_name(server.name, listed.name, [each.name for each in server.tools])
                tools.setdefault(name, MountedTool(name, server, listed))
        self.tools = tools
        self.changed()
        if changed.name in self._servers:
            for slip in self._slips(changed):
                log.warning("%s", slip)

    def _slips(self, server: Server) -> Iterator[str]:
        """Names under this server that match none of its tools."""
        for profile_id, entry in self._profiles.entries().items():
            for key in ("require_approval", "allowed_tools"):
                for name in getattr(entry.profile, key, ()):
                    under = name.startswith(f"{server.name}__")
                    if under and not any(names_call([name], tool) for tool in self.tools):
                        hint = did_you_mean(name, self.tools) or " Correct it, or remove it."
                        yield f"Profile {profile_id}, {key}: no tool is '{name}'.{hint}"


class _Down(Tool):
    def __init__(self, name: str, server: str) -> None:
        self.name = name

        def refuse(*_: object) -> Any:
            raise down(server)

        self.actions = {"": Action("", "", {}, refuse, refuse)}


def _entries(document: Document) -> Iterator[tuple[str, ServerSettings | ConfigError]]:
    """Each is checked alone, so a faulty one stops no other."""
    for key in ("mcpServers", "mcp_servers"):
        block = document.data.get(key) or {}
        for name in block if isinstance(block, dict) else [key]:
            prefix = re.sub(r"^(?=[\d-])", "_", _safe(name))  # Gemini wants a letter or _ first
            try:
                yield prefix, document.section(ServerSettings, key, name)
            except ConfigError as fault:
                log.error("%s", fault)
                yield prefix, fault


def _reaches(patterns: Iterable[str], server: str) -> bool:
    heads = ((re.split(r"[*?[]", pattern)[0], pattern) for pattern in patterns)
    prefix = f"{server}__"
    return any(h.startswith(prefix) or (h != whole and prefix.startswith(h)) for h, whole in heads)


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _tool_name(server: str, tool: str, siblings: list[str]) -> str:
    """A name that every provider takes. One that is too long, or would clash, ends in a hash."""
    name = f"{server}__{_safe(tool)}"
    clashes = tool != _safe(tool) and [_safe(each) for each in siblings].count(_safe(tool)) > 1
    if clashes or len(name) > NAME_CHARS:
        return f"{name[: NAME_CHARS - 7]}_{hashlib.sha256(tool.encode()).hexdigest()[:6]}"
    return name
