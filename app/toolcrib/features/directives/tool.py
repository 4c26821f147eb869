"""The `directives` tool."""

import asyncio
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import BaseModel, Field

from toolcrib.core.errors import ConfigError, ToolError, did_you_mean
from toolcrib.core.limits import page
from toolcrib.core.placeholders import PLACEHOLDER, fill
from toolcrib.core.profile import Profile
from toolcrib.core.profiles import Profiles
from toolcrib.features.directives.sections import Directives, Section
from toolcrib.search.texts import TextSearch
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.schema import Unlisted
from toolcrib.toolkit.tool import Args, Finding, action


class InScope(Args):
    scope: str | None = None


class Search(InScope):
    query: str = Field(max_length=8000)
    limit: int | None = Field(None, ge=1)


class Get(InScope):
    heading: str


class Manifest(Args):
    offset: Annotated[int, Field(ge=0), Unlisted] = 0


class DirectivesTool(BuiltinTool):
    """Your operator's standing rules. Read-only."""

    name = "directives"
    is_local = True
    example = {"action": "list"}

    def __init__(self, directives: Directives, texts: TextSearch, profiles: Profiles) -> None:
        self._profiles = profiles
        self._directives = directives
        self._texts = texts

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        try:
            warnings = await asyncio.to_thread(self._directives.warnings)
        except ConfigError as error:
            return [Finding("directives", "failure", str(error))]
        return [Finding("directives", "warning", warning) for warning in warnings]

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        """Raises ToolError for a scope that is not the caller's."""
        if isinstance(args, InScope) and args.scope is not None:
            await asyncio.to_thread(self._chosen, args, ctx)
        return await super().subjects(action, args, ctx)

    @action("read")
    async def search(self, args: Search, ctx: Context) -> dict[str, Any]:
        """Find the rules that apply, before you act."""
        sections = await asyncio.to_thread(self._sections, args, ctx)
        limit = args.limit or ctx.profile.directives.max_sections
        found = await self._texts.rank(args.query, [each.text for each in sections], limit)
        shown = page([_view(sections[place]) for place in found.items])
        return {"status": "ok", "count": len(shown), **found.method, "sections": shown}

    @action("read")
    def list_(self, args: InScope, ctx: Context) -> dict[str, Any]:
        """See all headings."""
        sections = self._sections(args, ctx)
        headings = [{"heading": s.heading, "scope": s.scope, "source": s.path} for s in sections]
        return {"status": "ok", "count": len(headings), "headings": headings}

    @action("read")
    def get(self, args: Get, ctx: Context) -> dict[str, Any]:
        """Read one rule."""
        sections = self._sections(args, ctx)
        wanted = args.heading.strip().removeprefix("## ").casefold()
        # Where both have the heading, the agent's own rule goes before the shared one.
        for section in sorted(sections, key=lambda section: section.scope != ctx.profile.id):
            if wanted in (section.heading.casefold(), section.id.casefold()):
                return {"status": "ok", **_view(section)}
        hint = did_you_mean(wanted, [section.heading for section in sections])
        raise ToolError("NOT_FOUND", f"No directive has the heading '{args.heading[:200]}'.{hint}")

    @action("read")
    def manifest(self, args: Manifest, ctx: Context) -> dict[str, Any]:
        """Each rule's id, hash and risk."""
        manifest = self._directives.manifest(self._scopes(ctx))
        shown = page(manifest["directives"][args.offset :])
        result = {"status": "ok"} | {k: manifest[k] for k in ("manifest_version", "hash_algo")}
        if (end := args.offset + len(shown)) < len(manifest["directives"]):
            result["truncated"] = f"For the rest, call again with offset={end}."
        return {**result, "directives": shown}

    @action("read")
    def changes(self, ctx: Context) -> dict[str, Any]:
        """What was edited since the manifest was saved."""
        return {"status": "ok", **self._directives.changes(self._scopes(ctx))}

    def _sections(self, args: InScope, ctx: Context) -> list[Section]:
        return self._directives.sections(self._chosen(args, ctx))

    def _chosen(self, args: InScope, ctx: Context) -> list[str]:
        """The scope that the call names, or else all of the caller's."""
        scopes = self._scopes(ctx)
        if args.scope is not None and args.scope not in scopes:
            message = f"No scope '{args.scope[:80]}' is yours: use {', '.join(scopes) or 'none'}."
            raise ToolError("PERMISSION_DENIED", message)
        return scopes if args.scope is None else [args.scope]

    def _scopes(self, ctx: Context) -> list[str]:
        """The caller's scopes, filled. Raises ToolError if an id spells another scope."""
        listed = ctx.profile.directives.scopes
        for template in filter(PLACEHOLDER.search, listed):
            name, entries = fill(template, ctx.caller), self._profiles.entries()
            theirs = (each.profile.directives.scopes for each in entries.values() if each.profile)
            for other in {"shared", *entries}.union(*theirs) - {template}:
                # Of two templates that fit a name, it belongs to the one with more fixed text.
                is_closer = len(PLACEHOLDER.sub("", other)) >= len(PLACEHOLDER.sub("", template))
                if is_closer and fnmatchcase(name, PLACEHOLDER.sub("*", other)):
                    message = f"For this call, the scope '{template}' would spell '{other}'."
                    raise ToolError("PERMISSION_DENIED", f"{message} Rename one of them.")
        return fill(listed, ctx.caller)


def _view(section: Section) -> dict[str, str]:
    return {"heading": section.heading, "body": section.body, "scope": section.scope}
