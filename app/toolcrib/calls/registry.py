"""The tools that this service has, and each profile's view of them."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from toolcrib.calls import policy
from toolcrib.calls.call import Call
from toolcrib.calls.pipeline import Pipeline
from toolcrib.calls.source import ToolSource
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import as_text
from toolcrib.core.profile import Profile
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import SettingsFile
from toolcrib.db import Database
from toolcrib.toolkit.tool import Finding, Tool

log = logging.getLogger(__name__)


class Listed(NamedTuple):
    tool: Tool[Any]
    actions: list[str]
    definition: dict[str, Any]


class ToolRegistry:
    def __init__(self, profiles: Profiles, settings: SettingsFile, db: Database) -> None:
        self.tools: dict[str, Tool[Any]] = {}
        self.sources: list[ToolSource] = []
        self.pipeline = Pipeline(self, profiles, db)
        self._profiles = profiles
        self._settings = settings
        profiles.check = lambda profile, source: policy.check_names(
            profile, source, self.tools, self.may_name
        )

    def register(self, source: ToolSource) -> None:
        """Profiles list tools in the order of their sources."""
        self.sources.append(source)
        source.changed = self._collect
        self._collect()

    def find(self, name: str) -> Tool[Any] | None:
        stand_ins = (source.stand_in(name) for source in self.sources)
        return self.tools.get(name) or next(filter(None, stand_ins), None)

    def may_name(self, pattern: str) -> bool:
        return any(source.may_name(pattern) for source in self.sources)

    async def before_calls(self, calls: Sequence[Call]) -> None:
        for source in self.sources:
            await source.before_calls(calls)

    def offered(self, profile: Profile, in_burst: bool = False) -> dict[Tool[Any], list[str]]:
        """The tools that a profile may call now, each with its allowed actions."""
        found = {tool: policy.offered(profile, tool, in_burst) for tool in self.tools.values()}
        return {tool: actions for tool, actions in found.items() if actions}

    async def listing(self, profile: Profile, in_burst: bool = False) -> list[Listed]:
        """What a model is shown. A tool whose own code fails here is left out, and logged."""
        for source in self.sources:
            await source.before_listing(profile)
        listed = []
        for tool, actions in self.offered(profile, in_burst).items():
            try:
                listed.append(Listed(tool, actions, tool.definition(actions, profile)))
            except (Exception, SystemExit):
                log.exception("'%s' is left out of the tools of '%s'.", tool.name, profile.id)
        return listed

    async def diagnose(self) -> list[Finding]:
        return [finding for source in self.sources for finding in await source.diagnose()]

    async def dispatch(self, profile_id: str, name: str, arguments: Any = None) -> str:
        """Call a tool from Python. The result, or the denial, is a string for the model."""
        call = Call(Caller(profile_id), self._profiles.get(profile_id), name, arguments)
        return as_text((await self.pipeline.call(call)).result)

    def _collect(self) -> None:
        tools: dict[str, Tool[Any]] = {}
        for source in self.sources:
            for name, tool in source.tools.items():
                if source.replaces or name not in tools:
                    tool.settings_file, tools[name] = self._settings, tool
        self.tools = tools
