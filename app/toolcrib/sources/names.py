"""Matching the names in a profile against a mount, to find the restrictions that miss it."""

import re
from collections.abc import Iterable, Iterator, Sequence

from toolcrib.calls.names import Tools, UnknownName, patterns_of, unknown_names
from toolcrib.core.errors import did_you_mean
from toolcrib.core.profile import Profile, matches_tool
from toolcrib.sources.mount import Mount
from toolcrib.sources.settings import safe_name


def unknown_in(
    profile: Profile, mount: Mount, tools: Tools, servers: Iterable[str]
) -> list[UnknownName]:
    """The profile's names that may be meant for this mount, and miss."""
    unknown = unknown_names(profile, tools) if mount.tools else ()
    return [
        *_ignoring_prefix(profile, mount),
        *(each for each in unknown if _is_under(each.patterns, mount)),
        *(_unknown_servers(profile, servers) if mount.is_server else ()),
    ]


def reaches(patterns: Iterable[str], prefix: str) -> bool:
    """Whether one of a profile's patterns could match a name with this prefix."""
    heads = ((re.split(r"[*?[]", pattern)[0], pattern) for pattern in patterns)
    return any(h.startswith(prefix) or (h != whole and prefix.startswith(h)) for h, whole in heads)


def _is_under(patterns: Sequence[str], mount: Mount) -> bool:
    """Whether a pattern could be for this mount. With no prefix, any could but another mount's."""
    own = (each for each in patterns if mount.prefix or "__" not in each)
    return reaches(patterns, f"{mount.name}__") or reaches(own, mount.prefix)


def _ignoring_prefix(profile: Profile, mount: Mount) -> Iterator[UnknownName]:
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


def server_patterns(names: Iterable[str]) -> list[str]:
    """The names under a profile's `mcp`, spelt as the mounts' own are."""
    return [name if {*name} & {*"*?[!"} else safe_name(name) for name in names]


def _unknown_servers(profile: Profile, servers: Iterable[str]) -> Iterator[UnknownName]:
    for pattern in server_patterns([*profile.mcp.resources, *profile.mcp.prompts]):
        name = pattern.removeprefix("!").strip()
        if not any(matches_tool([name], each) for each in servers):
            problem = f"mcp: no server is called '{name}'.{did_you_mean(name, servers)}"
            yield UnknownName(["mcp"], [], problem, restricts=pattern.startswith("!"))
