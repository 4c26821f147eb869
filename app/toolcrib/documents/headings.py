"""Where a Markdown document's `## ` headings and code fences are."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

# Only these end a line in Markdown; str.splitlines knows more.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_BLOCK = re.compile(r'<(/?)(blockquote|ul|ol|h[1-6]|pre)(?: [^>]*?sourcepos="(\d+):(\d+)-(\d+))?')
_HASHES = re.compile(rb"#{1,6}([ \t]|$)")  # an underlined heading does not count
_FENCE = re.compile(rb"`{3,}|~{3,}")


@dataclass(frozen=True)
class Heading:
    level: int
    title: str
    line: int
    end: int
    """The line at which the next section starts."""


class _Block(NamedTuple):
    tag: str
    lines: range
    opening: bytes
    """Its first line, from where the block starts."""
    is_nested: bool


def lines_of(text: str) -> list[str]:
    return _LINE.findall(text)


def _render(text: str) -> tuple[list[bytes], str]:
    """The lines, and HTML that says where each block is. A parser in Python would take seconds."""
    from cmarkgfm import Options, markdown_to_html

    # With no HTML block, a heading straight after a tag counts. Links would only cost time.
    source = re.sub(r"[<\[\0\ufeff]", "x", text).encode(errors="replace")
    return source.splitlines(), markdown_to_html(source.decode(), Options.CMARK_OPT_SOURCEPOS)


def _blocks(lines: list[bytes], html: str) -> Iterator[_Block]:
    """The headings and code blocks."""
    depth = 0
    for closes, tag, first, column, last in _BLOCK.findall(html):
        if tag in ("blockquote", "ul", "ol"):
            depth += -1 if closes else 1
        elif not closes:
            span = range(int(first) - 1, int(last))
            yield _Block(tag, span, lines[span.start][int(column) - 1 :], depth > 0)


def headings(text: str, levels: Collection[int] = (2,)) -> list[Heading]:
    lines = lines_of(text)
    found = {
        block.lines.start: int(block.tag[1])
        for block in _blocks(*_render(text))
        if block.tag != "pre" and not block.is_nested and _HASHES.match(block.opening)
    }
    starts = [line for line, level in found.items() if level in levels]
    return [
        Heading(found[start], lines[start].strip()[found[start] :].strip(), start, end)
        for start, end in pairwise([*starts, len(lines)])
    ]


def fences(text: str) -> list[range]:
    """The lines of each fenced block."""
    blocks = _blocks(*_render(text))
    return [block.lines for block in blocks if block.tag == "pre" and _FENCE.match(block.opening)]


def open_fence(text: str) -> str:
    """The marks that would close a fence which is still open at the text's end."""
    if "```" not in text and "~~~" not in text:
        return ""
    lines, html = _render(f"{text}\n\n## after")
    if not html.endswith("</pre>\n"):
        return ""
    (last,) = _blocks(lines, html[html.rindex("<pre") :])
    return str(_FENCE.findall(last.opening)[0], "ascii")
