"""The `search_files` tool."""

import asyncio
import os
import time
from contextlib import suppress
from io import StringIO
from typing import Any, BinaryIO

from pydantic import BaseModel, Field

from toolcrib.core.errors import ToolError
from toolcrib.core.limiter import Limiter
from toolcrib.core.limits import PAGE_CHARS, page
from toolcrib.documents.reader import Reader
from toolcrib.features.workspace.commands import Commands
from toolcrib.features.workspace.policy import PathText
from toolcrib.features.workspace.search.ripgrep import Ripgrep, find_ripgrep
from toolcrib.features.workspace.search.tree import Narrow, TreeSearch
from toolcrib.features.workspace.tools.base import FileTool
from toolcrib.features.workspace.workspace import Workspace, as_tool_errors
from toolcrib.sandbox.grants import Access
from toolcrib.sandbox.pinned import pinned
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Args, action

SECONDS = 5.0
AT_ONCE = 4
MAX_MATCHES = 2000
MAX_CONTEXT = 50
MAX_PASSED_OVER = 20


class Search(Args):
    pattern: str = Field(min_length=1)
    """A regular expression, tried on each line. Start with (?i) to ignore case."""
    path: PathText = "."
    """A folder or a file."""
    glob: PathText = ""
    """Only such files: `*.py`, `src/**/*.{ts,tsx}`. `!tests/**` leaves those out."""
    limit: int = Field(100, ge=1)
    context: int = Field(0, ge=0)
    """Lines to show before and after each match."""


class SearchSettings(BaseModel):
    ripgrep: bool = True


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
    async def search(self, args: Search, ctx: Context) -> dict[str, Any]:
        async with self._searches.slot(ctx.owner, AT_ONCE):
            return await self._search(args, ctx)

    async def _search(self, args: Search, ctx: Context) -> dict[str, Any]:
        deadline, limit = time.monotonic() + self._seconds, min(args.limit, MAX_MATCHES)
        workspace, top, search = await self.invoke(self._prepare, args, ctx, limit, deadline)
        narrow = self._narrowing(search, workspace, top, deadline)
        passed_over: dict[str, str] = {}
        finished = False
        # The thread stops itself too, but inside a match it counts CPU time, which may lag.
        with suppress(TimeoutError):
            async with asyncio.timeout(deadline - time.monotonic()):
                if await self.invoke(_in_text_files, search, args, workspace, top, narrow):
                    await self._in_documents(search, passed_over, ctx)
                    finished = True

        found = [{"path": _shown(path, workspace), **match} for path, match in search.matches]
        shown = page(found[:limit], PAGE_CHARS - 4000 * bool(search.documents or passed_over))
        result: dict[str, Any] = {"matches": shown, "truncated": len(shown) < len(found)}
        if not finished:
            passed_over |= dict.fromkeys(search.documents, "The time ran out. Search it alone.")
            slowest = os.path.normpath(os.path.join(top, search.slowest()))
            advice = f"The time went to {_shown(slowest, workspace)}. Narrow the path or the glob"
            advice += "." if os.path.isdir(slowest) else ", or the pattern."
            if not (shown or passed_over):
                raise ToolError("TIMEOUT", f"No match within {self._seconds:g} s. {advice}")
            result |= {"truncated": True, "timed_out": True, "note": advice}
        if passed_over:
            named = [
                {"path": _shown(p, workspace), "reason": why} for p, why in passed_over.items()
            ]
            result["not_searched"] = page(named[:MAX_PASSED_OVER], 3500)
            result["not_searched_count"] = len(named)
        return result

    def _prepare(
        self, args: Search, ctx: Context, limit: int, deadline: float
    ) -> tuple[Workspace, str, TreeSearch]:
        workspace = self._workspaces.of(ctx)
        top = workspace.resolve(args.path, Access.READ)
        context = min(args.context, MAX_CONTEXT)
        return workspace, top, TreeSearch(args.pattern, limit, context, deadline)

    def _may_use_ripgrep(self) -> bool:
        with suppress(ToolError):  # Broken settings need not stop a search.
            return self.settings.ripgrep
        return False

    def _narrowing(
        self, search: TreeSearch, workspace: Workspace, top: str, deadline: float
    ) -> Narrow | None:
        if not (
            search.finder.prefilter and self._may_use_ripgrep() and (program := find_ripgrep())
        ):
            return None
        ripgrep = Ripgrep(
            program, self._commands, workspace.grants, search.finder.prefilter.on_bytes
        )
        loop = asyncio.get_running_loop()
        return lambda names: asyncio.run_coroutine_threadsafe(
            ripgrep.narrow(top, names, deadline), loop
        )

    async def _in_documents(
        self, search: TreeSearch, passed_over: dict[str, str], ctx: Context
    ) -> None:
        """Line numbers are those of the Markdown that read_file gives."""
        while search.documents and not search.is_full:
            path = search.documents[0]
            search.now_at(path)
            try:
                with await self.invoke(_open, path) as file:
                    name = os.path.basename(path)
                    document = await self._reader.read_file(file, name, owner=ctx.owner)
            except ToolError as error:
                passed_over[path] = str(error)[:200]
            else:
                if document.blank_pages:
                    passed_over[path] = f"{len(document.blank_pages)} of its pages have no text."
                await self.invoke(search.in_text, path, StringIO(document.text))
            del search.documents[0]


def _in_text_files(
    search: TreeSearch, args: Search, workspace: Workspace, top: str, narrow: Narrow | None
) -> bool:
    """Whether it finished in time."""
    with as_tool_errors(args.path, "File or directory"), suppress(TimeoutError):
        if os.path.isdir(top):
            search.in_folder(top, args.glob, workspace.grants, narrow)
        else:
            with pinned(top) as entry:
                entry.open().close()
                search.in_file(top, entry)
        return True
    return False


def _open(path: str) -> BinaryIO:
    with as_tool_errors(os.path.basename(path)), pinned(path) as entry:
        return entry.open()


def _shown(path: str, workspace: Workspace) -> str:
    """As read_file takes it."""
    relative = workspace.relative(path)
    return f"./{relative}" if relative.startswith(("~/", "$")) else relative
