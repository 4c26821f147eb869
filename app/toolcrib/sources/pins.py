"""`config/tools.lock.json`: the mounted tools that the operator has read and accepted."""

import json
from collections.abc import Iterator
from difflib import unified_diff
from typing import Any, NoReturn

from toolcrib.core.config import Source, StrictModel
from toolcrib.core.errors import ConfigError, ToolError
from toolcrib.core.files import Watched, write_atomically
from toolcrib.core.home import Home
from toolcrib.sources.mount import Listing, Mount, MountedTool, defaults_optional, tool_names
from toolcrib.sources.settings import MountSettings


class _Lock(StrictModel):
    mounts: dict[str, Listing]


class LockFile:
    def __init__(self, home: Home) -> None:
        self.path = home.config / "tools.lock.json"
        self._file = Watched(lambda: [self.path], self._load)

    def get(self) -> dict[str, Listing] | ConfigError:
        """The pins of each mount, or the file's fault. It is the same object until they change."""
        return self._file.get()

    def read(self) -> dict[str, Listing]:
        """Raises ConfigError."""
        if isinstance(pins := self.get(), ConfigError):
            raise pins
        return pins

    def of(self, mount: str) -> Listing | None:
        """None if the mount is not pinned. While the file is broken, no tool is accepted."""
        pins = self.get()
        return {} if isinstance(pins, ConfigError) else pins.get(mount)

    def write(self, pins: dict[str, Listing]) -> None:
        text = json.dumps({"mounts": pins}, indent=2, sort_keys=True)
        write_atomically(self.path, f"{text}\n".encode())

    def why_withheld(self, mount: str) -> ToolError:
        if isinstance(fault := self.get(), ConfigError):
            return fault
        problem = "This tool is new or has changed, so it is neither listed nor run"
        return ToolError(
            "UNAVAILABLE", f"{problem} until the operator runs 'toolcrib pin {mount}'."
        )

    def _load(self, found: list[Any]) -> dict[str, Listing] | ConfigError:
        try:
            source = Source.read(self.path)
            return source.validate(_Lock, source.json()).mounts if found else {}
        except ConfigError as fault:
            return fault


def listing_of(mount: Mount) -> Listing:
    return {tool.listed["name"]: tool.listed for tool in mount.tools}


def changes(before: Listing, after: Listing) -> dict[str, list[str]]:
    return {
        "added": sorted(after.keys() - before.keys()),
        "changed": sorted(name for name in before.keys() & after if before[name] != after[name]),
        "removed": sorted(before.keys() - after.keys()),
    }


def difference(before: Listing, after: Listing) -> Iterator[tuple[str, str, list[str]]]:
    """Each tool that differs: its name, how, and a diff in ASCII, where no character can hide."""
    for how, names in changes(before, after).items():
        for name in names:
            old, new = (
                json.dumps(side[name], indent=2, sort_keys=True) if name in side else ""
                for side in (before, after)
            )
            yield name, how, [*unified_diff(old.splitlines(), new.splitlines(), lineterm="")][2:]


class ListedMount(Mount):
    """A mount that is not started. Its tools come from a listing, and can be judged but not run."""

    def __init__(self, name: str, prefix: str, listing: Listing) -> None:
        self.name, self.prefix, self.settings = name, prefix, MountSettings()
        names = tool_names(prefix, listing)
        # An entry may have lost its name in a merge. It then differs from its pin.
        self.tools = [_ListedTool(names[k], self, it | {"name": k}) for k, it in listing.items()]


class _ListedTool(MountedTool):
    def __init__(self, name: str, mount: Mount, listed: dict[str, Any]) -> None:
        self.mount, self.listed = mount, listed
        schema = listed.get("inputSchema", {})
        super().__init__(
            name,
            listed.get("description", ""),
            schema if "method" in listed else defaults_optional(schema),
            self._refuse,
            effect="read" if listed.get("method") == "GET" else "external",
            read_only=listed.get("annotations", {}).get("readOnlyHint", False),
        )

    def _refuse(self, *_: object) -> NoReturn:
        raise ToolError("UNAVAILABLE", "Its mount is not started.")
