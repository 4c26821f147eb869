"""The `profiles/` folder. A broken file stops its own agent, and never widens its rights."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from toolcrib.core.config import Source, Where
from toolcrib.core.errors import ConfigError, RequestError, Unavailable, did_you_mean, nearest
from toolcrib.core.files import Watched
from toolcrib.core.profile import Block, Profile

log = logging.getLogger(__name__)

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


def is_profile_id(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9_-]+", name)) and name not in ("shared", "memory")


@dataclass
class Entry:
    """One file: its profile, or else the fault that breaks it."""

    profile: Profile | None = None
    fault: str | None = None
    warnings: list[str] = field(default_factory=list)


class Profiles:
    def __init__(self, folder: Path) -> None:
        # The registry sets this, since only it knows which tools there are.
        self.check: Callable[[Profile, Source], list[ConfigError]] = lambda profile, source: []
        self._watched = Watched(lambda: folder.glob("[!.]*.y*ml"), self._load)

    def entries(self) -> dict[str, Entry]:
        return self._watched.get()

    def forget(self) -> None:
        """Have every profile checked again, now that other names are known."""
        self._watched.forget()

    def get(self, profile_id: str) -> Profile:
        entry = self.entries().get(profile_id) or self._watched.get(now=True).get(profile_id)
        if entry is None:
            message = f"There is no profile '{profile_id[:80]}'. Add its file to profiles/."
            raise RequestError(404, "NOT_FOUND", message + did_you_mean(profile_id, self.entries()))
        if entry.profile is None:
            raise Unavailable(str(entry.fault))
        return entry.profile

    def _load(self, paths: list[Path]) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        for path in paths:
            try:
                entry = self._read(path, is_twin=path.stem in entries)
            except ConfigError as error:
                entry = Entry(fault=str(error))
                log.error("%s", error)
            for warning in entry.warnings:
                log.warning("%s", warning)
            entries[path.stem] = entry
        return entries

    def _read(self, path: Path, is_twin: bool) -> Entry:
        name = f"profiles/{path.name}"
        if is_twin:
            raise ConfigError(name, 1, f"{path.stem}.yaml names this profile too. Remove one.")
        if not is_profile_id(path.stem):
            rule = "lower-case letters, digits, _ and -, and is not 'shared' or 'memory'"
            raise ConfigError(name, 1, f"Rename this file: a profile's id has {rule}.")
        source = Source.read(path)
        data = source.validate(dict, _parse(source) or {})
        profile = source.validate(Profile, {**data, "id": path.stem})
        warnings = [*_typos(profile, source), *self.check(profile, source)]
        return Entry(profile, warnings=[str(warning) for warning in warnings])


class _Loader(yaml.SafeLoader):
    """PyYAML lets a repeated key win in silence, which could drop a restriction."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                problem = f"'{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _parse(source: Source) -> Any:
    try:
        return yaml.load(source.text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # Not str(error): it quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or getattr(error, "reason", error)
        fix = 'Mend the YAML: indent with spaces, and quote any text that holds ": " or "*".'
        raise ConfigError(source.name, mark.line + 1 if mark else 1, f"{problem}. {fix}") from None


def _typos(block: Block, source: Source, under: Where = ()) -> Iterator[ConfigError]:
    known = type(block).model_fields
    for key, value in (block.model_extra or {}).items():
        where = [*under, key]
        if fix := _restriction_meant(key, value, block):
            raise source.fault(where, f"'{key}' would restrict nothing here. {fix}, or remove it.")
        if meant := nearest(key, known.keys() - block.model_fields_set, cutoff=0.8):
            yield source.fault(where, f"'{key}' is ignored. Did you mean '{meant}'?")
    for key in known:
        if isinstance(inner := getattr(block, key), Block):
            yield from _typos(inner, source, [*under, key])


def _restriction_meant(key: str, value: Any, block: Block) -> str | None:
    """The fix, if an unknown key looks like an attempt to restrict the agent."""
    if re.fullmatch("(?i)(disallow|den|block|forbid|disabl|exclud)[a-z]*[_-]?tools", key):
        return "Leave those tools out of allowed_tools instead"
    if "approv" in key.lower() and isinstance(value, list):
        return "Write require_approval"
    inside = map(str, value) if isinstance(value, dict) else ()
    for name in (key, *inside):
        if meant := nearest(name, RESTRICTING, cutoff=0.8):
            return f"Write {RESTRICTING[meant]}"
    unset = (RESTRICTING_IN_PLACE & type(block).model_fields.keys()) - block.model_fields_set
    meant = nearest(key, unset, cutoff=0.8)
    return meant and f"Write {meant}"
