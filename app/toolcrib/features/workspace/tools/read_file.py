"""The `read_file` tool."""

from io import BytesIO, TextIOWrapper
from typing import TextIO

from pydantic import Field

from toolcrib.core.errors import ToolError
from toolcrib.documents.content import Content, Selection
from toolcrib.documents.kinds import DOCUMENT_SUFFIXES, HEAD_BYTES, kind_of
from toolcrib.documents.reader import Reader
from toolcrib.features.workspace.policy import PathText, Workspaces
from toolcrib.features.workspace.text import guess_note, open_text, read_page
from toolcrib.features.workspace.tools.base import FileTool
from toolcrib.features.workspace.transfer import Transfer
from toolcrib.features.workspace.workspace import as_tool_errors
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.result import File
from toolcrib.toolkit.tool import Args, action


class Read(Args):
    path: PathText
    offset: int = Field(1, ge=0)
    """The first line, from 1."""
    limit: int | None = Field(None, ge=0)
    """How many lines."""
    char_offset: int = Field(0, ge=0)
    """In place of offset, when a cut page says so."""
    line_numbers: bool = False
    page: int | None = Field(None, ge=0)
    """A PDF's page to see as an image."""
    sheet: str = ""
    range: str = ""
    """Of a sheet: A1:D50."""

    @property
    def selection(self) -> Selection:
        return Selection(self.page or 0, self.sheet, self.range)


class ReadFileTool(FileTool):
    """Read text, an image, PDF, DOCX, XLSX or PPTX. A relative path starts at your workspace."""

    name = "read_file"
    example = {"path": "~/.gitconfig"}

    def __init__(self, workspaces: Workspaces, reader: Reader) -> None:
        super().__init__(workspaces)
        self._reader = reader
        self.transfer = Transfer(workspaces)

    @action("read")
    async def read(self, args: Read, ctx: Context) -> str | File:
        if (text := await self.invoke(self._read_text, args, ctx)) is not None:
            return str(text)
        document = await self._read_document(args, ctx)
        if document.image:
            return document.image
        if document.blank_pages and not document.text:
            return (
                "[This PDF has no text: it may be a scan. Call again with page=1 to see a page "
                f"as an image. Its last page is {len(document.blank_pages)}.]"
            )
        note = "[Call again with page=N to see a page that has no text.]\n"
        whole = note + document.text if document.blank_pages else document.text
        return str(await self.invoke(lambda: _part(_as_file(whole), args)))

    def _read_text(self, args: Read, ctx: Context) -> str | None:
        """None for a document or an image."""
        with self.transfer.open(ctx, args.path) as file, as_tool_errors(args.path):
            if kind_of(file.read(HEAD_BYTES)):
                return None
            args.selection.check()
            text = open_text(file)
            note = guess_note(text.encoding)
            return (note and f"{note}\n") + _part(text, args)

    async def _read_document(self, args: Read, ctx: Context) -> Content:
        try:
            with await self.invoke(self.transfer.open, ctx, args.path) as file:
                return await self._reader.read_file(
                    file, args.path, owner=ctx.owner, selection=args.selection
                )
        except ToolError as error:
            if error.code == "UNREADABLE" and not args.path.lower().endswith(DOCUMENT_SUFFIXES):
                raise invalid(f"Not a text file: {args.path}. {error}") from None
            raise


def _as_file(text: str) -> TextIO:
    """A StringIO would first widen all of it to four bytes a character, and hold the GIL."""
    return TextIOWrapper(BytesIO(text.encode(errors="replace")), "utf-8", newline="\n")


def _part(text: TextIO, args: Read) -> str:
    line = args.offset or 1
    return read_page(text, line, args.limit, args.char_offset, numbered=args.line_numbers)
