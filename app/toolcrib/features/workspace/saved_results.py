"""Saves the whole of a truncated result in the caller's TMPDIR, for read_file to page through."""

import os
import secrets
import time
from contextlib import suppress

from toolcrib.core.errors import ToolError
from toolcrib.core.profile import matches_tool
from toolcrib.features.workspace.policy import Workspaces
from toolcrib.features.workspace.workspace import Workspace
from toolcrib.sandbox.output import Spill
from toolcrib.sandbox.pinned import pinned
from toolcrib.toolkit.context import Context

KEPT = 50
MAX_BYTES = 64 * 1024 * 1024
FOLDER = ".results"


def may_keep(ctx: Context) -> bool:
    """Whether the caller could read the file, and no other user could."""
    is_alone = ctx.profile.per_user or ctx.user is None
    return is_alone and matches_tool(ctx.profile.allowed_tools, "read_file")


def keep_whole(workspaces: Workspaces, ctx: Context, text: str) -> str | None:
    """Save the text, and return its path as read_file takes it. None if it cannot be kept."""
    if may_keep(ctx):
        with suppress(ToolError, OSError):
            workspace, name = workspaces.of(ctx), _new_name()
            _prune(workspace)
            workspaces.quota(workspace).claim(len(text))
            with pinned(os.path.join(workspace.tmp, name), create=True) as entry:
                entry.write(text.encode(errors="replace"))
            return f"$TMPDIR/{name}"
    return None


def spill(ctx: Context, workspace: Workspace, room: int) -> Spill | None:
    """Where to keep a command's output, should it be cut."""
    if not may_keep(ctx):
        return None
    _prune(workspace)
    name = _new_name()
    return Spill(os.path.join(workspace.tmp, name), f"$TMPDIR/{name}", min(room, MAX_BYTES))


def _new_name() -> str:
    """A path inside TMPDIR. Later ones sort last."""
    return f"{FOLDER}/{time.time_ns() // 10**6:x}{secrets.token_hex(2)}.txt"


def _prune(workspace: Workspace) -> None:
    """Remove all but the newest."""
    folder = os.path.join(workspace.tmp, FOLDER)
    if not os.path.isdir(folder):
        return
    with suppress(OSError), pinned(folder) as entry:
        for name, *_ in entry.children()[:-KEPT]:
            with suppress(OSError), pinned(os.path.join(folder, name)) as old:
                os.unlink(old.name, dir_fd=old.folder)
