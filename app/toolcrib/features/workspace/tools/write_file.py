"""The `write_file` tool."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from toolcrib.core.errors import ToolError
from toolcrib.features.workspace.files.diff import diff
from toolcrib.features.workspace.files.edits import MAX_BYTES, Content
from toolcrib.features.workspace.files.grants import Access
from toolcrib.features.workspace.files.pinned import PinnedPath, pinned
from toolcrib.features.workspace.policy import PathText
from toolcrib.features.workspace.tools.base import FileTool
from toolcrib.features.workspace.workspace import as_tool_errors
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.tool import Args, action


class Write(Args):
    path: PathText
    content: str
    append: bool = False


class WriteFileTool(FileTool):
    """Create or replace a text file, and any folders above it. To change a part, use edit_file."""

    name = "write_file"
    example = {"path": "hello.txt", "content": "hello world\n"}

    @action("external", destructive=True)
    def write(self, args: Write, ctx: Context) -> dict[str, Any]:
        if args.path.endswith("/"):
            raise invalid(f"{args.path} names a folder. Add the file's name.")
        result: dict[str, Any] = {"success": True}
        adds = len(args.content)
        with self._workspaces.changing(ctx, args.path, create=True, adds=adds) as entry:
            old, _ = _existing(entry)
            try:
                data = old.encode(old.storable(args.content, args.path))
            except ToolError:
                if args.append:
                    raise
                data = old.encode(replace(old, is_1252=False).storable(args.content, args.path))
                result["note"] = "It is now UTF-8: its old encoding could not hold this text."
            if args.append:
                with entry.open("ab") as file:
                    file.write(data)
            else:
                entry.write(old.mark + data.removeprefix(old.mark))
        return result

    async def preview(self, args: BaseModel, ctx: Context) -> dict[str, Any] | None:
        return dict(await self.invoke(self._preview, args, ctx))

    def _preview(self, args: Write, ctx: Context) -> dict[str, Any]:
        workspace = self._workspaces.of(ctx, create=False)
        real = workspace.resolve(args.path, Access.WRITE)
        old, size = Content(), 0
        with as_tool_errors(args.path), suppress(FileNotFoundError), pinned(real) as entry:
            old, size = _existing(entry)
        is_shown = size < MAX_BYTES and (old.text or size == len(old.mark))
        before = old.text if is_shown else f"[{size:,} bytes that cannot be shown]\n"
        path = workspace.relative(real)
        # What others add to a log meanwhile does not change what an append does.
        return {"path": path, "diff": diff(path, "" if args.append else before, args.content)}


def _existing(entry: PinnedPath) -> tuple[Content, int]:
    """The file's text and size. One that is absent or binary has no text, and no encoding."""
    size = 0
    with suppress(FileNotFoundError, UnicodeError), entry.open() as file:
        size = file.seek(0, 2)
        return Content.read(file), size
    return Content(), size
