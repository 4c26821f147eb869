"""The tools that this service has, where they come from, and each profile's view of them."""

import logging
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, ClassVar, NamedTuple

from toolcrib.calls import names, policy
from toolcrib.calls.call import Call
from toolcrib.calls.pipeline import Pipeline
from toolcrib.calls.record import CallRecord
from toolcrib.calls.sizes import off_loop
from toolcrib.core.caller import Caller
from toolcrib.core.errors import nearest
from toolcrib.core.jsontext import as_text
from toolcrib.core.profile import Profile
from toolcrib.core.profiles import Profiles
from toolcrib.core.secrets import redact
from toolcrib.core.settings import SettingsFile
from toolcrib.db import Database
from toolcrib.toolkit.repair import repair_name
from toolcrib.toolkit.schema_tool import SchemaTool
from toolcrib.toolkit.tool import Finding, Tool

Offered = dict[Tool[Any], list[str]]
"""Tools, each with the names of its allowed actions."""
log = logging.getLogger(__name__)

MOST_TOOLS = {"ChatGPT Actions": 30, "Chat Completions": 128, "Gemini": 512}
"""How many tools a client or provider takes, for those that state a limit."""
SEARCH_TOOL = "tools"


class ToolSource:
    """Built-in, own and mounted tools all reach the registry as one of these.

    This base is a fixed set of tools. A source whose tools change overrides more.
    """

    sections: ClassVar[Mapping[tuple[str, ...], Any]] = {}
    """The models of its parts of the settings, by the keys that lead to each."""

    def __init__(self, tools: Iterable[Tool[Any]] = ()) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.changed: Callable[[], None] = lambda: None
        """Call this after changing `tools`. The registry sets it."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for tool in self.tools.values():
                await stack.enter_async_context(tool.lifespan())
            yield

    def may_name(self, pattern: str) -> bool:
        """Whether a name in a profile could match a tool that is not known yet."""
        return False

    def check_names(self, profile: Profile, tool: Tool[Any]) -> None:
        """Raise ToolError if the profile may have meant to restrict this tool, and does not."""

    def stand_in(self, name: str) -> Tool[Any] | None:
        """A tool that answers for this name while the source's own are not known."""
        return None

    def listed(self, profile: Profile, offered: Offered) -> Offered:
        """Change which of the tools that a profile may call are in its list."""
        return offered

    async def unwrap(self, call: Call, repairs: list[str]) -> Call:
        """The call that a call of SEARCH_TOOL stands for: `tools.call` holds another."""
        return call

    async def before_call(self, profile: Profile, caller: Caller, name: str) -> None:
        """Wait a moment for whatever gives the tool of this name to come up."""

    async def before_hold(self, caller: Caller, tool: Tool[Any]) -> None:
        """Raise ToolError if the call could not run, so that nobody is asked to approve it."""

    async def before_listing(self, profile: Profile, caller: Caller | None) -> None:
        """Wait a moment for the tools that this profile would list."""

    async def diagnose(self) -> list[Finding]:
        return []


class Listed(NamedTuple):
    tool: Tool[Any]
    actions: list[str]
    definition: dict[str, Any]


class ToolRegistry:
    def __init__(self, profiles: Profiles, settings: SettingsFile, db: Database) -> None:
        self.tools: dict[str, Tool[Any]] = {}
        self.sources: list[ToolSource] = []
        self._source_of: dict[str, ToolSource] = {}
        self.pipeline = Pipeline(self, profiles, db)
        self._profiles = profiles
        self._settings = settings
        profiles.check = lambda profile, source: names.check_profile(
            profile, source, self.tools, self.may_name
        )

    def register(self, source: ToolSource) -> None:
        """Profiles list tools in the order of their sources."""
        self.sources.append(source)
        source.changed = self._collect
        self._collect()

    def find(self, name: str) -> Tool[Any] | None:
        if tool := self.tools.get(name):
            return tool
        return next(filter(None, (source.stand_in(name) for source in self.sources)), None)

    def may_name(self, pattern: str) -> bool:
        return any(source.may_name(pattern) for source in self.sources)

    async def resolve(self, call: Call, record: CallRecord) -> tuple[Call, Tool[Any] | None]:
        """The call that is meant, and its tool if there is one. `record` gets the tool's name."""
        repairs = record.repairs
        assert repairs is not None
        if isinstance(call.tool, str) and repair_name(call.name, []) == SEARCH_TOOL:
            for source in self.sources:
                call = await source.unwrap(call, repairs)
        if not isinstance(call.tool, str):
            record.tool = call.tool.name
            return call, call.tool
        name = repair_name(call.name, repairs)
        for source in self._sources_of(name):
            await source.before_call(call.profile, call.caller, name)
        if isinstance(tool := self.find(name), SchemaTool):
            tool = tool.as_seen_by(call.profile, call.caller)
        record.tool = tool.name if tool else redact(name)
        return call, tool

    async def nearest_allowed(self, call: Call, name: str) -> str | None:
        """The tool of the call's profile that this name seems meant for. It can name no other."""

        def search() -> str | None:
            allowed = [tool.name for tool in self.offered(call.profile, call.in_burst, call.caller)]
            # Clients put a server's name before a tool's, and models drop it, or add an action.
            words = re.split(r"__|[./:]", name.lower())
            alike = [each for each in allowed if each.lower().rpartition("__")[2] in words]
            return nearest(name, alike, cutoff=0) or nearest(name, allowed, cutoff=0.8)

        return await off_loop(search)

    def check_names(self, profile: Profile, tool: Tool[Any]) -> None:
        """Raise ToolError if the profile may have meant to restrict this tool, and does not."""
        for source in self._sources_of(tool.name):
            source.check_names(profile, tool)

    async def before_listing(self, profile: Profile, caller: Caller | None) -> None:
        for source in self.sources:
            await source.before_listing(profile, caller)

    def offered(
        self, profile: Profile, in_burst: bool = False, caller: Caller | None = None
    ) -> Offered:
        """The tools that a profile may call now. With no caller, all that any user is shown."""
        seen = (
            tool.as_seen_by(profile, caller) if caller and isinstance(tool, SchemaTool) else tool
            for tool in self.tools.values()
        )
        found = {tool: policy.offered(profile, tool, in_burst) for tool in seen if tool}
        return {tool: actions for tool, actions in found.items() if actions}

    async def listing(
        self, profile: Profile, in_burst: bool = False, caller: Caller | None = None
    ) -> list[Listed]:
        """What a model is shown."""
        await self.before_listing(profile, caller)
        return await off_loop(lambda: define(self._listed(profile, in_burst, caller), profile))

    async def diagnose(self) -> list[Finding]:
        findings = [finding for source in self.sources for finding in await source.diagnose()]
        for name, entry in self._profiles.entries().items():
            count = len(self._listed(entry.profile, False, None)) if entry.profile else 0
            if advice := too_many(count, "Gemini") or too_many(count, "Chat Completions"):
                findings.append(Finding(f"profile {name}", "warning", advice))
        return findings

    async def dispatch(self, profile_id: str, name: str, arguments: Any = None) -> str:
        """Call a tool from Python. The result, or the denial, is a string for the model."""
        call = Call(Caller(profile_id), self._profiles.get(profile_id), name, arguments)
        return as_text((await self.pipeline.call(call)).result)

    def _listed(self, profile: Profile, in_burst: bool, caller: Caller | None) -> Offered:
        offered = self.offered(profile, in_burst, caller)
        for source in self.sources:
            offered = source.listed(profile, offered)
        return offered

    def _sources_of(self, name: str) -> list[ToolSource]:
        """The source of this tool. If it is not known, any source may come to have it."""
        return [self._source_of[name]] if name in self._source_of else self.sources

    def _collect(self) -> None:
        """A later source's tool replaces an earlier one of the same name."""
        self._source_of = {name: each for each in self.sources for name in each.tools}
        self.tools = {name: source.tools[name] for name, source in self._source_of.items()}
        for tool in self.tools.values():
            tool.settings_file = self._settings


def define(offered: Offered, profile: Profile) -> list[Listed]:
    """The tools' definitions. A tool whose own code fails here is left out, and logged."""
    listed = []
    for tool, actions in offered.items():
        try:
            listed.append(Listed(tool, actions, tool.definition(actions, profile)))
        except (Exception, SystemExit):
            log.exception("'%s' is left out of the tools of '%s'.", tool.name, profile.id)
    return listed


def too_many(count: int, client: str) -> str | None:
    """Advice for a list that is longer than this client takes."""
    if count <= MOST_TOOLS[client]:
        return None
    limit = f"{client} takes {MOST_TOOLS[client]}"
    return f"It lists {count} tools, and {limit}. Name the rarer ones in deferred_tools."
