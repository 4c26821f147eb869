"""The `read_file` tool."""

from pydantic import Field

from toolcrib.features.workspace.files.entry import reach
from toolcrib.features.workspace.files.grants import Access
from toolcrib.features.workspace.files.text import open_text, read_page
from toolcrib.features.workspace.policy import PathText, Workspaces, explained
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Args, Tool, action


class Read(Args):
    path: PathText
    offset: int = Field(1, ge=0)
    """The first line, from 1."""
    limit: int | None = Field(None, ge=0)
    """How many lines."""
    char_offset: int = Field(0, ge=0)
    """In place of offset, when a cut page says so."""


class ReadFileTool(Tool):
    """Read a text file. A relative path starts at your workspace. A long file comes in pages."""

    name = "read_file"
    example = {"path": "~/.gitconfig"}

    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces

    @action("read")
    def read(self, args: Read, ctx: Context) -> str:
        real = self._workspaces.of(ctx.profile).resolve(args.path, Access.READ)
        with explained(args.path), reach(real) as entry, entry.open() as file:
            return read_page(open_text(file), args.offset or 1, args.limit, args.char_offset)
