"""The APIs under `apis`, kept in step with the settings, as a source of tools."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, NamedTuple

from toolcrib.calls.call import Call
from toolcrib.calls.registry import ToolRegistry
from toolcrib.calls.source import ToolSource
from toolcrib.core.background import every
from toolcrib.core.errors import ConfigError, ToolError, nearest
from toolcrib.core.files import RECHECK_SECONDS
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import Document, SettingsFile
from toolcrib.sources.mounts import mount_name, prefix_of, reaches
from toolcrib.sources.openapi.api import Api
from toolcrib.sources.openapi.settings import ApiSettings
from toolcrib.toolkit.repair import repair_name
from toolcrib.toolkit.schema_tool import SchemaTool
from toolcrib.toolkit.tool import Action, Finding, Tool

log = logging.getLogger(__name__)

WAIT_SECONDS = 25  # most clients give a list 30


class ApiState(NamedTuple):
    name: str
    state: Literal["up", "starting", "down", "disabled", "faulty"]
    fault: str | None
    tools: list[str]


class Apis(ToolSource):
    replaces = False
    sections = {("apis",): dict[str, ApiSettings]}

    def __init__(
        self, home: Home, settings: SettingsFile, profiles: Profiles, registry: ToolRegistry
    ) -> None:
        super().__init__()
        self._home = home
        self._settings = settings
        self._profiles = profiles
        self._registry = registry
        self._document: Document | None = None
        self._entries: dict[str, ApiSettings | ConfigError] = {}
        self._apis: dict[str, Api] = {}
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
            await asyncio.gather(*(api.stop() for api in self._apis.values()))
            self._apis.clear()

    def states(self) -> list[ApiState]:
        """Each API in the settings, as this worker last found it."""
        return [self._state(name, entry) for name, entry in sorted(self._read().items())]

    def may_name(self, pattern: str) -> bool:
        for name, entry in self._read().items():
            prefix = prefix_of(name, entry)
            if reaches([pattern], f"{name}__"):
                return True
            # A short prefix must not hide a slip in another tool's name.
            if reaches([pattern], prefix) and (prefix or not self._is_up(name)):
                others = self._registry.tools.keys() - {tool.name for tool in self.tools.values()}
                if not nearest(pattern.partition(".")[0], others, 0.75):
                    return True
        return False

    def stand_in(self, name: str) -> Tool[Any] | None:
        for api, entry in self._read().items():
            for prefix in (f"{api}__", prefix_of(api, entry)):
                if name.startswith(prefix) and not self._is_up(api):
                    return _NotMounted(name, api, name.removeprefix(prefix))
        return None

    async def before_calls(self, calls: Sequence[Call]) -> None:
        if self._read():
            await self._wait_for([repair_name(call.tool, []) for call in calls])

    async def before_listing(self, profile: Profile) -> None:
        await self._wait_for(profile.allowed_tools)

    async def diagnose(self) -> list[Finding]:
        if not self._running:
            async with self.running():
                return await self.diagnose()
        await self._wait_for(["*"])
        findings = []
        for name, state, fault, tools in self.states():
            subject = f"API {name}"
            if state == "up":
                findings.append(Finding(subject, "ok", f"Gives {len(tools)} tools."))
                left_out = self._apis[name].left_out[:20]
                findings += [Finding(subject, "warning", f"Left out {why}") for why in left_out]
            if fault or state == "starting":
                findings.append(
                    Finding(subject, "failure", fault or "Its document is not read yet.")
                )
        return findings

    def _state(self, name: str, entry: ApiSettings | ConfigError) -> ApiState:
        if isinstance(entry, ConfigError):
            return ApiState(name, "faulty", str(entry), [])
        if entry.disabled or not (api := self._apis.get(name)):
            return ApiState(name, "disabled" if entry.disabled else "starting", None, [])
        state: Any = "up" if api.tools else "down" if api.fault else "starting"
        return ApiState(name, state, api.fault, [tool.name for tool in api.tools])

    def _is_up(self, name: str) -> bool:
        return name in self._apis and bool(self._apis[name].tools)

    async def _wait_for(self, patterns: Iterable[str]) -> None:
        """Until each new API that these could name has had one try at its document."""
        await self._follow_settings()
        unknown = [each for each in patterns if each not in self._registry.tools]
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                for name, api in list(self._apis.items()):
                    if reaches(unknown, f"{name}__", prefix_of(name, api.settings)):
                        await api.tried.wait()

    def _read(self) -> dict[str, ApiSettings | ConfigError]:
        """While the file is broken, the APIs stay as they were."""
        with suppress(ConfigError):
            if (document := self._settings.document()) is not self._document:
                self._document, before = document, self._entries
                self._entries = _entries(document)
                if _prefixes(self._entries) != _prefixes(before):
                    self._profiles.forget()
        return self._entries

    async def _follow_settings(self) -> None:
        wanted = self._read() if self._running else {}
        changed = [name for name, api in self._apis.items() if api.settings != wanted.get(name)]
        ended = [self._apis.pop(name) for name in changed]
        for name, entry in wanted.items():
            if isinstance(entry, ApiSettings) and not (entry.disabled or name in self._apis):
                self._apis[name] = Api(name, entry, self._home, self._publish)
        if ended:
            self._publish()
            await asyncio.gather(*(api.stop() for api in ended))

    def _publish(self) -> None:
        """List the tools in one order on every worker."""
        apis = [api for _, api in sorted(self._apis.items())]
        self.tools = {tool.full_name: tool for api in apis for tool in api.tools}
        self.changed()
        if any(api.settings.prefix == "" for api in apis):
            self._profiles.forget()


class _NotMounted(SchemaTool):
    """Answers for any name under an API whose operations are not known."""

    def __init__(self, name: str, api: str, operation: str) -> None:
        super().__init__(name, "", {}, self._refuse, full_name=f"{api}__{operation}")
        self._api = api

    def validate(self, chosen: Action, arguments: dict[str, Any]) -> Any:
        self._refuse()

    def _refuse(self, *_: object) -> Any:
        why = "'toolcrib doctor' says why."
        raise ToolError("UNAVAILABLE", f"The API '{self._api}' is not mounted. {why}")


def _entries(document: Document) -> dict[str, ApiSettings | ConfigError]:
    """Each is checked alone, so a faulty one stops no other."""
    entries: dict[str, ApiSettings | ConfigError] = {}
    block = document.data.get("apis") or {}
    for key in block if isinstance(block, dict) else ["apis"]:
        try:
            entries[mount_name(key)] = document.section(ApiSettings, "apis", key)
        except ConfigError as fault:
            log.error("%s", fault)
            entries[mount_name(key)] = fault
    return entries


def _prefixes(entries: dict[str, ApiSettings | ConfigError]) -> dict[str, str]:
    return {name: prefix_of(name, entry) for name, entry in entries.items()}
