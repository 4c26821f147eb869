"""A source whose tools come from entries in the settings: MCP servers, or REST APIs."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

from toolcrib.calls.names import Tools, UnknownName, patterns_of, unknown_names
from toolcrib.calls.registry import ToolRegistry
from toolcrib.calls.source import ToolSource
from toolcrib.core.background import every, in_thread
from toolcrib.core.errors import ConfigError, ToolError, nearest
from toolcrib.core.files import RECHECK_SECONDS
from toolcrib.core.profile import Profile, matches_tool
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import Document, SettingsFile
from toolcrib.sources.mounts import UNHASHED_CHARS, MountSettings, mount_name, prefix_of, reaches
from toolcrib.toolkit.schema_tool import SchemaTool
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
        self._checked: dict[str, tuple[Profile, Tools, dict[str, list[UnknownName]]]] = {}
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
        # On a thread, since it may have to read every profile again.
        self._in_background(in_thread(lambda: self._log_warnings(name)))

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

    def stopped_for(self, profile: Profile) -> dict[str, str]:
        """The mounts that this profile cannot use, each with the restriction that misses."""
        found = self._unknown_names(profile).items()
        return {name: each.problem for name, all in found for each in all[::-1] if each.restricts}

    def check_names(self, profile: Profile, tool: Tool[Any]) -> None:
        if isinstance(tool, SchemaTool):
            for name, problem in self.stopped_for(profile).items():
                if tool.full_name.startswith(f"{name}__"[:UNHASHED_CHARS]):
                    raise ToolError("UNAVAILABLE", f"profiles/{profile.id}.yaml: {problem}")

    def stand_in(self, name: str) -> Tool[Any] | None:
        for key, entry in self.entries().items():
            is_up = key in self.mounts and self.is_up(self.mounts[key])
            if not is_up and name.startswith((f"{key}__", prefix_of(key, entry))):
                return _StandIn(name, self.unavailable(key))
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
                findings += self._warnings(name)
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

    def _log_warnings(self, name: str) -> None:
        for each in self._warnings(name):
            log.warning("%s: %s", each.subject, each.detail)

    def _warnings(self, name: str) -> list[Finding]:
        """The tools that a mount leaves out, and the names in profiles that miss its tools."""
        left_out = mount.left_out[:20] if (mount := self.mounts.get(name)) else ()
        subject = f"{self.kind} {name}"
        found = [Finding(subject, "warning", f"Left out {why}") for why in left_out]
        for profile in self.working_profiles():
            for each in self._unknown_names(profile).get(name, ()):
                detail = f"Profile {profile.id}, {each.problem}"
                found.append(Finding(subject, "failure" if each.restricts else "warning", detail))
        return found

    def _unknown_names(self, profile: Profile) -> dict[str, list[UnknownName]]:
        """For each mount whose tools are known, the profile's names that miss them."""
        tools = self._registry.tools
        kept = self._checked.get(profile.id)
        if kept is None or kept[0] is not profile or kept[1] is not tools:
            unknown, found = [*unknown_names(profile, tools)], {}
            for name, mount in list(self.mounts.items()):
                prefix = prefix_of(name, mount.settings)
                lacking = (each for each in unknown if _is_under(each.patterns, name, prefix))
                found[name] = [*_under_full_names(profile, mount), *lacking] if mount.tools else []
            kept = self._checked[profile.id] = profile, tools, found
        return kept[2]

    def _prefixes(self) -> dict[str, str]:
        return {name: prefix_of(name, entry) for name, entry in self._entries.items()}


def _is_under(patterns: Sequence[str], name: str, prefix: str) -> bool:
    """Whether a pattern could be for this mount. With no prefix, any could but another mount's."""
    own = (each for each in patterns if prefix or "__" not in each)
    return reaches(patterns, f"{name}__") or reaches(own, prefix)


def _under_full_names(profile: Profile, mount: Mount) -> Iterator[UnknownName]:
    """The patterns and conditions that say `MOUNT__tool`, where a `prefix` gives another name.

    A pattern such as `*__delete` may match other tools, and so is not found as unknown.
    """
    renamed = [tool for tool in mount.tools if tool.name != tool.full_name]
    for where, pattern, restricts in patterns_of(profile) if renamed else ():
        missed = (tool for tool in renamed if not matches_tool([pattern], tool.name))
        if tool := next((each for each in missed if matches_tool([pattern], each.full_name)), None):
            problem = f"{where[0]}: '{pattern}' misses the tool that is called '{tool.name}'."
            yield UnknownName(where, [], f"{problem} Write its mount's prefix.", restricts)
    for rule in profile.rules:
        for word in re.findall(r"[\w-]*__[\w-]*", rule.when or ""):
            missed = (tool for tool in renamed if word in tool.full_name and word not in tool.name)
            if tool := next((each for each in missed if matches_tool(rule.tools, each.name)), None):
                problem = f"rules: '{word}' misses the tool that is called '{tool.name}'."
                yield UnknownName(["rules"], [], f"{problem} Write its mount's prefix.")


class _StandIn(SchemaTool):
    """Answers for any name under a mount whose tools are not known."""

    def __init__(self, name: str, answer: ToolError) -> None:
        super().__init__(name, "", {}, self._refuse)
        self._answer = answer

    def validate(self, chosen: Action, arguments: dict[str, Any]) -> Any:
        self._refuse()

    def _refuse(self, *_: object) -> Any:
        raise self._answer
