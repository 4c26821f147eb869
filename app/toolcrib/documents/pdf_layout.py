"""Lay out a PDF page's characters as lines, with the cells of a table spaced into columns.

A file may draw its text in any order, and says nothing of rows or columns: only positions do.
"""

import cmath
import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import median

from pypdfium2 import PdfPage, raw

from toolcrib.documents.markup import index

# Lines longer than this are prose, and shorter ones may be cells.
_CELL_CHARS = 30
# PDFium's marks for a hyphen at a line's end, which may be part of the word, as in "re-sign".
_HYPHENS = {0x02: "-", 0xAD: "-", 0xFFFE: "-"}


@dataclass(slots=True)
class _Span:
    """Text with no wide gap in it. Positions are turned so that it runs from left to right."""

    text: str
    left: float
    right: float
    baseline: float
    height: float
    direction: complex

    def overlaps(self, other: "_Span") -> bool:
        return self.left < other.right and other.left < self.right


def page_text(page: PdfPage) -> str:
    spans = list(_spans(_words(page)))
    if sum(len(span.text) == 1 and span.text > "\u3000" for span in spans) > max(len(spans) / 2, 9):
        return str(page.get_textpage().get_text_bounded())  # Chinese or Japanese, written downwards
    text = "\n".join(line for flow in _flows(spans) for line in _lines(flow))
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _words(page: PdfPage) -> Iterator[_Span]:
    """Runs of characters on one baseline, as they were drawn. Each keeps the space before it."""
    textpage, box, matrix = page.get_textpage(), raw.FS_RECTF(), raw.FS_MATRIX()
    handle, (x0, y0, x1, y1) = textpage.raw, page.get_bbox()
    x, y, word, space = ctypes.c_double(), ctypes.c_double(), None, ""
    for at in range(textpage.count_chars()):
        code = raw.FPDFText_GetUnicode(handle, at)
        if (char := _HYPHENS.get(code) or chr(code)).isspace() or not code:
            space = " " if char not in "\r\n" else space
            continue
        raw.FPDFText_GetLooseCharBox(handle, at, box)
        raw.FPDFText_GetMatrix(handle, at, matrix)
        if box.right < x0 or box.left > x1 or box.top < y0 or box.bottom > y1:
            continue
        direction = complex(matrix.a, matrix.b) or 1
        direction /= abs(direction)
        raw.FPDFText_GetCharOrigin(handle, at, x, y)
        low, high = (
            complex(box.left, box.bottom) / direction,
            complex(box.right, box.top) / direction,
        )
        left, right = sorted((low.real, high.real))
        height, baseline = abs(high.imag - low.imag), (complex(x.value, y.value) / direction).imag
        if (
            word
            and abs(baseline - word.baseline) < 0.1 * height
            and _gap(word, left, right) < 0.2 * height
        ):
            word.text += space + char
            word.left, word.right = min(word.left, left), max(word.right, right)
        else:
            if word:
                yield word
            word = _Span(space + char, left, right, baseline, height, direction)
        space = ""
    if word:
        yield word


def _gap(span: _Span, left: float, right: float) -> float:
    return max(left - span.right, span.left - right)


def _spans(words: Iterator[_Span]) -> Iterator[_Span]:
    """Join words that follow each other closely. Smaller ones off the baseline are indices."""
    span, after_index = None, False
    for word in words:
        if span and abs(word.direction - span.direction) < 0.1:
            gap, rise = _gap(span, word.left, word.right), word.baseline - span.baseline
            if gap < 0.8 * span.height and abs(rise) < 0.6 * span.height:
                is_index = abs(rise) > 0.1 * span.height and word.height < 0.9 * span.height
                is_apart = gap > 0.2 * span.height or (after_index and word.text[0].isdigit())
                text = index("sup" if rise > 0 else "sub", word.text) if is_index else word.text
                span.text += f" {text.lstrip()}" if is_apart else text
                span.left, span.right = min(span.left, word.left), max(span.right, word.right)
                after_index = is_index
                continue
        if span:
            yield span
        span, after_index = word, False
        span.text = span.text.lstrip()
    if span:
        yield span


def _flows(spans: list[_Span]) -> Iterator[list[_Span]]:
    """The parts of a page that are read one after another, such as an article's columns."""
    turned = sorted(spans, key=_turn)
    for _, group in groupby(turned, _turn):
        flow: list[_Span] = []
        lowest_prose = None
        for stack in _stacks(list(group)):
            if len(stack) > 2 and median(len(span.text) for span in stack) > _CELL_CHARS:
                if lowest_prose and stack[0].baseline > lowest_prose.baseline:
                    yield flow
                    flow = []
                lowest_prose = stack[-1]
            flow += stack
        yield flow


def _turn(span: _Span) -> int:
    return round(cmath.phase(span.direction) * 12 / cmath.pi) % 24


def _stacks(spans: list[_Span]) -> list[list[_Span]]:
    """Runs of spans of which each was drawn under the one before."""
    stacks = [spans[:1]]
    for above, span in pairwise(spans):
        if span.baseline < above.baseline and span.overlaps(above):
            stacks[-1].append(span)
        else:
            stacks.append([span])
    return stacks


def _lines(flow: list[_Span]) -> Iterator[str]:
    rows: list[list[_Span]] = []
    for span in sorted(flow, key=lambda span: -span.baseline):
        if rows and rows[-1][0].baseline - span.baseline < 0.4 * span.height:
            rows[-1].append(span)
        else:
            rows.append([span])
    margin = min(span.left for span in flow)
    char_width = max(0.9 * median((span.right - span.left) / len(span.text) for span in flow), 2)
    for at, row in enumerate(rows):
        is_table = any(len(near) > 1 for near in rows[max(at - 2, 0) : at + 3])
        line = ""
        for span in sorted(row, key=lambda span: span.left):
            column = round((span.left - margin) / char_width) if is_table else 0
            line = (f"{line}  " if line else "").ljust(column) + span.text
        yield line
