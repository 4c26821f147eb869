"""Where a Markdown document's `## ` headings and code fences are."""

import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

_HASHES = re.compile(rb"#{1,6}(?!\S)")  # an underlined heading does not count
_FENCE = re.compile(rb"`{3,}|~{3,}")
# Without `<` there is no HTML block, so a heading straight after a tag counts. Links only cost
# time. The parser would take a vertical tab or a form feed for a space, which CommonMark does not.
_PLAIN = bytes.maketrans(b"<[\0\v\f\r", b"xxxxx\n")


@dataclass(frozen=True)
class Heading:
    level: int
    title: str
    line: int
    end: int
    """The line at which the next section starts."""


class _Block(NamedTuple):
    marks: str
    """The hashes of a heading, or the backticks or tildes that open a fence."""
    lines: range


def lines_of(text: str) -> list[str]:
    """Split at LF, CR and CRLF, and keep them. `str.splitlines` splits at more than Markdown."""
    return io.StringIO(text, newline="").readlines()


def _blocks(text: str) -> Iterator[_Block]:
    """The fenced code blocks, and the headings that are in no quote or list."""
    import pyromark  # a parser in Python would take seconds for a long document

    source = text.encode(errors="replace").replace(b"\r\n", b"\n").translate(_PLAIN)
    source = source.expandtabs(4)  # the parser misses a closing fence that a tab follows
    container_end = line = counted = 0
    # The events come one at a time, so other threads run in between.
    for event, span in pyromark.events_with_range(source.decode()):
        start, end = span["start"], span["end"]
        match event:
            case {"Start": {"BlockQuote": _} | {"List": _}}:
                container_end = max(container_end, end)
                continue
            case {"Start": {"Heading": _}} if start >= container_end:
                marks = _HASHES.match(source, start)
            case {"Start": {"CodeBlock": {"Fenced": _}}}:
                marks = _FENCE.match(source, start)
            case _:
                continue
        if marks:
            line, counted = line + source.count(b"\n", counted, start), start
            last = line + source.count(b"\n", start, end - 1)
            yield _Block(marks[0].decode(), range(line, last + 1))


def headings(text: str, levels: Collection[int] = (2,)) -> list[Heading]:
    lines = lines_of(text)
    found = {block.lines.start: len(block.marks) for block in _blocks(text) if "#" in block.marks}
    starts = [line for line, level in found.items() if level in levels]
    return [
        Heading(found[start], lines[start].strip()[found[start] :].strip(), start, end)
        for start, end in pairwise([*starts, len(lines)])
    ]


def fences(text: str) -> list[range]:
    """The lines of each fenced block."""
    return [block.lines for block in _blocks(text) if "#" not in block.marks]


def open_fence(text: str) -> str:
    """The marks that would close a fence which is still open at the text's end."""
    if "```" not in text and "~~~" not in text:
        return ""
    *_, last = _blocks(f"{text}\n\n## after")
    return "" if "#" in last.marks else last.marks
