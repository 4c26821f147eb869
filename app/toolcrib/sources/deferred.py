"""A profile's `deferred_tools` leave its list, and the tool `tools` finds and calls them."""

import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from cachetools import LRUCache
from pydantic import Field

from toolcrib.calls.call import Call
from toolcrib.calls.registry import SEARCH_TOOL, Offered, ToolRegistry, ToolSource, define
from toolcrib.calls.sizes import off_loop, off_loop_if_large
from toolcrib.core.background import import_late
from toolcrib.core.errors import ToolError
from toolcrib.core.limits import page
from toolcrib.core.profile import Profile, matches_tool
from toolcrib.search.texts import TextSearch
from toolcrib.sources.mount import MountedTool
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import as_object, invalid, repair_name
from toolcrib.toolkit.schema_tool import SchemaTool
from toolcrib.toolkit.tool import Args, NotBlank, Tool, action

SEARCHED_CHARS = 1000
"""Of a description. What follows is mostly about parameters and permissions."""
SUMMARY_CHARS = 150
EMBED_WAIT_SECONDS = 15
"""The first searches of new tools wait so long for their vectors, and then go by keywords."""


class Search(Args):
    query: Annotated[str, NotBlank] = Field(max_length=8000)
    limit: int = Field(5, ge=1, le=50)


class Forward(Args):
    name: str
    arguments: dict[str, Any] = {}


class ToolsTool(BuiltinTool):
    """More tools than are listed. Search here before you say that you cannot do something."""

    name = SEARCH_TOOL
    needs_allowlist = False
    is_local = True
    example = {"action": "search", "query": "list open invoices"}

    def __init__(self, registry: ToolRegistry, texts: TextSearch) -> None:
        self._registry = registry
        self._models = texts.models
        self._search: Any = None
        self._first_searched: LRUCache[int, float] = LRUCache(1000)

    def describe(self, profile: Profile | None) -> str:
        deferred = _deferred(profile, self._registry.offered(profile)) if profile else {}
        groups = Counter(_full_name(tool).partition("__")[0] for tool in deferred)
        summary = ", ".join(f"{name} ({n})" if n > 1 else name for name, n in groups.most_common())
        if len(summary) > SUMMARY_CHARS:
            summary = f"{summary[:SUMMARY_CHARS].rpartition(', ')[0]} and more"
        return super().describe(profile) + (f" They cover: {summary}." if summary else "")

    def screen(self, args: Any, profile: Profile) -> None:
        if profile.policy.stasis_mode:
            raise ToolError("STASIS", "You are in stasis: only runtime_info works.")
        if isinstance(args, Forward):  # any other call was unwrapped before this
            raise invalid(f"'{self.name}' cannot call itself. Give a name that search found.")

    @action("read")
    async def search(self, args: Search, ctx: Context) -> dict[str, Any]:
        """Find tools by name, or by what you want to do."""
        await self._registry.before_listing(ctx.profile, ctx.caller)
        profile, in_burst = ctx.profile, ctx.burst_tick is not None

        def gather() -> tuple[Offered, list[str], list[Tool[Any]]]:
            deferred = _deferred(profile, self._registry.offered(profile, in_burst, ctx.caller))
            texts = [_searched_text(tool, actions, profile) for tool, actions in deferred.items()]
            return deferred, texts, _named_in(args.query, deferred)

        deferred, texts, named = await off_loop(gather)
        ranking = await import_late("toolcrib.sources.tool_search")
        self._search = self._search or ranking.ToolSearch(self._models)
        since = self._first_searched.setdefault(hash(tuple(texts)), time.monotonic())
        found = await self._search.rank_when_ready(
            args.query, texts, args.limit, since + EMBED_WAIT_SECONDS
        )
        tools = [*deferred]
        best = [*dict.fromkeys([*named, *(tools[at] for at in found.items)])][: args.limit]
        shown = define({tool: deferred[tool] for tool in best}, profile)
        result = {"tools": page([each.definition for each in shown])}
        return {**result, "note": found.note} if found.retrieval == "partial" else result

    @action("external", destructive=True)
    async def call(self, args: Forward) -> None:
        """Run one, with arguments that fit its parameters."""
        raise AssertionError("screen() refuses a call that was not unwrapped")

    def forwarded(self, call: Call, repairs: list[str]) -> Forward | None:
        """The call inside a `call`. With any fault there is none, and the pipeline reports it."""
        with suppress(ToolError):
            given = as_object(call.arguments, repairs, call.profile.max_json_values)
            if (chosen := self.choose(given, repairs)).name == "call":
                inner: Forward = self.validate(chosen, self.repair(chosen, given, repairs))
                return inner if repair_name(inner.name, []) != self.name else None
        return None


class Deferred(ToolSource):
    """`tools` is in no source's `tools`, so that `*` does not give it to every profile."""

    def __init__(self, registry: ToolRegistry, texts: TextSearch) -> None:
        super().__init__()
        self._tool = ToolsTool(registry, texts)

    def may_name(self, pattern: str) -> bool:
        """Not `tools.call`: such a call is judged as the tool that it names."""
        return matches_tool([pattern], SEARCH_TOOL, "search")

    def listed(self, profile: Profile, offered: Offered) -> Offered:
        if not (deferred := _deferred(profile, offered)):
            return offered
        rest = {
            tool: left
            for tool, actions in offered.items()
            if (left := [name for name in actions if name not in deferred.get(tool, ())])
            and tool.name != SEARCH_TOOL
        }
        return {**rest, self._tool: list(self._tool.actions)} if _has_search(profile) else rest

    async def unwrap(self, call: Call, repairs: list[str]) -> Call:
        if not _has_search(call.profile):
            return call
        made: list[str] = []
        inner = await off_loop_if_large(call.arguments, lambda: self._tool.forwarded(call, made))
        if inner is None:
            return replace(call, tool=self._tool)
        repairs += made
        return replace(call, tool=inner.name, arguments=inner.arguments)


def _has_search(profile: Profile) -> bool:
    """`tools` needs no entry in the allowlist, but an exclusion there holds."""
    if not profile.deferred_tools:
        return False
    exclusions = [pattern for pattern in profile.allowed_tools if pattern.startswith("!")]
    return matches_tool([SEARCH_TOOL, *exclusions], SEARCH_TOOL, "search")


def _deferred(profile: Profile, offered: Offered) -> Offered:
    patterns = [] if profile.policy.stasis_mode else profile.deferred_tools
    return {
        tool: chosen
        for tool, actions in (offered.items() if patterns else ())
        if (chosen := [name for name in actions if matches_tool(patterns, tool.name, name)])
        and tool.name != SEARCH_TOOL
    }


def _searched_text(tool: Tool[Any], actions: list[str], profile: Profile) -> str:
    if isinstance(tool, SchemaTool):  # whose whole definition is slow to make
        description = tool.describe(profile)
    else:
        listed = define({tool: actions}, profile)
        description = "".join(each.definition["description"] for each in listed)
    return f"{_words(_full_name(tool))}: {description[:SEARCHED_CHARS]}"


def _named_in(query: str, tools: Offered) -> list[Tool[Any]]:
    """The tools whose name is the query, or stands in it as an identifier."""
    names = {query.strip(" \n`'\""), *re.findall(r"[\w-]*_[\w-]*", query)}
    lowered = {name.lower() for name in names if name}
    found = []
    for tool in tools:
        full = _full_name(tool).lower()
        if lowered & {tool.name.lower(), full, full.partition("__")[2]}:
            found.append(tool)
    return sorted(found, key=lambda tool: tool.name not in names)


def _full_name(tool: Tool[Any]) -> str:
    """With its mount's name, which says what the tool is about."""
    return tool.full_name if isinstance(tool, MountedTool) else tool.name


def _words(name: str) -> str:
    """`billing__getPDFInvoice` as `billing get PDF Invoice`."""
    return re.sub(r"[_-]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
