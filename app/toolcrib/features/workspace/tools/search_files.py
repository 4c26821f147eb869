"""The `search_files` tool."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePath
from typing import Any

from pydantic import Field

from toolcrib.core.errors import ToolError
from toolcrib.core.limits import page
from toolcrib.features.workspace.files.entry import reach
from toolcrib.features.workspace.files.grants import Access, Grants
from toolcrib.features.workspace.files.patterns import Pattern, glob
from toolcrib.features.workspace.files.text import open_text
from toolcrib.features.workspace.files.walk import is_open, walk
from toolcrib.features.workspace.policy import PathText, Workspaces, explained
from toolcrib.features.workspace.tools.base import FileTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Args, action

SECONDS = 5.0
MAX_MATCHES = 2000
SHOWN_CHARS = 400
# A longer line is searched in pieces, so that memory stays flat.
PIECE_CHARS = 1_000_000


class Search(Args):
    pattern: str = Field(min_length=1)
    """A regular expression, tried on each line. Start with (?i) to ignore case."""
    path: PathText = "."
    """A folder or a file."""
    glob: PathText = ""
    """Only such files: `*.py`, `src/**/*.{ts,tsx}`. `!tests/**` leaves those out."""
    limit: int = Field(100, ge=1)


class SearchFilesTool(FileTool):
    """Find lines in files, by default all of your workspace. Skips binaries and ignored files."""

    name = "search_files"
    example = {"pattern": "TODO", "glob": "*.py"}

    def __init__(self, workspaces: Workspaces, seconds: float = SECONDS) -> None:
        super().__init__(workspaces)
        self._seconds = seconds

    @action("read")
    async def search(self, args: Search, ctx: Context) -> dict[str, Any]:
        deadline = time.monotonic() + self._seconds
        limit = min(args.limit, MAX_MATCHES)
        matches: list[dict[str, Any]] = []

        def collect() -> bool:
            workspace = self._workspaces.of(ctx)
            top = workspace.resolve(args.path, Access.READ)
            found = _search(
                top, args.glob, Pattern(args.pattern, deadline), workspace.grants, deadline
            )
            with explained(args.path, "File or directory"), suppress(TimeoutError):
                for path, line, text in islice(found, limit + 1):
                    matches.append(
                        {"path": _shown(path, workspace.root), "line": line, "text": text}
                    )
                return True
            return False

        finished = False
        # The thread stops itself too, but inside a match it counts CPU time, which may lag.
        with suppress(TimeoutError):
            finished = await asyncio.wait_for(self.invoke(collect), self._seconds)
        shown = page(matches[:limit])
        if finished:
            return {"matches": shown, "truncated": len(shown) < len(matches)}
        if shown:
            return {"matches": shown, "truncated": True, "timed_out": True}
        fix = "Simplify the pattern, or narrow the path or the glob."
        raise ToolError("TIMEOUT", f"No match within {self._seconds:g} s. {fix}")


def _search(
    top: str, only: str, pattern: Pattern, grants: Grants, deadline: float
) -> Iterator[tuple[str, int, str]]:
    if not os.path.isdir(top):
        yield from _lines(top, pattern)
        return
    wanted, only = not only.startswith("!"), only.removeprefix("!")
    names = glob(only.removeprefix("./") if "/" in only else f"**/{only or '*'}", deadline)
    for name, is_folder in walk(top, grants, deadline):
        path = os.path.join(top, name)
        if not is_folder and names.matches(name) == wanted and is_open(path, grants):
            try:
                yield from _lines(path, pattern)
            except TimeoutError:
                raise
            except (OSError, UnicodeError):  # A link, a binary, or a file that may not be read.
                continue


def _lines(path: str, pattern: Pattern) -> Iterator[tuple[str, int, str]]:
    with reach(path) as entry, entry.open() as file, open_text(file) as text:
        number, reported = 1, 0
        while piece := text.readline(PIECE_CHARS):
            line = piece.rstrip("\r\n")
            if reported != number and (start := pattern.find(line)) is not None:
                reported = number
                yield path, number, _around(line, start)
            number += piece[-1] == "\n"


def _around(line: str, start: int) -> str:
    first = max(min(start - SHOWN_CHARS // 4, len(line) - SHOWN_CHARS), 0)
    last = first + SHOWN_CHARS
    return "…" * (first > 0) + line[first:last] + "…" * (last < len(line))


def _shown(path: str, root: str) -> str:
    """As read_file takes it."""
    with suppress(ValueError):
        relative = PurePath(path).relative_to(root).as_posix()
        return f"./{relative}" if relative.startswith(("~/", "$")) else relative
    return path
