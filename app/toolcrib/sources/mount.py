"""What a mounted MCP server and a mounted REST API have in common."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from toolcrib.core import placeholders
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Profile
from toolcrib.sources.settings import MountSettings, safe_name
from toolcrib.toolkit.result import File
from toolcrib.toolkit.schema import Schema
from toolcrib.toolkit.schema_tool import SchemaTool

if TYPE_CHECKING:
    from toolcrib.sources.mounts import Mounts

NAME_CHARS = 64
SHOWN_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
LIST_WAIT_SECONDS = 25  # most clients give a list 30

Listing = dict[str, dict[str, Any]]
"""A mount's tools, by their own names, each as MCP lists one. An API's add `method` and `path`."""


class Mount:
    """One server or API. It calls `mounts.note_change` after it has changed `tools`."""

    tools: Sequence["MountedTool"] = ()
    """As last listed. They stay while the mount is down, so that prompt caches hold."""
    left_out: Sequence[str] = ()
    """What it offers that is no tool here, each with the cause."""
    fault: str | None = None
    is_server = False

    def __init__(self, name: str, prefix: str, settings: MountSettings, mounts: "Mounts") -> None:
        self.name = name
        self.prefix = prefix
        self.settings = settings
        self.mounts = mounts

    async def run(self) -> None:
        """Keep `tools` up to date, until cancelled."""

    @property
    def is_up(self) -> bool:
        return bool(self.tools)

    async def wait_for_check(self) -> None:
        """Wait a while until it is known to be up or down."""

    async def before_call(self, profile: Profile, caller: Caller, *, is_known: bool) -> None:
        """Get ready for a call to one of its tools, or to a name that may be one."""
        await self.wait_for_check()

    async def before_listing(self, profile: Profile, caller: Caller | None) -> None:
        """Clients list once, as they start, and would miss a mount that is a moment late."""
        await self.wait_for_check()

    def as_seen_by(
        self, tool: "MountedTool", profile: Profile, caller: Caller
    ) -> "MountedTool | None":
        return tool

    async def fault_for_users(self) -> str | None:
        """Why it would not start for a user, although it is up."""
        return None


class MountedTool(SchemaTool):
    mount: Mount
    listed: dict[str, Any]
    """Its definition as its mount gives it, under its own name. This is what is pinned."""
    is_placeholder = False
    """Whether it is only a name, which the caller's own login has yet to define."""

    @property
    def full_name(self) -> str:
        """Its name if the mount set no `prefix`. No call or profile can use it."""
        return f"{self.mount.name}__{self.name.removeprefix(self.mount.prefix)}"

    def as_seen_by(self, profile: Profile, caller: Caller) -> "MountedTool | None":
        return self.mount.as_seen_by(self, profile, caller)

    def check_caller(self, caller: Caller) -> None:
        placeholders.require_values(self.mount.settings.templates(), caller)


def defaults_optional(schema: Schema) -> Schema:
    """Make the fields with a default optional. Zod lists them as required, though they are not."""
    fields = schema.get("properties", {}).items()
    filled = [name for name, field in fields if isinstance(field, dict) and "default" in field]
    required = [name for name in schema.get("required", ()) if name not in filled]
    return {**schema, "required": required} if "required" in schema else schema


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Wait until the event is set, or the time is over."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def down(name: str) -> ToolError:
    message = f"The mount '{name}' is down, or still starting. Try again in a minute."
    return ToolError("UNAVAILABLE", f"{message} 'toolcrib doctor' says why.")


def scaled(file: File) -> File:
    """An image as `read_file` would give it. Providers refuse a whole chat for one too large."""
    if file.media_type not in SHOWN_TYPES:
        return file
    from toolcrib.documents import images  # Pillow stays out of start-up

    try:
        return images.read(file.data, file.name)
    except ToolError as error:
        is_huge = error.code == "TOO_LARGE"
        return replace(file, media_type="application/octet-stream") if is_huge else file


def tool_names(prefix: str, tools: Iterable[str]) -> dict[str, str]:
    """For each tool, a name that every provider takes. One too long, or a clash, ends in a hash."""
    names = {tool: safe_name(prefix + tool) for tool in tools}
    counts = Counter(names.values())
    for tool, name in names.items():
        if not name or len(name) > NAME_CHARS or (name != prefix + tool and counts[name] > 1):
            digest = hashlib.sha256(tool.encode(errors="replace")).hexdigest()[:6]
            names[tool] = f"{name[: NAME_CHARS - 7]}_{digest}"
    return names
