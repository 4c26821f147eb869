"""The lines of one text that a pattern matches, in flat memory."""

import heapq
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

from toolcrib.core.errors import ToolError
from toolcrib.features.workspace.patterns import Pattern
from toolcrib.features.workspace.search.prefilter import ODD_CASES, prefilter

SHOWN_CHARS = 400
# A longer line is searched in pieces.
PIECE_CHARS = 1_000_000
# With much smaller reads, a search retakes the GIL so often that no other thread gets it.
_READ_CHARS = 500_000
_MAX_PREFILTERED = 500


class LineFinder:
    """Raises TimeoutError at the deadline."""

    def __init__(self, source: str, deadline: float) -> None:
        self._pattern = Pattern(source, deadline)
        self.prefilter = prefilter(source) if len(source) <= _MAX_PREFILTERED else None
        self._on_text = None
        with suppress(ToolError):  # It is longer than the pattern, and may be too long.
            self._on_text = self.prefilter and Pattern(self.prefilter.on_text, deadline)

    def matches(self, text: TextIO) -> Iterator[dict[str, Any]]:
        """Each with its `line`, and the `text` around the match."""
        number, reported = 1, 0
        for piece in _pieces(text):
            counted = after = 0
            for found in self._candidates(piece):
                if after < len(piece) and after <= found < len(piece) + (piece[-1] != "\n"):
                    start, after = piece.rfind("\n", 0, found) + 1, _next_line(piece, found)
                    line = piece[start:after].rstrip("\r\n")
                    if (column := self._pattern.find(line)) is not None:
                        number, counted = number + piece.count("\n", counted, start), start
                        if number != reported:
                            yield {"line": (reported := number), "text": _around(line, column)}
            if len(piece) >= _READ_CHARS:  # Else it was the last.
                number += piece.count("\n", counted)
                self._pattern.find("")  # Checks the deadline.

    def _candidates(self, piece: str) -> Iterator[int]:
        """In order, an index in each line that may match."""
        if (quick := self.prefilter) and quick.literals:
            odd = "".join(ODD_CASES.values()) if quick.ignores_case else ""
            if not any(char in piece for char in odd):
                hay = piece.lower() if quick.ignores_case else piece
                present = [_places(hay, each) for each in quick.literals if each in hay]
                yield from heapq.merge(*present) if present else ()
                return
        start: int | None = 0
        while start is not None and start < len(piece):
            if (start := self._on_text.find(piece, start) if self._on_text else start) is not None:
                yield start
                start = _next_line(piece, start)


def add_context(matches: list[dict[str, Any]], text: TextIO, count: int) -> None:
    """Give each match, in order, the lines `before` and `after` it."""
    waiting, before = deque(matches), deque[str](maxlen=count)
    open_ended: deque[dict[str, Any]] = deque()
    for number, line in enumerate(_lines(text), 1):
        if not (waiting or open_ended):
            return
        if not open_ended and number < waiting[0]["line"] - count:
            continue
        shown = _around(line.rstrip("\r"), 0)
        for match in open_ended:
            match["after"].append(shown)
        if open_ended and len(open_ended[0]["after"]) == count:
            open_ended.popleft()
        if waiting and waiting[0]["line"] == number:
            open_ended.append(waiting.popleft())
            open_ended[-1].update(before=list(before), after=[])
        before.append(shown)


def _pieces(text: TextIO) -> Iterator[str]:
    """The text in pieces that end with a line, unless that line is longer than `PIECE_CHARS`."""
    while len(piece := text.read(_READ_CHARS)) == _READ_CHARS:
        yield piece + text.readline(PIECE_CHARS)
    if piece:
        yield piece


def _lines(text: TextIO) -> Iterator[str]:
    """Each line without its LF. Of a line that spans pieces, only the start."""
    continues = False
    for piece in _pieces(text):
        yield from piece.removesuffix("\n").split("\n")[continues:]
        continues = not piece.endswith("\n")


def _next_line(text: str, index: int) -> int:
    return text.find("\n", index) + 1 or len(text)


def _places(text: str, literal: str) -> Iterator[int]:
    start = 0
    while (found := text.find(literal, start)) != -1:
        yield found
        start = _next_line(text, found)


def _around(line: str, start: int) -> str:
    first = max(min(start - SHOWN_CHARS // 4, len(line) - SHOWN_CHARS), 0)
    last = first + SHOWN_CHARS
    return "…" * (first > 0) + line[first:last] + "…" * (last < len(line))
