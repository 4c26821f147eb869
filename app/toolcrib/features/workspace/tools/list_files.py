"""The `list_files` tool."""

import heapq
import time
from collections.abc import Iterator

from pydantic import Field

from toolcrib.core.errors import ToolError
from toolcrib.core.limits import page
from toolcrib.features.workspace.patterns import glob
from toolcrib.features.workspace.policy import PathText
from toolcrib.features.workspace.tools.base import FileTool
from toolcrib.features.workspace.walk import walk
from toolcrib.features.workspace.workspace import as_tool_errors
from toolcrib.sandbox.grants import Access
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Args, action

SECONDS = 10
MAX_NAMES = 2000


class Listing(Args):
    path: PathText = "."
    pattern: PathText = ""
    """A glob. `*.py` looks in this folder; `**/*.py` below it too, less what git ignores."""
    offset: int = Field(0, ge=0)


class ListFilesTool(FileTool):
    """List a folder, by default your workspace, or find files by name. Folders end in `/`."""

    name = "list_files"
    example = {"path": "."}

    @action("read")
    def list_(self, args: Listing, ctx: Context) -> list[str]:
        workspace = self._workspaces.of(ctx)
        top = workspace.resolve(args.path, Access.READ)
        deadline = time.monotonic() + SECONDS
        source = args.pattern.removeprefix("./") or "*"
        pattern = glob(source, deadline)
        depth = None if "**" in source else source.rstrip("/").count("/") + 1

        def names() -> Iterator[str]:
            try:
                for path, is_folder, _ in walk(top, workspace.grants, deadline, depth):
                    if pattern.matches(name := path + "/" * is_folder):
                        yield name
            except TimeoutError:
                message = f"The listing took over {SECONDS} s. Narrow the path or the pattern."
                raise ToolError("TIMEOUT", message) from None

        with as_tool_errors(args.path, "Directory"):
            found = heapq.nsmallest(args.offset + MAX_NAMES + 1, names())[args.offset :]
        shown = page(found[:MAX_NAMES])
        if len(shown) == len(found):
            return shown
        advice = f"call again with offset={args.offset + len(shown)}"
        return [*shown, f"[truncated: more follows, {advice}]"]
