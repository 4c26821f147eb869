"""Where a Markdown document's `## ` headings and code fences are."""

import re
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt

# Only these end a line in Markdown; str.splitlines knows more.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True)
class Heading:
    title: str
    line: int
    end: int
    """The line at which the next section starts."""


@cache
def _parser() -> MarkdownIt:
    # With HTML blocks on, a heading straight after a tag would be taken as part of it.
    return MarkdownIt("commonmark", {"html": False}).disable(["lheading", "inline"])


def lines_of(text: str) -> list[str]:
    return _LINE.findall(text)


def headings(text: str) -> list[Heading]:
    lines = lines_of(text)
    starts = [
        token.map[0]
        for token in _parser().parse(text)
        if token.type == "heading_open" and token.markup == "##" and token.level == 0 and token.map
    ]
    ends = [*starts[1:], len(lines)]
    return [Heading(lines[a].strip()[2:].strip(), a, b) for a, b in zip(starts, ends, strict=False)]


def fences(text: str) -> list[range]:
    """The lines of each fenced block."""
    return [range(*t.map) for t in _parser().parse(text) if t.type == "fence" and t.map]


def open_fence(text: str) -> str:
    """The marks that would close a fence which is still open at the text's end."""
    last = _parser().parse(f"{text}\n\n## after")[-1]
    return last.markup if last.type == "fence" else ""
