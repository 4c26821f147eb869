"""Whole files into and out of a workspace, under the path policy. Call it off the event loop."""

import os
import tempfile
from typing import BinaryIO

from toolcrib.core.errors import ToolError
from toolcrib.features.workspace.policy import Workspaces
from toolcrib.features.workspace.workspace import MB, as_tool_errors
from toolcrib.sandbox.grants import Access
from toolcrib.sandbox.pinned import open_pinned
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid


class Transfer:
    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self.for_rules = workspaces.for_rules

    def open(self, ctx: Context, path: str) -> BinaryIO:
        real = self._workspaces.of(ctx).resolve(path, Access.READ)
        with as_tool_errors(path):
            return open_pinned(real)

    def check_size(self, size: int) -> None:
        if size > (limit := self._workspaces.settings().max_file_mb) * MB:
            message = f"A file may have {limit} MB (tool_config.bash.max_file_mb)."
            raise ToolError("TOO_LARGE", message)

    def check_room(self, ctx: Context, size: int) -> None:
        """Refuse what the owner may not store, or what would fill the disk."""
        if size:
            workspaces = self._workspaces
            workspaces.storage.require_room(workspaces.of(ctx), workspaces.settings(), size)

    def new_spool(self, ctx: Context, path: str) -> BinaryIO:
        """A file with no name to receive an upload, so that a broken one leaves nothing behind."""
        workspace = self._workspaces.of(ctx)
        if path.endswith("/") or os.path.isdir(workspace.resolve(path, Access.WRITE)):
            raise invalid(f"{path or 'This path'} names a folder. Add the file's name.")
        with as_tool_errors(path):
            return tempfile.TemporaryFile(dir=workspace.tmp)

    def store(self, ctx: Context, path: str, spool: BinaryIO) -> None:
        with self._workspaces.changing(ctx, path, create=True, adds=spool.tell()) as entry:
            entry.write(spool)

    def delete(self, ctx: Context, path: str) -> None:
        workspace = self._workspaces.of(ctx)
        real = workspace.resolve(path, Access.WRITE)
        folder, name = os.path.split(path)
        # The rules have judged a link's target, which is not what the caller means to lose.
        if name and real != os.path.join(workspace.resolve(folder, Access.NONE), name):
            raise invalid(f"{path} is a symlink or a folder. Only a file can be deleted.")
        with self._workspaces.changing(ctx, path) as entry:
            entry.open("r+b").close()  # As for a write, the file's own permission counts.
            os.unlink(entry.name, dir_fd=entry.folder)
