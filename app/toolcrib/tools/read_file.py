"""The `read_file` tool."""

from pydantic import Field

from toolcrib.adapters.files.entry import reach
from toolcrib.adapters.files.grants import Access
from toolcrib.adapters.files.text import open_text, read_page
from toolcrib.core.context import Context
from toolcrib.core.tool import Args, Tool, action
from toolcrib.services.workspaces import PathText, Workspaces, explained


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
