"""Where a Markdown document's `## ` headings and code fences are."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# Only these end a line in Markdown; str.splitlines knows more.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True)
class Heading:
    level: int
    title: str
    line: int
    end: int
    """The line at which the next section starts."""


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # With HTML blocks on, a heading straight after a tag would be taken as part of it.
    # A list that is nested past the limit would swallow the rest of the document.
    return MarkdownIt("commonmark", {"html": False, "maxNesting": 200}).disable(
        ["lheading", "inline"]
    )


def lines_of(text: str) -> list[str]:
    return _LINE.findall(text)


def headings(text: str, levels: Collection[int] = (2,)) -> list[Heading]:
    lines = lines_of(text)
    found = {
        token.map[0]: len(token.markup)
        for token in _parser().parse(text)
        if token.type == "heading_open" and token.level == 0 and token.map
    }
    starts = [line for line, level in found.items() if level in levels]
    return [
        Heading(found[start], lines[start].strip()[found[start] :].strip(), start, end)
        for start, end in pairwise([*starts, len(lines)])
    ]


def fences(text: str) -> list[range]:
    """The lines of each fenced block."""
    return [range(*t.map) for t in _parser().parse(text) if t.type == "fence" and t.map]


def open_fence(text: str) -> str:
    """The marks that would close a fence which is still open at the text's end."""
    last = _parser().parse(f"{text}\n\n## after")[-1]
    return last.markup if last.type == "fence" else ""
