"""`config/settings.json`. Each part is checked alone: a fault stops only what needs that part."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from filelock import FileLock
from pydantic import Field

from toolcrib.core.config import UNKNOWN_KEY_FIX, Source, StrictModel
from toolcrib.core.errors import ConfigError, nearest
from toolcrib.core.files import Watched, write_atomically
from toolcrib.core.variables import UnsetVariable, expand

T = TypeVar("T")
Parts = Mapping[tuple[str, ...], Any]
"""The model of each part of the file, by the keys that lead to it."""

NAME = "config/settings.json"
MOUNTS = ("mcp_servers", "mcpServers", "servers", "apis")
"""Each mount fills in its own variables, and so knows which values to blank."""


class Retention(StrictModel):
    calls_days: float | None = Field(None, gt=0, le=36_500)
    """How long the call log is kept. Unset: for ever."""
    ended_days: float | None = Field(None, gt=0, le=36_500)
    """How long deleted memories, ended tasks and old messages are kept. Unset: for ever."""


class Cors(StrictModel):
    origins: list[str] = []
    """The web pages that may call the service, such as `https://chat.example`."""


class UnknownKey(NamedTuple):
    """A key at the top of the file, or in `tool_config`, that leads to no part."""

    where: tuple[str, ...]
    problem: str
    meant: tuple[str, ...] | None
    """The nearest part."""
    only_warns: bool
    """The older runtime's dashboard keeps plain values of its own at the top."""


@dataclass
class Settings:
    """The file as it was at one time."""

    source: Source
    data: dict[str, Any]
    parts: Callable[[], Parts] = dict
    needs_variables: bool = True
    _sections: dict[Any, Any] = field(default_factory=dict)

    def section(self, model: type[T], *where: str) -> T:
        """Raises ConfigError, also if an unknown key seems meant for it: that may restrict."""
        if (model, where) not in self._sections:
            for key_at, problem, meant, only_warns in self.unknown_keys():
                if meant and meant == where[: len(meant)] and not only_warns:
                    raise self.source.fault(key_at, problem)
            value: Any = self.data
            for depth, key in enumerate(where):
                value = self.source.validate(dict, value, where[:depth]).get(key)
                value = {} if value is None else value
            try:
                value = value if where[0] in MOUNTS else expand(value, strict=self.needs_variables)
            except UnsetVariable as error:
                raise self.source.fault(where, f"{'.'.join(where)}: {error}.") from None
            self._sections[model, where] = self.source.validate(model, value, where)
        section: T = self._sections[model, where]
        return section

    def faults(self) -> list[str]:
        """What stops any part, and the unknown keys that do more than warn."""
        unknown = (key for key in self.unknown_keys() if not key.only_warns)
        found = [str(self.source.fault(key.where, key.problem)) for key in unknown]
        for where, model in self.parts().items():
            try:
                self.section(model, *where)
            except ConfigError as error:
                found.append(str(error))
        return list(dict.fromkeys(found))

    def unknown_keys(self) -> Iterator[UnknownKey]:
        parts = self.parts()
        known = {*parts, ("$schema",), ("inputs",)}  # VS Code writes "inputs" beside "servers"
        by_name = {where[-1]: where for where in parts}
        for under, block in [((), self.data), (("tool_config",), self.data.get("tool_config"))]:
            for key, value in block.items() if parts and isinstance(block, dict) else ():
                if (*under, key) not in known and not key.startswith("x-"):
                    meant = by_name.get(nearest(key, by_name, cutoff=0.8) or "")
                    fix = f"Did you mean '{'.'.join(meant)}'?" if meant else UNKNOWN_KEY_FIX
                    problem = f"There is no key '{key[:80]}'. {fix}"
                    is_plain = not (under or isinstance(value, dict | list))
                    yield UnknownKey((*under, key), problem, meant, only_warns=is_plain)


class SettingsFile:
    def __init__(self, path: Path, parts: Callable[[], Parts] = dict) -> None:
        self.path = path
        self.needs_variables = True
        """False where nothing is started or sent, so that CI needs no secrets."""
        self._parts = parts
        self._watched = Watched(lambda: [path], lambda _: self._load())

    def document(self, *, now: bool = False) -> Settings:
        """Raises ConfigError if the file is no JSON object."""
        return self._watched.get(now=now)

    def section(self, model: type[T], *where: str) -> T:
        """The part under these keys, as it stands now. Raises ConfigError."""
        return self.document().section(model, *where)

    def update(self, change: Callable[[Settings], None]) -> None:
        """Let `change` edit a draft's `data` in place, and save it unless `change` raises."""
        with FileLock(f"{self.path}.lock"):
            change(draft := self._load())
            text = json.dumps(draft.data, indent=2, ensure_ascii=False) + "\n"
            write_atomically(self.path, text.encode(errors="backslashreplace"), mode=0o600)
        self._watched.get(now=True)

    def _load(self) -> Settings:
        source = Source.read(self.path)
        data = source.validate(dict, source.json())
        return Settings(source, data, self._parts, self.needs_variables)
