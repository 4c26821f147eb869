"""Telling a slip in one of our keys from another program's key in the same file.

A slip in a key that restricts breaks the profile. Any other is a warning.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from toolcrib.core import times
from toolcrib.core.config import Source, Where
from toolcrib.core.errors import ConfigError, nearest
from toolcrib.core.profile import PLACEHOLDER, Block, Memory, Profile, Rule

# Misspelt or misplaced, any of these would leave an agent with more than its owner meant.
RESTRICTING = {
    "require_approval": "require_approval",
    "stasis_mode": "policy.stasis_mode",
    "stasis": "policy.stasis_mode",
    "calls_per_minute": "policy.calls_per_minute",
    "approval_ttl_seconds": "policy.approval_ttl_seconds",
    "allowed_recipients": "email.allowed_recipients",
}
# These restrict too, but elsewhere than in their own place they are another program's words.
RESTRICTING_IN_PLACE = {
    "allowed_tools",
    "scopes",
    "enabled",
    "policy",
    "memory",
    "directives",
    "burst",
}


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []


def _is_flag(value: Any) -> bool:
    if isinstance(value, dict):
        return "enabled" in value
    return value in (None, True, False) or (isinstance(value, str) and len(value.split()) <= 1)


def _is_yes_or_no(value: Any) -> bool:
    return str(value).lower() in ("true", "false", "yes", "no", "on", "off", "1", "0")


def _is_number(value: Any) -> bool:
    return bool(re.fullmatch(r"-?\d.{0,11}", str(value)))


def _is_names(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, str | int) for item in value)
    return value is None or isinstance(value, str)


def _is_texts(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(item, str) for item in value.values())


def _is_rules(value: Any) -> bool:
    """Whether it is, or holds, a mapping with one of the keys that make a rule."""
    keys = (key for each in (value, *_members(value)) if isinstance(each, dict) for key in each)
    return any(nearest(str(key), Rule.model_fields.keys() - {"reason"}, 0.8) for key in keys)


def _is_arguments(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_arguments, value))
    return isinstance(value, dict) and any(
        any(isinstance(each, dict) for each in (item, *_members(item)))
        or re.search(r"\*|__", str(key))
        or PLACEHOLDER.search(str(item))
        for key, item in value.items()
    )


def _is_zone(value: Any) -> bool:
    """Whether it is a zone, or has the form of one, such as Europe/Olso."""
    with suppress(ValueError):
        return isinstance(value, str) and bool(times.zone_named(value))
    return bool(re.fullmatch(r"[A-Za-z]{2,}/[A-Za-z_ /-]+", value))


class _Key(NamedTuple):
    path: str
    has_shape: Callable[[Any], bool]
    restricts: bool = True


# Profiles are older than these keys, and may have them with another program's meaning.
_LATER_KEYS = [
    _Key("per_user", _is_flag),
    _Key("rules", _is_rules),
    _Key("arguments", _is_arguments),
    _Key("trusted_tools", _is_names),
    _Key("memory.write", _is_names),
    _Key("policy.hold_stops_turn", _is_flag),
    _Key("policy.calls_at_once", _is_number),
    _Key("policy.max_held_calls", _is_number),
    _Key("policy.approval_wait_seconds", _is_number, restricts=False),
    _Key("memory.folders", _is_texts, restricts=False),
    _Key("deferred_tools", _is_names, restricts=False),
    _Key("vision", _is_yes_or_no, restricts=False),
    _Key("timezone", _is_zone, restricts=False),
    _Key("mcp", lambda value: isinstance(value, dict), restricts=False),
    _Key("mcp.resources", _is_names, restricts=False),
    _Key("mcp.prompts", _is_names, restricts=False),
]
_BY_NAME = {key.path.rpartition(".")[2]: key for key in _LATER_KEYS}


def require_allowlist(data: dict[Any, Any], source: Source) -> None:
    """Raise with a hint if `allowed_tools` is absent, and another key looks meant for it."""
    for key in () if "allowed_tools" in data else map(str, data):
        # A longer key, such as `disallowed_tools`, may mean the opposite.
        is_near = len(key) <= len("allowed_tools") + 1 and nearest(key, ["allowed_tools"], 0.8)
        if is_near or key == "tools":
            raise source.fault([key], f"There is no key '{key}'. Did you mean 'allowed_tools'?")


def drop_foreign(data: dict[Any, Any], source: Source) -> list[ConfigError]:
    """Remove the keys whose values have another shape altogether, with a warning for each."""
    warnings = []
    for key in _LATER_KEYS:
        *under, name = where = key.path.split(".")
        block = data.get(under[0]) if under else data
        if not isinstance(block, dict) or block.get(name) in (None, [], {}):
            continue
        if key.path == "memory.write" and block[name] is False:
            block[name] = []
        elif not key.has_shape(block[name]):
            del block[name]
            problem = (
                f"'{key.path}' is ignored, as its value is not of the kind that we read there."
            )
            warnings.append(source.fault(where, f"{problem} See docs/profiles.md."))
    return warnings


def typos(block: Block, source: Source, under: Where = ()) -> Iterator[ConfigError]:
    """Warnings for unknown keys that look like ours. Raises for one that was meant to restrict."""
    known = type(block).model_fields
    for key, value in (block.model_extra or {}).items():
        where = [*under, key]
        if fix := _restriction_meant(key, value, block):
            raise source.fault(where, f"'{key}' would restrict nothing here. {fix}, or remove it.")
        if meant := nearest(key, known.keys() - block.model_fields_set, cutoff=0.8):
            yield source.fault(where, f"'{key}' is ignored. Did you mean '{meant}'?")
    for key in known:
        if isinstance(inner := getattr(block, key), Block):
            yield from typos(inner, source, [*under, key])


def _restriction_meant(key: str, value: Any, block: Block) -> str | None:
    """The fix, if an unknown key looks like an attempt to restrict the agent."""
    if re.fullmatch("(?i)(disallow|den|block|forbid|disabl|exclud)[a-z]*[_-]?tools", key):
        return 'Exclude those tools in allowed_tools instead, as in "!bash"'
    if "approv" in key.lower() and isinstance(value, list):
        return "Write require_approval"
    if any(_is_whole_rule(each) for each in (value, *_members(value))):
        return "Write rules, at the top level"
    if key in ("when", "then") and isinstance(block, Profile) and block.rules:
        return "Indent it under its rule"
    if _is_fixing(key, value):
        return "Write it under arguments, at the top level"
    inside = value.items() if isinstance(value, dict) else ()
    for name, item in [(key, value), *inside]:
        if path := _restricting_key(str(name), item, block if name == key else None):
            return f"Write {path}"
    unset = (RESTRICTING_IN_PLACE & type(block).model_fields.keys()) - block.model_fields_set
    meant = nearest(key, unset, cutoff=0.8)
    return meant and f"Write {meant}"


def _restricting_key(name: str, value: Any, block: Block | None) -> str | None:
    """The path of the restricting key that this one is a slip for, if any."""
    if name.startswith(("policy.", "memory.")):  # the path itself, as one key
        block, name = Memory(), name.partition(".")[2]
    name = re.sub("^writ(e?able|e_scopes)$", "write", name)
    meant = nearest(name, [*RESTRICTING, *_BY_NAME], cutoff=0.8) or ""
    if not (later := _BY_NAME.get(meant)):
        return RESTRICTING.get(meant)
    # These two are common words, and so are ours only in their own places.
    if meant in ("write", "arguments") and not (block and meant in type(block).model_fields):
        return None
    return later.path if later.restricts and later.has_shape(value) else None


def _is_whole_rule(value: Any) -> bool:
    return isinstance(value, dict) and "tools" in value and value.get("then") in ("ask", "deny")


def _is_fixing(key: str, value: Any) -> bool:
    """Whether it is a part of `arguments` that slid out of it, or that under another name."""
    fields = [value] if re.search(r"\*|__", key) else _members(value)
    values = (item for each in fields if isinstance(each, dict) for item in each.values())
    return any(isinstance(item, str) and PLACEHOLDER.fullmatch(item) for item in values)
