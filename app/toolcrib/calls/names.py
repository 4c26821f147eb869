"""Checking the tools and fields that a profile names. A slip must not leave a tool unrestricted."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from toolcrib.core.config import Source, Where
from toolcrib.core.errors import ConfigError, ToolError, did_you_mean, nearest
from toolcrib.core.profile import Profile, Rule, matches_tool
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.schema import Schema
from toolcrib.toolkit.schema_tool import names_of
from toolcrib.toolkit.tool import Tool

Tools = Mapping[str, Tool[Any]]


class UnknownName(NamedTuple):
    """A name in a profile that matches no tool or field."""

    where: Where
    patterns: Sequence[str]
    """If one could name a mounted tool, the slip counts only once those tools are known."""
    problem: str
    restricts: bool = True


def check_profile(
    profile: Profile, source: Source, tools: Tools, may_be_mounted: Callable[[str], bool]
) -> list[ConfigError]:
    """Raise for a restriction that would restrict nothing. Return the other slips as warnings."""
    warnings = []
    for slip in _slips(profile, tools):
        if not any(map(may_be_mounted, slip.patterns)):
            fault = source.fault(slip.where, slip.problem)
            if slip.restricts:
                raise fault
            warnings.append(fault)
    return warnings


class MountedNames:
    """The check of the names that could be mounted tools', made again whenever those change."""

    def __init__(self) -> None:
        self._found: dict[str, tuple[Profile, Tools, list[UnknownName]]] = {}

    def check(self, profile: Profile, tool: Tool[Any], tools: Tools) -> None:
        """Raise ToolError if the profile may have meant to restrict this tool, and does not."""
        found = self._found.get(profile.id)
        if found is None or found[0] is not profile or found[1] is not tools:
            found = self._found[profile.id] = profile, tools, [*_slips(profile, tools)]
        for slip in found[2]:
            if slip.restricts and tool.name in tools and _concerns(slip, tool, tools):
                raise ToolError("UNAVAILABLE", f"profiles/{profile.id}.yaml: {slip.problem}")


def _concerns(slip: UnknownName, tool: Tool[Any], tools: Tools) -> bool:
    """Whether the mistaken name may have been meant for this tool."""
    full_name = names_of(tool)[-1]
    if "__" not in full_name[1:]:
        # With an empty `prefix` any name could be a mounted tool's, "bsah" too.
        unknown = (each for each in slip.patterns if not any(_matching([each], tools)))
        names = (each.partition(".")[0] for each in unknown if "__" not in each)
        return any(nearest(name, [full_name], cutoff=0.75) for name in names)
    patterns = [each for each in slip.patterns if _reaches(each, full_name, tools)]
    if slip.where[0] != "require_approval":
        return bool(patterns)
    # Profiles may list tools that a server has dropped, so only a near miss stops a call.
    own = [_without_server(name).lower() for name in names_of(tool)]
    return any(
        nearest(meant, own, cutoff=0.8) or any(name.startswith(meant.lower()) for name in own)
        for meant in map(_without_server, patterns)
    )


def _without_server(name: str) -> str:
    return name.partition("__")[2] or name


def _reaches(pattern: str, full_name: str, tools: Tools) -> bool:
    """Whether the pattern could be meant for a tool of the same server, under any prefix."""
    server = full_name[: full_name.index("__", 1) + 2]
    prefixes = {server}
    for tool in tools.values():
        name = names_of(tool)[-1]
        if name.startswith(server) and tool.name.endswith(own := name.removeprefix(server)):
            prefixes.add(tool.name.removesuffix(own))
    if "__" in pattern:
        prefixes.discard("")
    head = re.split(r"[*?[]", pattern)[0]
    return any(
        head.startswith(each) or (head != pattern and each.startswith(head)) for each in prefixes
    )


def _slips(profile: Profile, tools: Tools) -> Iterator[UnknownName]:
    lists: list[tuple[Where, Sequence[str], bool]] = [
        (["require_approval"], profile.require_approval, True),
        (["allowed_tools"], profile.allowed_tools, False),
        (["deferred_tools"], profile.deferred_tools, False),
        (["burst", "allowed_tools"], profile.burst.allowed_tools or [], False),
    ]
    for at, rule in enumerate(profile.rules):
        lists.append((["rules", at, "tools"], rule.tools, True))
    if "trusted_tools" in profile.model_fields_set:
        lists.append((["trusted_tools"], profile.trusted_tools, False))
    for where, patterns, restricts in lists:
        for at, pattern in enumerate(patterns):
            excludes = pattern.startswith("!") and where != ["deferred_tools"]
            name = pattern.removeprefix("!").strip()
            if not any(_matching([name], tools)):
                yield _no_tool([*where, at], name, tools, restricts or excludes)
        if restricts and patterns and all(each.startswith("!") for each in patterns):
            yield UnknownName(
                where, [], f'{where[0]}: exclusions alone name no tool. Add "*" to them.'
            )
    for at, rule in enumerate(profile.rules):
        yield from _unknown_fields(["rules", at, "when"], rule, tools)
    for pattern, fixed in profile.arguments.items():
        schemas = [tool.actions[action].schema for tool, action in _matching([pattern], tools)]
        if not schemas:
            yield _no_tool(["arguments", pattern], pattern, tools, True)
        for name in fixed if schemas else ():
            if not any(name in schema.get("properties", ()) for schema in schemas):
                yield _no_field(["arguments", pattern, name], [pattern], name, schemas)


def _unknown_fields(where: Where, rule: Rule, tools: Tools) -> Iterator[UnknownName]:
    if rule.condition is None or not rule.condition.fields:
        return
    schemas = [
        each.schema
        for tool, action in _matching(rule.tools, tools)
        for each in tool.actions.values()
        if each.name == action or isinstance(tool, BuiltinTool)
    ]
    for name in sorted(rule.condition.fields) if schemas else ():
        if not any(_may_have(schema, name) for schema in schemas):
            named = [each for each in rule.tools if not each.startswith("!")]
            yield _no_field(where, named, name, schemas)


def _matching(patterns: Sequence[str], tools: Tools) -> Iterator[tuple[Tool[Any], str]]:
    pairs = ((tool, action) for tool in tools.values() for action in tool.actions)
    return (pair for pair in pairs if matches_tool(patterns, names_of(pair[0]), pair[1]))


def _may_have(schema: Schema, field: str) -> bool:
    is_open = schema.get("additionalProperties", "properties" not in schema)
    return bool(is_open) or field in schema.get("properties", ())


def _no_tool(where: Where, name: str, tools: Tools, restricts: bool) -> UnknownName:
    pairs = (
        (each, action)
        for tool in tools.values()
        for each in names_of(tool)
        for action in ("", *tool.actions)
    )
    known = {f"{tool}.{action}" if action else tool for tool, action in pairs}
    hint = did_you_mean(name, known) or " Correct it, or restart if it is new in tools/."
    return UnknownName(where, [name], f"{where[0]}: no tool is called '{name}'.{hint}", restricts)


def _no_field(
    where: Where, patterns: Sequence[str], name: str, schemas: list[Schema]
) -> UnknownName:
    fields = sorted({field for schema in schemas for field in schema.get("properties", ())})
    hint = did_you_mean(name, fields) or f" There are: {', '.join(fields[:30]) or 'none'}."
    problem = f"{where[0]}: no tool in {', '.join(patterns)} has the field '{name}'.{hint}"
    return UnknownName(where, patterns, problem)
