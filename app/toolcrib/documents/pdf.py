"""A PDF's text, with page marks, form values and notes; or one of its pages as an image.

A file may draw its text in any order, and says nothing of rows or columns: only positions do.
"""

import cmath
import ctypes
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from pathlib import PurePosixPath
from statistics import median
from typing import Any

from pypdfium2 import PdfDocument, PdfiumError, PdfPage, PdfTextPage, raw

from toolcrib.core.errors import ToolError
from toolcrib.documents import images
from toolcrib.documents.content import Content
from toolcrib.documents.kinds import page_in
from toolcrib.documents.markup import index

_TICKED = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_URL_BYTES = 2000
_NOTES = (raw.FPDF_ANNOT_TEXT, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_HIGHLIGHT)
# Lines longer than this are prose, and shorter ones may be cells.
_CELL_CHARS = 30
# PDFium's marks for a hyphen at a line's end, which may be part of the word, as in "re-sign".
_HYPHENS = {0x02: "-", 0xAD: "-", 0xFFFE: "-"}


def read(body: bytes, fragment: str = "") -> Content:
    """The fragment `page=3` points at that page, as it does in a browser."""
    with _opened(body) as pdf:
        pages = [_text_of(page, pdf.formenv) for page in pdf]
        title = pdf.get_metadata_value("Title")
    blank = [number for number, text in enumerate(pages, 1) if not text]
    if len(pages) == 1 or not any(pages):
        return Content("".join(pages), title, blank_pages=blank)
    marked = [
        f"[Page {number}]\n{text}" if text else f"[Page {number} has no text]"
        for number, text in enumerate(pages, 1)
    ]
    target = None
    if (wanted := page_in(fragment)) and wanted <= len(pages):
        target = sum(len(text) + 2 for text in marked[: wanted - 1])
    return Content("\n\n".join(marked), title, blank_pages=blank, target=target)


def show(body: bytes, name: str, number: int) -> Content:
    with _opened(body) as pdf:
        if number > len(pdf):
            raise ToolError("INVALID_ARGUMENTS", f"page: this PDF ends with page {len(pdf)}.")
        page = pdf[number - 1]
        drawn = page.render(scale=images.LONG_EDGE / max(page.get_size())).to_pil()
        return Content(image=images.encode(drawn, f"{PurePosixPath(name).stem}-page-{number}"))


@contextmanager
def _opened(body: bytes) -> Iterator[PdfDocument]:
    try:
        with PdfDocument(body) as pdf:
            pdf.init_forms()
            yield pdf
    except PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            message = "This PDF is locked with a password. Ask for a copy without one."
        else:
            message = "This PDF is damaged or cut off. Get a whole copy."
        raise ToolError("UNREADABLE", message) from None


def _text_of(page: PdfPage, form: Any) -> str:
    lines, box = [_laid_out(page).rstrip()], raw.FS_RECTF()
    if lines[0]:
        lines += _drawn(page)
    for number in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, number)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if kind == raw.FPDF_ANNOT_WIDGET:
            lines.append(_field(annotation, form))
        elif kind in _NOTES and (note := _entry(annotation, b"Contents")):
            lines.append(f"[Note] {note}")
        elif kind == raw.FPDF_ANNOT_STRIKEOUT and raw.FPDFAnnot_GetRect(annotation, box):
            words = page.get_textpage().get_text_bounded(box.left, box.bottom, box.right, box.top)
            lines.append(f"[Struck out] {words}")
        elif kind == raw.FPDF_ANNOT_LINK and lines[0]:
            url = _url(page, annotation)
            lines += [] if url in lines[0] else [f"[Link] {url}"]
        raw.FPDFPage_CloseAnnot(annotation)
    page.close()
    return re.sub("\r\n?", "\n", "\n".join(filter(None, lines)))


def _drawn(page: PdfPage) -> Iterator[str]:
    """Marks for pictures, and for words that a line is drawn through."""
    text, has_image = page.get_textpage(), False
    for each in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH]):
        if each.type == raw.FPDF_PAGEOBJ_IMAGE:
            has_image = True
        elif each.level == 0:  # Deeper ones have coordinates of their own.
            left, bottom, right, top = each.get_bounds()
            y = (bottom + top) / 2
            ends = (left + 2, right - 2) if top - bottom < 3 < right - left else ()
            if ends and all(_is_mid_letter(text, x, y) for x in ends):
                words = text.get_text_bounded(ends[0], y - 3, ends[1], y + 1)
                yield f"[Struck out] {words.strip()}"
    if has_image:
        yield "[Image]"


def _is_mid_letter(text: PdfTextPage, x: float, y: float) -> bool:
    """Unlike a point of an underline, or of a table's rule."""
    if (at := text.get_index(x, y, 8, 1)) is None:
        return False
    _, bottom, _, top = text.get_charbox(at, loose=True)
    return bool(0.3 < (y - bottom) / (top - bottom or 1) < 0.65)


def _field(widget: Any, form: Any) -> str:
    """A form field's name and value, which are no part of the page's text."""
    kind = raw.FPDFAnnot_GetFormFieldType(form, widget)
    name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, widget)
    name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, widget) or _entry(widget, b"T")
    value = _string(raw.FPDFAnnot_GetFormFieldValue, form, widget) or _entry(widget, b"V")
    if kind in _TICKED and not raw.FPDFAnnot_IsChecked(form, widget):
        value = "not ticked" if kind == raw.FPDF_FORMFIELD_CHECKBOX else ""
    return f"[Field] {name}: {value}" if value else ""


def _url(page: PdfPage, link: Any) -> str:
    action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(link))
    buffer = ctypes.create_string_buffer(_URL_BYTES)
    raw.FPDFAction_GetURIPath(page.pdf, action, buffer, _URL_BYTES)
    return buffer.value.decode(errors="replace")


def _entry(annotation: Any, key: bytes) -> str:
    return _string(raw.FPDFAnnot_GetStringValue, annotation, key)


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    """Call one of PDFium's getters twice: for the size, and then for the UTF-16 text."""
    size = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace").strip()


@dataclass(slots=True)
class _Span:
    """Text with no wide gap in it. Positions are turned so that it runs from left to right."""

    text: str
    left: float
    right: float
    baseline: float
    height: float
    direction: complex

    def gap_to(self, other: "_Span") -> float:
        return max(other.left - self.right, self.left - other.right)

    def extend(self, other: "_Span", text: str) -> None:
        self.text += text
        self.left, self.right = min(self.left, other.left), max(self.right, other.right)


def _laid_out(page: PdfPage) -> str:
    """A page's characters as lines, with the cells of a table spaced into columns."""
    spans = _spans(_words(page))
    if sum(len(span.text) == 1 and span.text > "\u3000" for span in spans) > max(len(spans) / 2, 9):
        return str(page.get_textpage().get_text_bounded())  # Chinese or Japanese, written downwards
    text = "\n".join(line for flow in _flows(spans) for line in _lines(flow))
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _words(page: PdfPage) -> Iterator[_Span]:
    """Runs of characters that touch, as they were drawn. Each keeps the space before it."""
    textpage, box = page.get_textpage(), raw.FS_RECTF()
    handle, (x0, y0, x1, y1) = textpage.raw, page.get_bbox()
    word, space, line = None, "", None
    for at in range(textpage.count_chars()):
        code = raw.FPDFText_GetUnicode(handle, at)
        if (char := _HYPHENS.get(code) or chr(code)).isspace() or not code:
            space = " " if char not in "\r\n" else space
            continue
        raw.FPDFText_GetLooseCharBox(handle, at, box)
        left, bottom, right, top = box.left, box.bottom, box.right, box.top
        if right < x0 or left > x1 or top < y0 or bottom > y1:
            continue
        # Most characters go straight on from the last, and need no closer look.
        if word and line == (bottom, top) and abs(left - word.right) < word.height / 5:
            word.text, word.right = word.text + space + char, right
        else:
            new = _placed(space + char, handle, at, box)
            if (
                word
                and max(word.gap_to(new), 2 * abs(new.baseline - word.baseline)) < new.height / 5
            ):
                word.extend(new, new.text)
            else:
                yield from filter(None, [word])
                word = new
            line = (bottom, top) if new.direction == 1 else None
        space = ""
    yield from filter(None, [word])


def _placed(text: str, handle: Any, at: int, box: Any) -> _Span:
    """A character, turned upright. As complex numbers, points are turned by a division."""
    matrix, x, y = raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
    raw.FPDFText_GetMatrix(handle, at, matrix)
    raw.FPDFText_GetCharOrigin(handle, at, x, y)
    direction = complex(matrix.a, matrix.b) or 1
    direction /= abs(direction)
    low, high = complex(box.left, box.bottom) / direction, complex(box.right, box.top) / direction
    left, right = sorted((low.real, high.real))
    baseline = (complex(x.value, y.value) / direction).imag
    return _Span(text, left, right, baseline, abs(high.imag - low.imag) or 1, direction)


def _spans(words: Iterator[_Span]) -> list[_Span]:
    """Join words that follow each other closely. Those that are off the baseline are indices."""
    spans: list[_Span] = []
    after_index = False
    for word in words:
        span = spans[-1] if spans else word
        size = max(span.height, word.height)
        gap, rise = span.gap_to(word) / size, (word.baseline - span.baseline) / size
        if not spans or _turn(span) != _turn(word) or gap > 1.1 or abs(rise) > 0.6:
            word.text, after_index = word.text.lstrip(), False
            spans.append(word)
            continue
        is_off = abs(rise) > 0.1
        is_index = is_off and gap < 0.2 and 0.45 < word.height / span.height < 1.05
        text = index("sup" if rise > 0 else "sub", word.text) if is_index else word.text
        is_apart = gap > 0.2 or (not is_index and (is_off or after_index) and text[0].isdigit())
        span.extend(word, f" {text.lstrip()}" if is_apart else text)
        if not (after_index := is_index):  # The span may have begun with a footnote's number.
            span.baseline, span.height = word.baseline, word.height
    return spans


def _flows(spans: list[_Span]) -> Iterator[list[_Span]]:
    """The parts of a page that are read one after another, such as an article's columns."""
    for _, group in groupby(sorted(spans, key=_turn), _turn):
        flow: list[_Span] = []
        end_of_prose = math.inf
        for stack in _stacks(_rows(group)):
            lengths = [sum(len(span.text) for span in row) for row in stack]
            if len(stack) > 2 and median(lengths) > _CELL_CHARS:
                if stack[0][0].baseline > end_of_prose:
                    yield flow
                    flow = []
                end_of_prose = stack[-1][0].baseline
            flow += chain.from_iterable(stack)
        yield flow


def _turn(span: _Span) -> int:
    return round(cmath.phase(span.direction) * 12 / cmath.pi) % 24


def _rows(spans: Iterable[_Span]) -> list[list[_Span]]:
    """Runs of spans that share a baseline."""
    rows: list[list[_Span]] = []
    for span in spans:
        if rows and abs(rows[-1][0].baseline - span.baseline) < 0.4 * span.height:
            rows[-1].append(span)
        else:
            rows.append([span])
    return rows


def _stacks(rows: list[list[_Span]]) -> list[list[list[_Span]]]:
    """Runs of rows of which each was drawn under the one before."""
    stacks = [rows[:1]]
    for above, row in pairwise(rows):
        overlaps = row[0].left < above[-1].right and above[0].left < row[-1].right
        if overlaps and row[0].baseline < above[0].baseline:
            stacks[-1].append(row)
        else:
            stacks.append([row])
    return stacks


def _lines(flow: list[_Span]) -> Iterator[str]:
    rows = _rows(sorted(flow, key=lambda span: -span.baseline))
    margin = min(span.left for span in flow)
    char_width = max(0.9 * median((span.right - span.left) / len(span.text) for span in flow), 2)
    for at, row in enumerate(rows):
        is_table = any(len(near) > 1 for near in rows[max(at - 2, 0) : at + 3])
        line = ""
        for span in sorted(row, key=lambda span: span.left):
            column = round((span.left - margin) / char_width) if is_table else 0
            line = (f"{line}  " if line else "").ljust(column) + span.text
        yield line
