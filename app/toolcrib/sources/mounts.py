"""The source of mounted tools: one MCP server or REST API for each entry in the settings."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeVar

from toolcrib.auth.vault import Vault
from toolcrib.calls.names import Tools, UnknownName
from toolcrib.calls.registry import SEARCH_TOOL, ToolRegistry, ToolSource
from toolcrib.core.background import every, import_late, in_thread
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ConfigError, ToolError, Unavailable, nearest
from toolcrib.core.files import RECHECK_SECONDS
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile, matches_tool
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import Settings, SettingsFile
from toolcrib.db import Database
from toolcrib.sources import store
from toolcrib.sources.credentials import Credentials
from toolcrib.sources.mcp.programs import Programs
from toolcrib.sources.mount import Listing, Mount, MountedTool, down
from toolcrib.sources.names import reaches, server_patterns, unknown_in
from toolcrib.sources.pins import ListedMount, LockFile, listing_of
from toolcrib.sources.settings import (
    BLOCKS,
    MOUNTED_BY,
    ApiSettings,
    Entry,
    MountSettings,
    read_entries,
    safe_name,
)
from toolcrib.toolkit.schema_tool import SchemaTool
from toolcrib.toolkit.tool import Action, Finding, Tool

log = logging.getLogger(__name__)
T = TypeVar("T")


class MountState(NamedTuple):
    name: str
    kind: str
    state: Literal["up", "starting", "down", "disabled", "faulty"]
    fault: str | None
    """Why it is down, or why it is stopped for some profiles."""
    tools: list[str]
    warnings: list[str]


class Mounts(ToolSource):
    """Keeps one mount for each entry, in step with the settings."""

    sections = {(key,): dict[str, model] for key, model in BLOCKS.items()}  # type: ignore[valid-type]

    def __init__(
        self,
        home: Home,
        settings: SettingsFile,
        profiles: Profiles,
        db: Database,
        registry: ToolRegistry,
        vault: Vault,
        programs: Programs,
    ) -> None:
        super().__init__()
        self.mounts: dict[str, Mount] = {}
        self.credentials = Credentials(vault, settings)
        self.home = home
        self.programs = programs
        self.lock_file = LockFile(home)
        self._settings = settings
        self._profiles = profiles
        self._db = db
        self._registry = registry
        self._taken = {SEARCH_TOOL, *registry.tools}
        self._document: Settings | None = None
        self._entries: dict[str, Entry] = {}
        self._checked: dict[str, tuple[Profile, Tools, dict[Mount, list[UnknownName]]]] = {}
        self._runs: dict[str, asyncio.Future[Any]] = {}
        self._background: set[asyncio.Future[Any]] = set()
        self._pins: object = None
        self._withheld: dict[str, MountedTool] = {}
        """The tools that differ from their pins."""
        self._running = self._has_database = False

    @asynccontextmanager
    async def running(self, has_database: bool = True) -> AsyncIterator[None]:
        self._running, self._has_database = True, has_database
        try:
            await self._follow_settings()
            async with every(RECHECK_SECONDS, self._follow_settings):
                yield
        finally:
            self._running = False
            for name in [*self.mounts]:
                self._stop_mount(name)
            await asyncio.gather(*self._background, return_exceptions=True)
            self.programs.launcher.close()

    def entries(self) -> dict[str, Entry]:
        """The entries of the settings, by name. While the file is broken, the last good ones."""
        with suppress(ConfigError):
            if (document := self._settings.document()) is not self._document:
                before, self._entries = self._entries, read_entries(document)
                self._document = document  # last, since a thread may ask meanwhile
                if _prefixes(self._entries) != _prefixes(before):
                    self._profiles.forget()
        return self._entries

    async def _follow_settings(self) -> None:
        """Stop the mounts whose entries changed or went, and start the missing ones."""
        if not self._running:
            return
        if (pins := self.lock_file.get()) is not self._pins:
            self._pins = pins
            self._publish()
        wanted = self.entries()
        for name, mount in [*self.mounts.items()]:
            if name not in wanted or mount.settings != wanted[name].settings:
                self._stop_mount(name)
                self._publish()
        for name, (_, prefix, settings) in wanted.items():
            if name in self.mounts or isinstance(settings, ConfigError) or not settings.is_on:
                continue
            if isinstance(settings, ApiSettings):
                kind = (await import_late("toolcrib.sources.openapi.api")).Api
            elif os.environ.get(MOUNTED_BY) != str(self.home.root):
                kind = (await import_late("toolcrib.sources.mcp.server")).Server
            else:  # a pasted block may name `toolcrib mcp` itself, which must not start it again
                continue
            if self._running and name not in self.mounts:
                self.mounts[name] = kind(name, prefix, settings, self)
                self._runs[name] = self._in_background(self.mounts[name].run())

    def _stop_mount(self, name: str) -> None:
        del self.mounts[name]
        self._runs.pop(name).cancel()

    def use_listings(self, last_seen: dict[str, Listing]) -> list[str]:
        """Start nothing, and take each mount's tools from its pins, or else from `last_seen`.

        Returns the mounts that have neither. Raises ConfigError for a broken file.
        """
        document, listings = self._settings.document(), last_seen | self.lock_file.read()
        for given in map(document.data.get, BLOCKS):
            for name, entry in given.items() if isinstance(given, dict) else ():
                # From the entry as it is written, since its variables need not be set here.
                prefix = entry.get("prefix") if isinstance(entry, dict) else None
                if (name := safe_name(name)) in listings:
                    prefix = f"{name}__" if prefix is None else str(prefix)
                    self.mounts[name] = ListedMount(name, prefix, listings[name])
                    self._entries[name] = self.entries()[name]._replace(prefix=prefix)
        self._publish()
        return [name for name in self.entries() if name not in self.mounts]

    def note_change(self, mount: Mount) -> None:
        """Publish a mount's new tools, log its faults, and record the change."""
        self._publish()
        if self.mounts.get(mount.name) is mount:
            # On a thread, since it may have to read every profile again.
            self._in_background(in_thread(partial(self._log_faults, mount)))
            if listing := listing_of(mount):
                pins = self.lock_file.of(mount.name) or None
                self._in_background(self.in_database(store.note, mount.name, listing, pins))

    async def in_database(self, work: Callable[..., T], mount: str, *args: Any) -> T | None:
        """Run a function of `store` for a mount, which works on without a database."""
        try:
            return await self._db.write(work, mount, *args) if self._has_database else None
        except Unavailable as error:
            log.warning("The tools of '%s' cannot be recorded or recalled. %s", mount, error)
            return None

    def _publish(self) -> None:
        """Give the registry every mount's tools, in the same order on each worker.

        A tool whose name is taken is left out. Under another name, its restrictions would miss it.
        """
        tools = [tool for each in sorted(self.mounts) for tool in self.mounts[each].tools]
        self.tools, self._withheld = {}, {}
        for tool in sorted(tools, key=lambda each: each.name != each.full_name):
            pins = self.lock_file.of(tool.mount.name)
            tool.is_pinned = pins is not None and pins.get(tool.listed["name"]) == tool.listed
            if pins is not None and not tool.is_pinned:
                self._withheld[tool.name] = tool
            elif tool.name not in self._taken and tool.name not in self._withheld:
                self.tools.setdefault(tool.name, tool)
        self.changed()
        if not all(entry.prefix for entry in self._entries.values()):
            self._profiles.forget()  # with no prefix, only the list shows which names are misspelt

    def _in_background(self, work: Awaitable[Any]) -> asyncio.Future[Any]:
        self._background.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._background.discard)
        return task

    async def before_call(self, profile: Profile, caller: Caller, name: str) -> None:
        tool = self._registry.tools.get(name)
        if isinstance(tool, MountedTool) and matches_tool(profile.allowed_tools, name):
            seen = tool.as_seen_by(profile, caller)
            is_known = seen is not None and not seen.is_placeholder
            await tool.mount.before_call(profile, caller, is_known=is_known)
        elif tool is None and matches_tool(profile.allowed_tools, name):
            for mount in await self._reached_by(profile):
                if name.startswith(mount.prefix):
                    # With no prefix, any typo would ask for a login.
                    is_known = bool(mount.tools) and not mount.prefix
                    await mount.before_call(profile, caller, is_known=is_known)

    async def before_listing(self, profile: Profile, caller: Caller | None) -> None:
        mounts = await self._reached_by(profile)
        await asyncio.gather(*(each.before_listing(profile, caller) for each in mounts))

    async def _reached_by(self, profile: Profile) -> list[Mount]:
        await self._follow_settings()
        return [m for m in self.mounts.values() if reaches(profile.allowed_tools, m.prefix)]

    async def before_hold(self, caller: Caller, tool: Tool[Any]) -> None:
        if isinstance(tool, MountedTool):
            await self.check_login(tool.mount.name, caller)

    async def check_login(self, name: str, caller: Caller) -> None:
        """Raise ToolError if the mount lacks a secret or a login of the caller's."""
        if mount := self.mounts.get(name):
            await self.credentials.of(name, mount.settings, caller)

    def used_by(self, profile: Profile) -> dict[str, MountSettings]:
        """The mounts of which the profile has anything, or may have once they are up."""
        named, used = server_patterns([*profile.mcp.resources, *profile.mcp.prompts]), {}
        for name, (_, prefix, settings) in self.entries().items():
            allowed, tools = profile.allowed_tools, getattr(self.mounts.get(name), "tools", ())
            has_tools = any(matches_tool(allowed, tool.name) for tool in tools)
            may_have = not tools and reaches(allowed, prefix) and f"!{prefix}*" not in allowed
            is_used = has_tools or may_have or matches_tool(named, name)
            if is_used and isinstance(settings, MountSettings):
                used[name] = settings
        return used

    def stand_in(self, name: str) -> Tool[Any] | None:
        if tool := self._withheld.get(name):
            return _StandIn(name, self.lock_file.why_withheld(tool.mount.name))
        for key, entry in self.entries().items():
            if name.startswith(entry.prefix) and not (
                key in self.mounts and self.mounts[key].is_up
            ):
                if isinstance(entry.settings, MountSettings) and entry.settings.is_on:
                    return _StandIn(name, down(key))
                why = f"The mount '{key}' is turned off, or its settings have a fault."
                fix = "Do not try again: the operator must mend it, with 'toolcrib doctor'."
                return _StandIn(name, ToolError("UNAVAILABLE", f"{why} {fix}"))
        return None

    def servers_named(self, profile: Profile, kind: str) -> list[Any]:
        """The servers whose "resources" or "prompts" the profile's `mcp` names."""
        patterns = server_patterns(getattr(profile.mcp, kind))
        named = (self.mounts[name] for name in sorted(self.mounts) if matches_tool(patterns, name))
        return [each for each in named if each.is_server and not self._stop(profile, each)]

    # The names in profiles. A restriction that misses a mount's tools stops that mount.

    def may_name(self, pattern: str) -> bool:
        """Whether a name in a profile could be a mounted tool's, whatever is up at the moment."""
        for name, entry in self.entries().items():
            if reaches([pattern], f"{name}__"):
                return True
            is_listed = name in self.mounts and self.mounts[name].tools
            # A short prefix must not hide a typo in the name of a tool that is not mounted.
            if reaches([pattern], entry.prefix) and (entry.prefix or not is_listed):
                return not nearest(pattern.partition(".")[0], self._taken, 0.75)
        return False

    def check_names(self, profile: Profile, tool: Tool[Any]) -> None:
        if isinstance(tool, MountedTool) and (problem := self._stop(profile, tool.mount)):
            raise ToolError("UNAVAILABLE", f"profiles/{profile.id}.yaml: {problem}")

    def unknown_names(self, profile: Profile) -> list[UnknownName]:
        found = (it for mount in self.mounts.values() for it in self._unknown_names(profile, mount))
        return list({it.problem: it for it in found}.values())

    def _stop(self, profile: Profile, mount: Mount) -> str | None:
        """Why the profile cannot use this mount, if so."""
        unknown = self._unknown_names(profile, mount)
        return next((each.problem for each in unknown if each.restricts), None)

    def _unknown_names(self, profile: Profile, mount: Mount) -> list[UnknownName]:
        """Cached until the profile or any tool changes, since every call asks."""
        tools, kept = self._registry.tools, self._checked.get(profile.id)
        if kept is None or kept[0] is not profile or kept[1] is not tools:
            kept = self._checked[profile.id] = profile, tools, {}
        if mount not in kept[2]:
            kept[2][mount] = unknown_in(profile, mount, self._withheld | tools, self._entries)
        return kept[2][mount]

    # For the log, `doctor` and the console.

    def states(self) -> list[MountState]:
        """Each entry, as this worker last found it. It may have to read every profile."""
        return [self.state(name) for name in sorted(self.entries())]

    async def diagnose(self) -> list[Finding]:
        if not self._running:
            async with self.running(has_database=False):  # the database may await its migration
                return await self.diagnose()
        await asyncio.gather(*(m.wait_for_check() for m in self.mounts.values() if not m.fault))
        findings = await self._faults_for_users()
        for name, kind, state, fault, tools, warnings in await in_thread(self.states):
            subject = f"{kind} {name}"
            if state == "up":
                findings.append(Finding(subject, "ok", f"Gives {len(tools)} tools."))
            if fault or state == "starting":
                silent = "It has not answered yet. If this lasts, check its entry in the settings."
                findings.append(Finding(subject, "failure", fault or silent))
            findings += [Finding(subject, "warning", each) for each in warnings]
        return findings

    async def _faults_for_users(self) -> list[Finding]:
        """A server that starts for its listing may still lack a grant in a user's sandbox."""
        profiles = (each.profile for each in (await in_thread(self._profiles.entries)).values())
        used = {name for each in profiles if each and each.per_user for name in self.used_by(each)}
        return [
            Finding(f"MCP server {name}", "failure", f"For users: {fault}")
            for name, mount in [*self.mounts.items()]
            if name in used and mount.is_up and (fault := await mount.fault_for_users())
        ]

    def state(self, name: str) -> MountState:
        entry = self.entries()[name]
        if isinstance(entry.settings, ConfigError):
            return MountState(name, entry.kind, "faulty", str(entry.settings), [], [])
        if not (mount := self.mounts.get(name)):
            state: Any = "starting" if entry.settings.is_on else "disabled"
            return MountState(name, entry.kind, state, None, [], [])
        state = "up" if mount.is_up else "down" if mount.fault else "starting"
        stops, warnings = self._faults(mount)
        fault = " ".join(filter(None, [mount.fault, *stops[:20]])) or None
        tools = [tool.name for tool in mount.tools if self.tools.get(tool.name) is tool]
        return MountState(name, entry.kind, state, fault, tools, warnings)

    def _faults(self, mount: Mount) -> tuple[list[str], list[str]]:
        """What stops the mount for a profile, and what only deserves a warning."""
        withheld = [tool.name for tool in mount.tools if self._withheld.get(tool.name) is tool]
        missing = (tool.name for tool in mount.tools if self.tools.get(tool.name) is not tool)
        taken = (name for name in missing if name not in withheld)
        clashes = [f"'{name}', as another tool has that name. Set a prefix." for name in taken]
        stops, warnings = [], [f"Left out {why}" for why in [*clashes, *mount.left_out][:20]]
        if isinstance(fault := self.lock_file.get(), ConfigError):
            stops.append(str(fault))
        elif withheld:
            problem = f"New or changed, and so neither listed nor run: {', '.join(withheld[:20])}."
            warnings.append(f"{problem} Read them, and then run 'toolcrib pin {mount.name}'.")
        for id, entry in self._profiles.entries().items():
            for each in self._unknown_names(entry.profile, mount) if entry.profile else ():
                if each.restricts:
                    stops.append(f"It is stopped for the profile {id}, by {each.problem}")
                else:
                    warnings.append(f"Profile {id}, {each.problem}")
        return stops, warnings

    def _log_faults(self, mount: Mount) -> None:
        for fault in chain(*self._faults(mount)):
            log.warning("%s %s: %s", mount.settings.kind, mount.name, fault)


def _prefixes(entries: dict[str, Entry]) -> dict[str, str]:
    return {name: entry.prefix for name, entry in entries.items()}


class _StandIn(SchemaTool):
    """Answers for any name under a mount whose tools are not known."""

    def __init__(self, name: str, answer: ToolError) -> None:
        super().__init__(name, "", {}, self._refuse)
        self._answer = answer

    def validate(self, chosen: Action, arguments: dict[str, Any]) -> Any:
        self._refuse()

    def _refuse(self, *_: object) -> Any:
        raise self._answer
