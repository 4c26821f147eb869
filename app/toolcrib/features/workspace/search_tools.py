"""The tools that look through a folder: `list_files` and `search_files`."""

import asyncio
import heapq
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import Field

from toolcrib.core.config import StrictModel
from toolcrib.core.errors import ToolError
from toolcrib.core.limiter import Limiter
from toolcrib.core.limits import PAGE_CHARS, page
from toolcrib.core.profile import matches_tool
from toolcrib.documents.kinds import DOCUMENT_SUFFIXES
from toolcrib.documents.reader import Reader
from toolcrib.features.workspace.commands import Commands
from toolcrib.features.workspace.file_tools import FileTool
from toolcrib.features.workspace.policy import PathText
from toolcrib.features.workspace.search import Search
from toolcrib.features.workspace.text import as_file
from toolcrib.features.workspace.walk import glob, is_readable, walk
from toolcrib.features.workspace.workspace import Workspace, as_tool_errors
from toolcrib.sandbox.grants import Access, open_pinned
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Args, action

MAX_NAMES = 2000
SECONDS = 10
AT_ONCE = 4
MAX_MATCHES = 2000
MAX_CONTEXT = 50
MAX_NOT_SEARCHED = 20
FILES_A_TRIP = 100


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


class Query(Args):
    pattern: str = Field(min_length=1)
    """A regular expression, tried on each line. Start with (?i) to ignore case."""
    path: PathText = "."
    """A folder or a file."""
    glob: PathText = ""
    """Only such files: `*.py`, `src/**/*.{ts,tsx}`. `!tests/**` leaves those out."""
    limit: int = Field(100, ge=1)
    context: int = Field(0, ge=0)
    """Lines to show before and after each match."""


class SearchSettings(StrictModel):
    ripgrep: bool = True
    """Search with ripgrep where it is installed and bash can run, else with a slower loop."""


class SearchFilesTool(FileTool[SearchSettings]):
    """Find lines in text, PDF and Office files, by default all of your workspace. Skips binaries
    and ignored files."""

    name = "search_files"
    example = {"pattern": "TODO", "glob": "*.py"}

    def __init__(self, commands: Commands, reader: Reader, seconds: float = SECONDS) -> None:
        super().__init__(commands.workspaces)
        self._commands = commands
        self._reader = reader
        self._seconds = seconds
        self._searches = Limiter()

    @action("read")
    async def search(self, args: Query, ctx: Context) -> dict[str, Any]:
        workspace = await self.invoke(self.workspaces.of, ctx)
        limit, context = min(args.limit, MAX_MATCHES), min(args.context, MAX_CONTEXT)
        async with self._searches.slot(ctx.owner, AT_ONCE):
            deadline = time.monotonic() + self._seconds
            search = await self.invoke(Search, args.pattern, args.glob, limit, context, deadline)
            finished = False
            with suppress(TimeoutError):
                async with asyncio.timeout(deadline - time.monotonic()):
                    await self._run(search, args.path, workspace, ctx)
                finished = True

        matches = sorted(search.matches, key=lambda each: each[0])
        found = [{"path": _shown(path, workspace), **match} for path, match in matches]
        shown = page(found[:limit], PAGE_CHARS - 4000 * bool(search.not_searched))
        result: dict[str, Any] = {"matches": shown, "truncated": len(shown) < len(found)}
        # Whether or not one was: that would tell what such a file holds.
        if any(matches_tool(rule.tools, "read_file") for rule in ctx.profile.all_rules.values()):
            result["note"] = "Files that this profile's rules keep from read_file are left out."
        if not finished:
            advice = "Narrow the path or the glob, or simplify the pattern."
            if not (shown or search.not_searched):
                raise ToolError("TIMEOUT", f"No match within {self._seconds:g} s. {advice}")
            result |= {"truncated": True, "timed_out": True, "note": advice}
        if skipped := search.not_searched.items():
            named = [{"path": _shown(path, workspace), "reason": why} for path, why in skipped]
            result["not_searched"] = page(named[:MAX_NOT_SEARCHED], 3500)
            result["not_searched_count"] = len(named)
        return result

    async def _run(self, search: Search, path: str, workspace: Workspace, ctx: Context) -> None:
        """Ripgrep's matches first, then the text files that it left, and then the documents."""

        async def may_read(real: str) -> bool:
            if not is_readable(real, workspace.grants):
                return False
            arguments = {"path": workspace.relative(real)}
            return not ctx.rules_allow or await ctx.rules_allow("read_file", arguments)

        top, left = await self.invoke(workspace.resolve, path, Access.READ), None
        with suppress(ToolError, EOFError):  # There is no sandbox, or it did not start.
            if os.path.isdir(top) and self.settings.ripgrep:
                left = await search.by_ripgrep(self._commands, top, workspace.grants, may_read)
        if left is None:
            search.matches.clear()
            left = await self.invoke(_files, search, path, top, workspace)
        documents: list[str] = []
        for start in range(0, len(left), FILES_A_TRIP):
            if search.is_full:
                return
            files = [each for each in left[start : start + FILES_A_TRIP] if await may_read(each)]
            documents += (found := [f for f in files if f.lower().endswith(DOCUMENT_SUFFIXES)])
            await self.invoke(search.in_files, [each for each in files if each not in found])
        search.not_searched = dict.fromkeys(documents, "It was not reached. Search it alone.")
        for document in documents:
            if not search.is_full:
                await self._in_document(search, document, ctx)

    async def _in_document(self, search: Search, path: str, ctx: Context) -> None:
        """Line numbers are those of the Markdown that read_file gives."""
        try:
            with as_tool_errors(name := os.path.basename(path)):
                file = open_pinned(path)
            with file:
                document = await self._reader.read_file(file, name, owner=ctx.owner)
        except ToolError as error:
            search.not_searched[path] = str(error)[:200]
            return
        await self.invoke(lambda: search.in_text(path, as_file(document.text)))
        del search.not_searched[path]
        if document.blank_pages:
            search.not_searched[path] = f"{len(document.blank_pages)} of its pages have no text."


def _files(search: Search, path: str, top: str, workspace: Workspace) -> list[str]:
    """The file that the call names, or those in its folder."""
    # The inner block keeps a TimeoutError, which is an OSError, from being taken for the disk's.
    with as_tool_errors(path, "File or directory"), suppress(TimeoutError):
        if not os.path.isdir(top):
            with open_pinned(top):
                return [top]
        found = walk(top, workspace.grants, search.deadline)
        return [
            os.path.join(top, name) for name, _, is_file in found if is_file and search.wants(name)
        ]
    raise TimeoutError


def _shown(path: str, workspace: Workspace) -> str:
    """As read_file takes it."""
    relative = workspace.relative(path)
    return f"./{relative}" if relative.startswith(("~/", "$")) else relative
