"""A source whose tools come from entries in the settings: MCP servers, or REST APIs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

from toolcrib.calls.registry import ToolRegistry
from toolcrib.calls.source import ToolSource
from toolcrib.core.background import every, in_thread
from toolcrib.core.errors import ConfigError, ToolError, did_you_mean, nearest
from toolcrib.core.files import RECHECK_SECONDS
from toolcrib.core.profile import Profile, matches_tool
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import Document, SettingsFile
from toolcrib.sources.mounts import MountSettings, mount_name, prefix_of, reaches
from toolcrib.toolkit.schema_tool import SchemaTool, names_of
from toolcrib.toolkit.tool import Action, Finding, Tool

log = logging.getLogger(__name__)

LIST_WAIT_SECONDS = 25  # most clients give a list 30


class MountState(NamedTuple):
    name: str
    state: Literal["up", "starting", "down", "disabled", "faulty"]
    fault: str | None
    tools: list[str]


class Mount(Protocol):
    """One running MCP server or REST API."""

    @property
    def settings(self) -> MountSettings: ...
    @property
    def fault(self) -> str | None: ...
    @property
    def tools(self) -> Sequence[SchemaTool]: ...
    @property
    def left_out(self) -> Sequence[str]: ...
    async def stop(self) -> None: ...


S = TypeVar("S", bound=MountSettings)
M = TypeVar("M", bound=Mount)


def read_block(
    document: Document, model: type[S], key: str, block: object
) -> dict[str, S | ConfigError]:
    """The entries under one key of the settings. Each is checked alone, so a fault stops one."""
    entries: dict[str, S | ConfigError] = {}
    for name in block if isinstance(block, dict) else [key] if block else []:
        try:
            entries[mount_name(name)] = document.section(model, key, name)
        except ConfigError as fault:
            log.error("%s", fault)
            entries[mount_name(name)] = fault
    return entries


class MountSource(ToolSource, Generic[S, M]):
    """Keeps one mount for each entry, in step with the settings."""

    replaces = False
    kind: ClassVar[str]

    def __init__(self, settings: SettingsFile, profiles: Profiles, registry: ToolRegistry) -> None:
        super().__init__()
        self.mounts: dict[str, M] = {}
        self._settings = settings
        self._profiles = profiles
        self._registry = registry
        self._document: Document | None = None
        self._entries: dict[str, S | ConfigError] = {}
        self._background: set[asyncio.Task[None]] = set()
        self._running = False

    def read_entries(self, document: Document) -> dict[str, S | ConfigError]:
        raise NotImplementedError

    def start(self, name: str, entry: S) -> M | None:
        """A mount, which calls `publish(name)` whenever its tools have changed."""
        raise NotImplementedError

    def unavailable(self, name: str) -> ToolError:
        """The answer to a call under this name while its mount is not up."""
        raise NotImplementedError

    async def first_tries(self) -> None:
        """Wait until each mount is known to be up or down."""
        raise NotImplementedError

    def is_up(self, mount: M) -> bool:
        return bool(mount.tools)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._running = True
        try:
            await self.follow_settings()
            async with every(RECHECK_SECONDS, self.follow_settings):
                yield
        finally:
            self._running = False
            stops = (each.stop() for each in self.mounts.values())
            await asyncio.gather(*self._background, *stops)
            self.mounts.clear()

    def entries(self) -> dict[str, S | ConfigError]:
        """The entries of the settings, by name. While the file is broken, the last good ones."""
        with suppress(ConfigError):
            if (document := self._settings.document()) is not self._document:
                self._document, before = document, self._prefixes()
                self._entries = self.read_entries(document)
                if self._prefixes() != before:
                    self._profiles.forget()
        return self._entries

    async def follow_settings(self) -> None:
        """Stop the mounts whose entries changed or went, and start the missing ones."""
        wanted = self.entries() if self._running else {}
        for name, mount in list(self.mounts.items()):
            if mount.settings != wanted.get(name):
                self._in_background(self.mounts.pop(name).stop())
                self.publish(name)
        for name, entry in wanted.items():
            if isinstance(entry, ConfigError) or entry.disabled or name in self.mounts:
                continue
            if started := self.start(name, entry):
                self.mounts[name] = started

    def publish(self, name: str) -> None:
        """Give the registry every mount's tools, in the same order on each worker."""
        mounts = (self.mounts[each] for each in sorted(self.mounts))
        self.tools = {tool.full_name: tool for mount in mounts for tool in mount.tools}
        self.changed()
        if "" in self._prefixes().values():
            self._profiles.forget()  # with no prefix, only the list shows which names are misspelt
        if mount := self.mounts.get(name):
            # On a thread, since it may have to read every profile again.
            self._in_background(in_thread(lambda: self._log_warnings(name, mount)))

    def states(self) -> list[MountState]:
        """Each entry, as this worker last found it."""
        return [self._state(name, entry) for name, entry in sorted(self.entries().items())]

    def may_name(self, pattern: str) -> bool:
        """Whether a name in a profile could be a mounted tool's, whatever is up at the moment."""
        for name, entry in self.entries().items():
            prefix, mount = prefix_of(name, entry), self.mounts.get(name)
            if reaches([pattern], f"{name}__"):
                return True
            # A short prefix must not hide a typo in another tool's name.
            if reaches([pattern], prefix) and (prefix or not (mount and mount.tools)):
                others = self._registry.tools.keys() - {tool.name for tool in self.tools.values()}
                if not nearest(pattern.partition(".")[0], others, 0.75):
                    return True
        return False

    def stand_in(self, name: str) -> Tool[Any] | None:
        for key, entry in self.entries().items():
            if not (key in self.mounts and self.is_up(self.mounts[key])):
                for prefix in filter(name.startswith, (f"{key}__", prefix_of(key, entry))):
                    full_name = f"{key}__{name.removeprefix(prefix)}"
                    return _StandIn(name, full_name, self.unavailable(key))
        return None

    async def diagnose(self) -> list[Finding]:
        if not self._running:
            async with self.running():
                return await self.diagnose()
        await self.first_tries()
        findings = []
        for name, state, fault, tools in self.states():
            subject = f"{self.kind} {name}"
            if state == "up":
                findings.append(Finding(subject, "ok", f"Gives {len(tools)} tools."))
                warnings = self._warnings(name, self.mounts[name])
                findings += [Finding(subject, "warning", each) for each in warnings]
            if fault or state == "starting":
                silent = "It has not answered yet. If this lasts, check its entry in the settings."
                findings.append(Finding(subject, "failure", fault or silent))
        return findings

    def working_profiles(self) -> list[Profile]:
        entries = self._profiles.entries().values()
        return [entry.profile for entry in entries if isinstance(entry.profile, Profile)]

    def _state(self, name: str, entry: S | ConfigError) -> MountState:
        if isinstance(entry, ConfigError):
            return MountState(name, "faulty", str(entry), [])
        if entry.disabled or not (mount := self.mounts.get(name)):
            return MountState(name, "disabled" if entry.disabled else "starting", None, [])
        state: Any = "up" if self.is_up(mount) else "down" if mount.fault else "starting"
        return MountState(name, state, mount.fault, [tool.name for tool in mount.tools])

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    def _log_warnings(self, name: str, mount: M) -> None:
        for warning in self._warnings(name, mount):
            log.warning("%s %s: %s", self.kind, name, warning)

    def _warnings(self, name: str, mount: M) -> Iterator[str]:
        """Tools that are left out, and names under this mount that match none of its tools."""
        yield from (f"Left out {why}" for why in mount.left_out[:20])
        starts = (f"{name}__", prefix_of(name, mount.settings) or f"{name}__")
        known = [names_of(tool) for tool in self._registry.tools.values()]

        @cache  # many profiles have the same patterns
        def problem_with(pattern: str) -> str | None:
            if not pattern.startswith(starts) or any(matches_tool([pattern], n) for n in known):
                return None
            hint = did_you_mean(pattern, (tool.name for tool in mount.tools))
            return f"no tool is '{pattern}'.{hint or ' Correct it, or remove it.'}"

        for profile in self.working_profiles():
            lists = {key: rule.tools for key, rule in profile.all_rules.items()}
            lists |= {"allowed_tools": profile.allowed_tools, "arguments": [*profile.arguments]}
            for key, patterns in lists.items():
                for pattern in patterns:
                    if problem := problem_with(pattern.removeprefix("!").strip()):
                        yield f"Profile {profile.id}, {key}: {problem}"

    def _prefixes(self) -> dict[str, str]:
        return {name: prefix_of(name, entry) for name, entry in self._entries.items()}


class _StandIn(SchemaTool):
    """Answers for any name under a mount whose tools are not known."""

    def __init__(self, name: str, full_name: str, answer: ToolError) -> None:
        super().__init__(name, "", {}, self._refuse, full_name)
        self._answer = answer

    def validate(self, chosen: Action, arguments: dict[str, Any]) -> Any:
        self._refuse()

    def _refuse(self, *_: object) -> Any:
        raise self._answer
