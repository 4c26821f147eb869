"""Checking the tools and fields that a profile names. A typo must not leave a tool unrestricted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from toolcrib.core.config import Source, Where
from toolcrib.core.errors import ConfigError, did_you_mean
from toolcrib.core.profile import Profile, Rule, matches_tool
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.schema import Schema, without_null
from toolcrib.toolkit.tool import Tool

Tools = Mapping[str, Tool[Any]]


class UnknownName(NamedTuple):
    """A name in a profile that matches no tool or field."""

    where: Where
    patterns: Sequence[str]
    """If one could name a mounted tool, it counts only once those tools are known."""
    problem: str
    restricts: bool = True


def check_profile(
    profile: Profile, source: Source, tools: Tools, may_be_mounted: Callable[[str], bool]
) -> list[ConfigError]:
    """Raise for a restriction that would restrict nothing. Return the other typos as warnings."""
    warnings = []
    for unknown in unknown_names(profile, tools):
        if not any(map(may_be_mounted, unknown.patterns)):
            fault = source.fault(unknown.where, unknown.problem)
            if unknown.restricts:
                raise fault
            warnings.append(fault)
    return warnings


def patterns_of(profile: Profile) -> Iterator[tuple[Where, str, bool]]:
    """Each pattern of tools, less any `!`, with its place and whether it restricts them."""
    lists: list[tuple[Where, Sequence[str], bool]] = [
        (["require_approval"], profile.require_approval, True),
        (["allowed_tools"], profile.allowed_tools, False),
        (["deferred_tools"], profile.deferred_tools, False),
        (["burst", "allowed_tools"], profile.burst.allowed_tools or [], False),
    ]
    lists += [(["rules", at, "tools"], rule.tools, True) for at, rule in enumerate(profile.rules)]
    if "trusted_tools" in profile.model_fields_set:
        lists.append((["trusted_tools"], profile.trusted_tools, False))
    if profile.guard:
        lists.append((["guard", "except"], profile.guard.except_, False))
    for at, rule in enumerate(profile.rules):
        recalls = sorted(rule.condition.recalls if rule.condition else ())
        lists.append((["rules", at, "when"], [it.field for it in recalls if not it.window], True))
    for where, patterns, restricts in lists:
        for at, pattern in enumerate(patterns):
            excludes = pattern.startswith("!") and where != ["deferred_tools"]
            yield [*where, at], pattern.removeprefix("!").strip(), restricts or excludes
    for pattern in profile.arguments:
        yield ["arguments", pattern], pattern, True


def unknown_names(profile: Profile, tools: Tools) -> Iterator[UnknownName]:
    """Each name in the profile that matches none of these tools, or none of their fields."""
    for where, pattern, restricts in patterns_of(profile):
        if not any(matching([pattern], tools)):
            yield _no_tool(where, pattern, tools, restricts)
    for key, rule in profile.all_rules.items():
        if all(each.startswith("!") for each in rule.tools):
            name, _, index = key.partition(".")
            problem = f'{name}: exclusions alone name no tool. Add "*" to them.'
            yield UnknownName([name, int(index), "tools"] if index else [name], [], problem)
    for at, rule in enumerate(profile.rules):
        yield from _unknown_fields(["rules", at, "when"], rule, tools)
    for pattern, fixed in profile.arguments.items():
        schemas = [tool.actions[action].schema for tool, action in matching([pattern], tools)]
        for name in fixed if schemas else ():
            if not any(name in schema.get("properties", ()) for schema in schemas):
                yield _no_field(["arguments", pattern, name], [pattern], name, schemas)


def _unknown_fields(where: Where, rule: Rule, tools: Tools) -> Iterator[UnknownName]:
    if rule.condition is None or not rule.condition.fields:
        return
    schemas = [
        each.schema
        for tool, action in matching(rule.tools, tools)
        for each in tool.actions.values()
        if each.name == action or isinstance(tool, BuiltinTool)
    ]
    totalled = (each.field for each in rule.condition.recalls if each.function == "total")
    for name in sorted({*rule.condition.fields, *totalled}) if schemas else ():
        if not any(_may_have(schema, name) for schema in schemas):
            named = [each for each in rule.tools if not each.startswith("!")]
            yield _no_field(where, named, name, schemas)


def matching(patterns: Sequence[str], tools: Tools) -> Iterator[tuple[Tool[Any], str]]:
    pairs = ((tool, action) for tool in tools.values() for action in tool.actions)
    return (pair for pair in pairs if matches_tool(patterns, pair[0].name, pair[1]))


def _may_have(schema: Schema, field: str) -> bool:
    is_open = schema.get("additionalProperties", "properties" not in schema)
    fields, (outer, _, inner) = schema.get("properties", {}), field.partition(".")
    if field not in fields and outer in fields:
        return _may_have(without_null(fields[outer]), inner)
    return bool(is_open) or field in fields


def _no_tool(where: Where, name: str, tools: Tools, restricts: bool) -> UnknownName:
    known = {*tools, *(f"{key}.{each}" for key in tools for each in tools[key].actions if each)}
    hint = did_you_mean(name, known) or " Correct it, or restart if it is new in tools/."
    return UnknownName(where, [name], f"{where[0]}: no tool is called '{name}'.{hint}", restricts)


def _no_field(
    where: Where, patterns: Sequence[str], name: str, schemas: list[Schema]
) -> UnknownName:
    fields = sorted({field for schema in schemas for field in schema.get("properties", ())})
    hint = did_you_mean(name, fields) or f" There are: {', '.join(fields[:30]) or 'none'}."
    problem = f"{where[0]}: no tool in {', '.join(patterns)} has the field '{name}'.{hint}"
    return UnknownName(where, patterns, problem)
