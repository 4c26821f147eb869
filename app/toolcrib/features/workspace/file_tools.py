"""`list_files`, `read_file`, `write_file` and `edit_file`."""

import heapq
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self, TextIO

from pydantic import BaseModel, Field, model_validator

from toolcrib.calls.execution import SCRIPT_CHARS
from toolcrib.core.errors import ToolError
from toolcrib.core.limits import PAGE_CHARS, page
from toolcrib.core.profile import Profile
from toolcrib.documents import content
from toolcrib.documents.content import Selection
from toolcrib.documents.kinds import DOCUMENT_SUFFIXES, HEAD_BYTES, kind_of
from toolcrib.documents.reader import Reader
from toolcrib.features.workspace.policy import PathText, Workspaces, as_tool_errors
from toolcrib.features.workspace.text import (
    Content,
    as_file,
    diff,
    encoding_of,
    guess_note,
    open_text,
    read_page,
    readable,
)
from toolcrib.features.workspace.walk import glob, walk
from toolcrib.sandbox.grants import Access, open_pinned
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.result import File
from toolcrib.toolkit.tool import Action, Args, Finding, Settings, action

MAX_EDITS = 100
MAX_NAMES = 2000
LISTING_SECONDS = 10


class FileTool(BuiltinTool[Settings]):
    """A tool that takes a `path`, which rules see resolved."""

    keeps_data = True
    needs = Access.READ
    """What it does to its `path`."""

    def __init__(self, workspaces: Workspaces) -> None:
        self.workspaces = workspaces

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        fields = args.model_dump(mode="json")
        path = await self.invoke(self.workspaces.for_rules, ctx, fields["path"], self.needs)
        return [PolicySubject(self.name, action, fields | {"path": path})]

    def reaches_out(self, subject: PolicySubject, profile: Profile) -> bool:
        """Other users may read what is written outside this user's root."""
        is_change = self.needs == Access.WRITE
        return is_change and profile.users_share_folders and os.path.isabs(subject.args["path"])

    async def diagnose(self, profiles: Sequence[Profile]) -> list[Finding]:
        return [found for profile in profiles for found in self.workspaces.diagnose(profile)]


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
        workspace = self.workspaces.of(ctx)
        top = workspace.resolve(args.path, Access.READ)
        deadline = time.monotonic() + LISTING_SECONDS
        source = args.pattern.removeprefix("./") or "*"
        pattern = glob(source, deadline)
        depth = None if "**" in source else source.rstrip("/").count("/") + 1

        def names() -> Iterator[str]:
            try:
                for path, is_folder, _ in walk(top, workspace.grants, deadline, depth):
                    if pattern.matches(name := path + "/" * is_folder):
                        yield name
            except TimeoutError:
                message = (
                    f"The listing took over {LISTING_SECONDS} s. Narrow the path or the pattern."
                )
                raise ToolError("TIMEOUT", message) from None

        with as_tool_errors(args.path, "Directory"):
            found = heapq.nsmallest(args.offset + MAX_NAMES + 1, names())[args.offset :]
        shown = page(found[:MAX_NAMES])
        if len(shown) == len(found):
            return shown
        advice = f"call again with offset={args.offset + len(shown)}"
        return [*shown, f"[truncated: more follows, {advice}]"]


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
        return str(await self.invoke(lambda: _part(as_file(whole), args, ctx)))

    def _read_text(self, args: Read, ctx: Context) -> str | None:
        """None for a document or an image."""
        with self.workspaces.open(ctx, args.path) as file, as_tool_errors(args.path):
            if kind_of(file.read(HEAD_BYTES)):
                return None
            args.selection.check()
            text = open_text(file)
            note = guess_note(text.encoding)
            return (note and f"{note}\n") + _part(text, args, ctx)

    async def _read_document(self, args: Read, ctx: Context) -> content.Content:
        try:
            with await self.invoke(self.workspaces.open, ctx, args.path) as file:
                return await self._reader.read_file(
                    file, args.path, owner=ctx.owner, selection=args.selection
                )
        except ToolError as error:
            if error.code == "UNREADABLE" and not args.path.lower().endswith(DOCUMENT_SUFFIXES):
                raise invalid(f"Not a text file: {args.path}. {error}") from None
            raise


def _part(text: TextIO, args: Read, ctx: Context) -> str:
    # A script would take a page for the whole. It gets all, or is refused for the result's size.
    size = 2 * SCRIPT_CHARS if ctx.parent_id else PAGE_CHARS
    line, numbered = args.offset or 1, args.line_numbers
    return read_page(text, line, args.limit, args.char_offset, numbered=numbered, size=size)


class Write(Args):
    path: PathText
    content: str
    append: bool = False


class WriteFileTool(FileTool):
    """Create or replace a text file, and any folders above it. To change a part, use edit_file."""

    name = "write_file"
    needs = Access.WRITE
    example = {"path": "hello.txt", "content": "hello world\n"}

    @action("external", destructive=True)
    def write(self, args: Write, ctx: Context) -> dict[str, Any]:
        if args.path.endswith("/"):
            raise invalid(f"{args.path} names a folder. Add the file's name.")
        new, adds = readable(args.content), len(args.content)
        with self.workspaces.changing(ctx, args.path, create=True, adds=adds) as entry:
            old = Content()
            with suppress(FileNotFoundError, UnicodeError), entry.open() as file:
                old = Content("", *encoding_of(file))
            note = guess_note(old.codec)
            try:
                data = old.encode(new, args.path)
            except ToolError:
                if args.append:
                    raise
                data, note = new.encode(), "It is now UTF-8: its old encoding cannot hold this."
            if args.append:
                with entry.open("ab") as file:
                    file.write(data)
            else:
                entry.write(old.mark + data.removeprefix(old.mark))
        return {"success": True, **({"note": note} if note else {})}

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        """Writing over a file edits it, so the rules on edit_file hold too."""
        assert isinstance(args, Write)
        [write] = await super().subjects(action, args, ctx)
        if not await self.invoke(
            lambda: os.path.exists(self.workspaces.of(ctx, create=False).locate(args.path))
        ):
            return [write]
        edit = {"path": write.args["path"], "old_text": "", "new_text": args.content}
        return [write, PolicySubject("edit_file", "", edit, rules_only=True)]

    async def preview(self, args: BaseModel, ctx: Context) -> dict[str, Any] | None:
        return dict(await self.invoke(self._preview, args, ctx))

    def _preview(self, args: Write, ctx: Context) -> dict[str, Any]:
        workspace = self.workspaces.of(ctx, create=False)
        real = workspace.resolve(args.path, Access.WRITE)
        before, path = "", workspace.relative(real)
        with as_tool_errors(path), suppress(FileNotFoundError), open_pinned(real) as file:
            before = f"[{file.seek(0, 2):,} bytes that cannot be shown]\n"
            with suppress(UnicodeError, ToolError):
                before = Content.read(file, path).text
        # What others add to a log meanwhile does not change what an append does.
        return {"path": path, "diff": diff(path, "" if args.append else before, args.content)}


class Replacement(Args):
    old_text: str = Field(min_length=1)
    new_text: str
    replace_all: bool = False


class Edit(Args):
    path: PathText
    old_text: str | None = Field(None, min_length=1)
    """Copied exactly from the file, with enough around it to occur once."""
    new_text: str | None = None
    replace_all: bool = False
    edits: list[Replacement] = Field([], max_length=MAX_EDITS)
    """In place of those three: several edits, made in order. All are made, or none."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        given = [self.old_text is not None, self.new_text is not None]
        if (any(given) or self.replace_all) if self.edits else not all(given):
            raise ValueError("Give both old_text and new_text, or else only edits")
        return self

    @property
    def steps(self) -> list[Replacement]:
        one = self.model_dump(include=set(Replacement.model_fields))
        return self.edits or [Replacement(**one)]


class EditFileTool(FileTool):
    """Replace pieces of text in a file. The rest stays, as do its encoding and line ends."""

    name = "edit_file"
    needs = Access.WRITE
    example = {"path": "hello.txt", "old_text": "world", "new_text": "again"}

    @action("external", destructive=True)
    def edit(self, args: Edit, ctx: Context) -> dict[str, Any]:
        adds = sum(len(step.new_text) - len(step.old_text) for step in args.steps)
        with self.workspaces.changing(ctx, args.path, adds=adds) as entry:
            with entry.open() as file:
                edited, count = _edited(Content.read(file, args.path), args)
            entry.write(edited.mark + edited.encode(edited.text, args.path))
        note = guess_note(edited.codec)
        return {"success": True, "replacements": count, **({"note": note} if note else {})}

    def repair(self, chosen: Action, given: dict[str, Any], repairs: list[str]) -> dict[str, Any]:
        """Beside `old_text`, an empty `new_text` is no filler: it deletes."""
        meant = {"new_text": ""} if given.get("old_text") and given.get("new_text") == "" else {}
        rest = {name: value for name, value in given.items() if name not in meant}
        return super().repair(chosen, rest, repairs) | meant

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        """Each of `edits` is an edit and a write. Its reply tells of the text, so it reads too."""
        assert isinstance(args, Edit)
        [edit] = await super().subjects(action, args, ctx)
        path = {"path": edit.args["path"]}
        edits = [edit._replace(args=edit.args | step.model_dump()) for step in args.steps]
        acts = [("write_file", path | {"content": step.new_text}) for step in args.steps]
        acts.append(("read_file", path))
        return edits + [PolicySubject(tool, "", given, rules_only=True) for tool, given in acts]

    async def preview(self, args: BaseModel, ctx: Context) -> dict[str, Any] | None:
        return dict(await self.invoke(self._preview, args, ctx))

    def _preview(self, args: Edit, ctx: Context) -> dict[str, Any]:
        workspace = self.workspaces.of(ctx, create=False)
        real = workspace.resolve(args.path, Access.WRITE)
        with as_tool_errors(args.path), open_pinned(real) as file:
            before = Content.read(file, args.path)
        path = workspace.relative(real)
        return {"path": path, "diff": diff(path, before.text, _edited(before, args)[0].text)}


def _edited(content: Content, args: Edit) -> tuple[Content, int]:
    total = 0
    for number, step in enumerate(args.steps):
        started = time.thread_time()
        try:
            content, count = content.replaced(
                step.old_text, step.new_text, step.replace_all, args.path
            )
        except ToolError as error:
            if not args.edits:
                raise
            raise ToolError(error.code, f"edits[{number}]: {error} No edit was made.") from None
        total += count
        # Scanning a large file holds the GIL, so let the event loop catch up between edits.
        time.sleep((time.thread_time() - started) / 2)
    return content, total
