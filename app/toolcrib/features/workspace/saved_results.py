"""What any tool's call takes from the workspace, or leaves there: files, and long results."""

import asyncio
import hashlib
import os
import re
import secrets
import time
from contextlib import suppress
from io import BytesIO

from toolcrib.calls.policy import refusal, require_separate_users
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import matches_tool
from toolcrib.documents.kinds import media_type_of
from toolcrib.features.workspace.policy import Workspace, Workspaces
from toolcrib.sandbox.grants import pinned
from toolcrib.sandbox.output import Spill
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.result import File

KEPT = 50
MAX_BYTES = 64 * 1024 * 1024
FOLDER = ".results"
DOWNLOADS = "downloads"


def may_keep(ctx: Context, reader: str = "read_file") -> bool:
    """Whether the caller could read the file, and no other user could."""
    is_alone = ctx.profile.per_user or ctx.user is None
    return is_alone and matches_tool(ctx.profile.allowed_tools, reader)


class SavedResults:
    """The pipeline's `ResultFiles`."""

    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces

    def keep_whole(self, ctx: Context, text: str) -> str | None:
        with suppress(ToolError, OSError):
            if may_keep(ctx) and (file := spill(ctx, space := self._workspaces.of(ctx), MAX_BYTES)):
                self._workspaces.quota(space).claim(len(text))
                with pinned(file.real, create=True) as entry:
                    entry.write(text.encode(errors="replace"))
                return file.shown
        return None

    async def save(self, ctx: Context, file: File) -> str | None:
        """Under a folder that is named by the bytes, so that nothing else is overwritten."""
        if not (may_keep(ctx) or may_keep(ctx, "bash")):
            return None
        name = re.sub(r"[^\w.-]+", "_", file.name).strip(".")[-60:] or "file"
        digest = await asyncio.to_thread(hashlib.sha256, file.data)
        path = f"{DOWNLOADS}/{digest.hexdigest()[:12]}/{name}"
        with suppress(ToolError, OSError):
            if ctx.rules_allow and await ctx.rules_allow("write_file", {"path": path}):
                (spool := BytesIO()).write(file.data)
                await asyncio.to_thread(self._workspaces.store, ctx, path, spool)
                return path
        return None

    async def read(self, ctx: Context, path: str) -> File:
        def read() -> bytes:
            with self._workspaces.open(ctx, path) as file:
                return file.read(MAX_BYTES + 1)

        if refused := refusal(ctx.profile, "read_file", "", ctx.burst_tick is not None):
            raise refused
        require_separate_users(ctx.profile, ctx.caller, "read_file")
        resolved = {"path": await asyncio.to_thread(self._workspaces.for_rules, ctx, path)}
        is_fixed = "path" in ctx.profile.fixed_arguments("read_file")
        if is_fixed or not (ctx.rules_allow and await ctx.rules_allow("read_file", resolved)):
            raise ToolError("PERMISSION_DENIED", f"This profile keeps {path[:200]} from read_file.")
        if len(data := await asyncio.to_thread(read)) > MAX_BYTES:
            raise ToolError("TOO_LARGE", f"A file may have {MAX_BYTES >> 20} MB to be uploaded.")
        return File(data, media_type_of(path), os.path.basename(path))


def spill(ctx: Context, workspace: Workspace, room: int) -> Spill | None:
    """Where to keep an output, should it be cut. Removes all but the newest that are kept there."""
    if not may_keep(ctx):
        return None
    folder = os.path.join(workspace.tmp, FOLDER)
    with suppress(OSError), pinned(folder) as entry:
        for name, *_ in entry.children()[:-KEPT]:
            with suppress(OSError), pinned(os.path.join(folder, name)) as old:
                os.unlink(old.name, dir_fd=old.folder)
    name = f"{time.time_ns() // 10**6:x}{secrets.token_hex(2)}.txt"  # Later ones sort last.
    return Spill(os.path.join(folder, name), f"$TMPDIR/{FOLDER}/{name}", min(room, MAX_BYTES))
