"""A PDF's text, with page marks, form values and notes; or one of its pages as an image."""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from pypdfium2 import PdfDocument, PdfiumError, PdfPage, PdfTextPage, raw

from toolcrib.core.errors import ToolError
from toolcrib.documents import images
from toolcrib.documents.content import Content
from toolcrib.documents.kinds import page_in
from toolcrib.documents.pdf_layout import page_text

_TICKED = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_URL_BYTES = 2000
_NOTES = (raw.FPDF_ANNOT_TEXT, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_HIGHLIGHT)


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
    lines, box = [page_text(page).rstrip()], raw.FS_RECTF()
    if lines[0]:
        lines += _drawn(page)
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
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
