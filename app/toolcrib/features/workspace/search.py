"""`search_files`: the lines that a pattern matches, by ripgrep or else by a plain loop."""

import asyncio
import base64
import json
import os
import re
import shlex
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any, TextIO

from pydantic import Field

from toolcrib.core.config import StrictModel
from toolcrib.core.errors import ToolError
from toolcrib.core.limiter import Limiter
from toolcrib.core.limits import PAGE_CHARS, page
from toolcrib.core.profile import matches_tool
from toolcrib.documents.kinds import DOCUMENT_SUFFIXES
from toolcrib.documents.reader import Reader
from toolcrib.features.workspace.file_tools import FileTool
from toolcrib.features.workspace.policy import PathText, Workspace, Workspaces, as_tool_errors
from toolcrib.features.workspace.text import as_file, open_text
from toolcrib.features.workspace.walk import (
    Pattern,
    folders_up_to_repository,
    glob,
    is_readable,
    walk,
)
from toolcrib.sandbox.base import BashSettings, SandboxSpec, find_program, prepare
from toolcrib.sandbox.grants import Access, Grants, open_pinned
from toolcrib.sandbox.launch import Launch
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Args, action

SECONDS = 10
AT_ONCE = 4
MAX_MATCHES = 2000
MAX_CONTEXT = 50
MAX_NOT_SEARCHED = 20
FILES_A_TRIP = 100
SHOWN_CHARS = 400
# A longer line is searched in pieces.
PIECE_CHARS = 1_000_000
# Ripgrep's order varies. So much of its output is read past the limit, and sorted.
SORTED_LINES = 5000

_RIPGREP = "--no-config --hidden --glob=!.git --no-ignore-dot --no-ignore-global"
_DOCUMENTS = re.sub(
    "[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", f"*{{{','.join(DOCUMENT_SUFFIXES)}}}"
)
"""A glob for their suffixes, in either case."""
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]|\\[pxuU]")
# An escape, a set, or else the dot of `.*` or `.+`.
_WILDCARD = re.compile(r"(\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]?)|\.(?=[*+])")
# With none of these, a pattern that matches a line also matches the text around it, and as quickly.
_NEEDS_ONE_LINE = re.compile(r"\(\?(?!i\)|:)|\(\*|\[\^|\\[AZzGDW]|[*+?}]\+")
_NOT_UTF8 = r"(?-u:[\xC0-\xFF](?:[^\x80-\xBF]|$)|(?:^|[\x00-\x7F])[\x80-\xBF])"

Line = tuple[int, str, int | None]
"""A line's number, its text, and the column of its match if it has one."""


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


class Search:
    """The matches of one call. Past the deadline its methods raise TimeoutError, and they stay."""

    def __init__(self, args: Query, workspace: Workspace, deadline: float) -> None:
        self.args, self.workspace, self.deadline = args, workspace, deadline
        self.top = workspace.resolve(args.path, Access.READ)
        self.limit, self.context = min(args.limit, MAX_MATCHES), min(args.context, MAX_CONTEXT)
        self.matches: list[tuple[str, dict[str, Any]]] = []
        """Each with its file's real path."""
        self.not_searched: dict[str, str] = {}
        """The documents that were not searched whole, each with the reason."""
        self._pattern = Pattern(args.pattern, deadline)
        needs_one_line = _NEEDS_ONE_LINE.search(args.pattern)
        self._in_many = None if needs_one_line else Pattern(f"(?m){args.pattern}", deadline)
        self._excludes, only = args.glob.startswith("!"), args.glob.removeprefix("!")
        self._only = only.removeprefix("./") if "/" in only else f"**/{only}"
        self._glob = glob(self._only, deadline) if only else None

    @property
    def is_full(self) -> bool:
        return len(self.matches) > self.limit

    def wants(self, path: str) -> bool:
        """Whether the glob takes this file. That may take long, so call it off the event loop."""
        name = path[len(self.top) :].replace(os.sep, "/").lstrip("/")
        return self._glob is None or self._glob.matches(name) != self._excludes

    def files(self) -> list[str]:
        """The file that the call names, or those in its folder."""
        # A TimeoutError is an OSError, and must not be taken for the disk's.
        with as_tool_errors(self.args.path, "File or directory"), suppress(TimeoutError):
            if not os.path.isdir(self.top):
                with open_pinned(self.top):
                    return [self.top]
            found = walk(self.top, self.workspace.grants, self.deadline)
            paths = (os.path.join(self.top, name) for name, _, is_file in found if is_file)
            return list(filter(self.wants, paths))
        raise TimeoutError

    def in_files(self, paths: list[str]) -> None:
        """The plain loop. It skips a binary, and a file that cannot be read."""
        for path in takewhile(lambda _: not self.is_full, paths):
            try:
                with open_pinned(path) as file:
                    self.in_text(path, open_text(file))
            except (OSError, UnicodeError) as error:
                if isinstance(error, TimeoutError):
                    raise

    def in_text(self, path: str, text: TextIO) -> None:
        start = text.tell()
        pieces = iter(lambda: text.read(PIECE_CHARS // 2) + text.readline(PIECE_CHARS), "")
        if not self._in_many or any(self._in_many.matches(p.replace("\r\n", "\n")) for p in pieces):
            text.seek(start)
            self.add(path, self._lines(text))

    def _lines(self, text: TextIO) -> Iterator[Line]:
        number = 1
        while piece := text.readline(PIECE_CHARS):
            line = piece.rstrip("\r\n")
            yield number, line, self._pattern.find(line)
            number += piece.endswith("\n")

    def add(self, path: str, lines: Iterable[Line]) -> None:
        for match in islice(_matches(lines, self.context), self.limit + 1):
            self.matches.append((path, match))

    def ripgrep(self, settings: BashSettings) -> Launch | None:
        """A command that prints the matches as JSON, and then the files that it could not search.

        It runs in the agent's sandbox, or a link that a job swaps in could make it read a secret.
        """
        if not (os.name == "posix" and os.path.isdir(self.top) and (found := find_program("rg"))):
            return None
        program, grants = os.path.realpath(found), self.workspace.grants
        grants = grants if grants.at(program) else Grants(grants | {program: Access.READ})
        rg = [program, *_RIPGREP.split(), self.top]
        if not folders_up_to_repository(self.top):
            rg += ["--no-require-git", "--no-ignore-parent"]
        # As types, since ripgrep's own --glob would bring back ignored files.
        documents = [*rg, "--files", "--null", f"--type-add=document:{_DOCUMENTS}", "-tdocument"]
        if not self._excludes and (name := re.search(r"/([\w.*?-]+)$", self._only)):
            rg += [f"--type-add=only:{name[1]}", "-tonly"]
        # In an older encoding, ASCII is the same, and a wildcard can stand for any bytes.
        pattern = _WILDCARD.sub(lambda part: part[1] or "(?-u:.)", self.args.pattern)
        lines = [*rg, "--json", "--crlf", f"-m{self.limit + 1}", f"-C{self.context}", "-e", pattern]
        # A preprocessor that cannot start makes each document an error, at little cost. So the
        # tree is walked again only if it has one. The empty line keeps names from passing as JSON.
        lines += [f"--pre={os.devnull}", f"--pre-glob={_DOCUMENTS}"]
        steps = [shlex.join(lines), f"[ $? = 2 ] && echo && {shlex.join(documents)}"]
        if _BEYOND_ASCII.search(self.args.pattern):
            steps.append(shlex.join([*rg, "--files-with-matches", "--null", "-e", _NOT_UTF8]))
        launch = prepare("; ".join(steps), SandboxSpec(grants, self.top), settings)
        return launch._replace(file_bytes=0)


class SearchFilesTool(FileTool[SearchSettings]):
    """Find lines in text, PDF and Office files, by default all of your workspace. Skips binaries
    and ignored files."""

    name = "search_files"
    example = {"pattern": "TODO", "glob": "*.py"}

    def __init__(self, workspaces: Workspaces, reader: Reader) -> None:
        super().__init__(workspaces)
        self._reader = reader
        self._searches = Limiter()

    @action("read")
    async def search(self, args: Query, ctx: Context) -> dict[str, Any]:
        workspace = await self.invoke(self.workspaces.of, ctx)
        async with self._searches.slot(ctx.owner, AT_ONCE):
            search = await self.invoke(Search, args, workspace, time.monotonic() + SECONDS)
            finished = False
            with suppress(TimeoutError):
                async with asyncio.timeout(search.deadline - time.monotonic()):
                    await self._run(search, ctx)
                finished = True

        matches = sorted(search.matches, key=lambda each: each[0])
        found = [{"path": _shown(path, workspace), **match} for path, match in matches]
        shown = page(found[: search.limit], PAGE_CHARS - 4000 * bool(search.not_searched))
        result: dict[str, Any] = {"matches": shown, "truncated": len(shown) < len(found)}
        # Whether or not one was: that would tell what such a file holds.
        if any(matches_tool(rule.tools, "read_file") for rule in ctx.profile.all_rules.values()):
            result["note"] = "Files that this profile's rules keep from read_file are left out."
        if not finished:
            advice = "Narrow the path or the glob, or simplify the pattern."
            if not (shown or search.not_searched):
                raise ToolError("TIMEOUT", f"No match within {SECONDS} s. {advice}")
            result |= {"truncated": True, "timed_out": True, "note": advice}
        if skipped := search.not_searched.items():
            named = [{"path": _shown(path, workspace), "reason": why} for path, why in skipped]
            result["not_searched"] = page(named[:MAX_NOT_SEARCHED], 3500)
            result["not_searched_count"] = len(named)
        return result

    async def _run(self, search: Search, ctx: Context) -> None:
        """Ripgrep's matches first, then the text files that it left, and then the documents."""
        left, settings = None, self.workspaces.settings
        with suppress(ToolError):  # There is no sandbox.
            if self.settings.ripgrep and (launch := await self.invoke(search.ripgrep, settings())):
                async with self.workspaces.launcher.connect(launch) as ripgrep:
                    left = await self._read_ripgrep(search, ripgrep.stdout, ctx)
        if left is None:
            search.matches.clear()
            left = await self.invoke(search.files)
        documents: list[str] = []
        for start in range(0, len(left), FILES_A_TRIP):
            if search.is_full:
                return
            files = left[start : start + FILES_A_TRIP]
            files = [each for each in files if await _may_read(each, search.workspace, ctx)]
            documents += (found := [f for f in files if f.lower().endswith(DOCUMENT_SUFFIXES)])
            await self.invoke(search.in_files, [each for each in files if each not in found])
        search.not_searched = dict.fromkeys(documents, "It was not reached. Search it alone.")
        for document in takewhile(lambda _: not search.is_full, documents):
            await self._in_document(search, document, ctx)

    async def _read_ripgrep(
        self, search: Search, output: asyncio.StreamReader, ctx: Context
    ) -> list[str] | None:
        """Returns the files that need the plain loop, or None if ripgrep could not search."""
        lines: list[Line] | None = None
        left, count = set(), 0
        async for kind, data in _events(output):
            if search.is_full and count > SORTED_LINES:
                return []
            if kind == "summary":
                left |= set(os.fsdecode(await output.read()).lstrip("\n").split("\0")[:-1])
                search.matches = [each for each in search.matches if each[0] not in left]
                return sorted(await self.invoke(list, filter(search.wants, left))) if left else []
            if kind == "begin":
                name = data["path"]
                path = name.get("text") or os.fsdecode(base64.b64decode(name["bytes"]))
                is_wanted = not search.args.glob or await self.invoke(search.wants, path)
                lines = [] if is_wanted and await _may_read(path, search.workspace, ctx) else None
            elif lines is None:
                continue
            elif kind == "end":
                search.add(path, lines)
                count, lines = count + len(lines), None
            elif text := data.get("lines", {}).get("text"):
                start = data["submatches"][0]["start"] if data["submatches"] else 0
                column = len(text.encode()[:start].decode(errors="ignore"))
                line = data["line_number"], text.rstrip("\r\n")
                lines.append((*line, column if kind == "match" else None))
            else:  # A line that is not UTF-8, or is very long.
                left.add(path)
                lines = None
        return None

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


async def _may_read(real: str, workspace: Workspace, ctx: Context) -> bool:
    if not is_readable(real, workspace.grants):
        return False
    arguments = {"path": workspace.relative(real)}
    return not ctx.rules_allow or await ctx.rules_allow("read_file", arguments)


def _shown(path: str, workspace: Workspace) -> str:
    """As read_file takes it."""
    relative = workspace.relative(path)
    return f"./{relative}" if relative.startswith(("~/", "$")) else relative


async def _events(output: asyncio.StreamReader) -> AsyncIterator[tuple[str, dict[str, Any]]]:
    while not output.at_eof():
        await asyncio.sleep(0)  # A full buffer would never let the loop go on.
        try:
            if (line := await output.readline()) == b"\n":
                return
            event = json.loads(line)
            kind, data = event["type"], event["data"]
        except (ValueError, LookupError, TypeError):
            kind, data = "part of a long line", {}
        yield kind, data


def _matches(lines: Iterable[Line], context: int) -> Iterator[dict[str, Any]]:
    """Each match, with `context` lines `before` and `after` it. A line in pieces counts once."""
    before: deque[str] = deque(maxlen=context + 1)
    waiting: deque[dict[str, Any]] = deque()
    last = last_match = 0
    for number, line, column in lines:
        if context and number != last:
            for match in waiting:
                match["after"].append(_around(line, 0))
            before.append(_around(line, 0))
        if column is not None and number != last_match:
            around = {"before": list(before)[:-1], "after": []} if context else {}
            waiting.append({"line": number, "text": _around(line, column), **around})
            last_match = number
        if waiting and number >= waiting[0]["line"] + context:
            yield waiting.popleft()
        last = number
    yield from waiting


def _around(line: str, start: int) -> str:
    first = max(min(start - SHOWN_CHARS // 4, len(line) - SHOWN_CHARS), 0)
    last = first + SHOWN_CHARS
    return "…" * (first > 0) + line[first:last] + "…" * (last < len(line))
