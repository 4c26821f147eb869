"""Finding the lines that a pattern matches: by ripgrep, or else by a plain loop."""

import asyncio
import base64
import json
import os
import re
import shlex
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TextIO

from toolcrib.documents.kinds import DOCUMENT_SUFFIXES
from toolcrib.features.workspace.commands import Commands
from toolcrib.features.workspace.text import open_text
from toolcrib.features.workspace.walk import Pattern, folders_up_to_repository, glob
from toolcrib.sandbox.base import find_program
from toolcrib.sandbox.grants import Access, Grants, open_pinned

SHOWN_CHARS = 400
# A longer line is searched in pieces.
PIECE_CHARS = 1_000_000
# Ripgrep's order varies. So much of its output is read past the limit, and sorted.
SORTED_LINES = 5000

_RIPGREP = "--no-config --hidden --glob=!.git --no-ignore-dot --no-ignore-global"
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]|\\[pxuU]")
# An escape, a set, or else the dot of `.*` or `.+`.
_WILDCARD = re.compile(r"(\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]?)|\.(?=[*+])")
# With none of these, a pattern that matches a line also matches the text around it, and as quickly.
_NEEDS_ONE_LINE = re.compile(r"\(\?(?!i\)|:)|\(\*|\[\^|\\[AZzGDW]|[*+?}]\+")
_NOT_UTF8 = r"(?-u:[\xC0-\xFF](?:[^\x80-\xBF]|$)|(?:^|[\x00-\x7F])[\x80-\xBF])"

Line = tuple[int, str, int | None]
"""A line's number, its text, and the column of its match if it has one."""


class Search:
    """The matches of one call. Past the deadline its methods raise TimeoutError, and they stay."""

    def __init__(self, pattern: str, only: str, limit: int, context: int, deadline: float) -> None:
        self.matches: list[tuple[str, dict[str, Any]]] = []
        """Each with its file's real path."""
        self.not_searched: dict[str, str] = {}
        """The documents that were not searched whole, each with the reason."""
        self.deadline = deadline
        self._source, self._pattern = pattern, Pattern(pattern, deadline)
        self._in_many = (
            None if _NEEDS_ONE_LINE.search(pattern) else Pattern(f"(?m){pattern}", deadline)
        )
        self._excludes, only = only.startswith("!"), only.removeprefix("!")
        self._only = only.removeprefix("./") if "/" in only else f"**/{only}"
        self._glob = glob(self._only, deadline) if only else None
        self._limit = limit
        self._context = context

    @property
    def is_full(self) -> bool:
        return len(self.matches) > self._limit

    def wants(self, name: str) -> bool:
        """Whether the glob takes this relative path."""
        return self._glob is None or self._glob.matches(name) != self._excludes

    def in_files(self, paths: list[str]) -> None:
        """The plain loop, which blocks. It skips a binary, and a file that cannot be read."""
        for path in paths:
            if self.is_full:
                return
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
            self._add(path, self._lines(text))

    async def by_ripgrep(
        self,
        commands: Commands,
        top: str,
        grants: Grants,
        may_read: Callable[[str], Awaitable[bool]],
    ) -> list[str] | None:
        """Returns the files that need the plain loop, or None if ripgrep could not search.

        It runs in the agent's sandbox, or a link that a job swaps in could make it read a secret.
        """
        found = find_program("rg")
        if not found or os.name != "posix":
            return None
        program = os.path.realpath(found)
        grants = grants if grants.at(program) else Grants(grants | {program: Access.READ})
        async with commands.reading(self._command(program, top), top, grants) as output:
            left = set()
            while path := os.fsdecode((await output.readuntil(b"\0"))[:-1]):
                if self.wants(os.path.relpath(path, top)):
                    left.add(path)
            lines: list[Line] | None = None
            count = 0
            async for kind, data in _events(output):
                if kind == "summary" or (self.is_full and count > SORTED_LINES):
                    return sorted(left)
                if kind == "begin":
                    name = data["path"]
                    path = name.get("text") or os.fsdecode(base64.b64decode(name["bytes"]))
                    is_wanted = path not in left and self.wants(os.path.relpath(path, top))
                    lines = [] if is_wanted and await may_read(path) else None
                elif lines is None:
                    continue
                elif kind == "end":
                    self._add(path, lines)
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

    def _command(self, program: str, top: str) -> str:
        """It prints the paths that need the plain loop, an empty one, and the matches as JSON."""
        common = [program, *_RIPGREP.split(), top]
        if not folders_up_to_repository(top):
            common += ["--no-require-git", "--no-ignore-parent"]
        # As types, since ripgrep's own --glob would bring back ignored files.
        documents = [*common, "--files", "--null", "--type=document"]
        for suffix in DOCUMENT_SUFFIXES:
            either_case = "".join(f"[{char}{char.upper()}]" for char in suffix[1:])
            documents.append(f"--type-add=document:*.{either_case}")
        if not self._excludes and (name := re.search(r"/([\w.*?-]+)$", self._only)):
            common += [f"--type-add=only:{name[1]}", "--type=only"]
        steps = [documents, ["printf", r"\0"]]
        # In an older encoding, ASCII is the same, and a wildcard can stand for any bytes.
        if _BEYOND_ASCII.search(self._source):
            steps.insert(0, [*common, "--files-with-matches", "--null", "-e", _NOT_UTF8])
        pattern = _WILDCARD.sub(lambda found: found[1] or "(?-u:.)", self._source)
        limits = [f"--max-count={self._limit + 1}", f"--context={self._context}"]
        steps.append([*common, "--json", "--crlf", *limits, "-e", pattern])
        return "; ".join(map(shlex.join, steps))

    def _lines(self, text: TextIO) -> Iterator[Line]:
        number = 1
        while piece := text.readline(PIECE_CHARS):
            line = piece.rstrip("\r\n")
            yield number, line, self._pattern.find(line)
            number += piece.endswith("\n")

    def _add(self, path: str, lines: Iterable[Line]) -> None:
        for match in islice(_matches(lines, self._context), self._limit + 1):
            self.matches.append((path, match))


async def _events(output: asyncio.StreamReader) -> AsyncIterator[tuple[str, dict[str, Any]]]:
    while not output.at_eof():
        await asyncio.sleep(0)  # A full buffer would never let the loop go on.
        try:
            event = json.loads(await output.readline())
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
