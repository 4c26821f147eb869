"""Tell what a body is, and read it: HTML, PDF, or text of any kind."""

import re

from w3lib.encoding import html_to_unicode

from toolcrib.core.errors import ToolError
from toolcrib.documents.html.page import read_html

_TITLE_CHARS = 300
_LOOKS_LIKE_HTML = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b", re.I)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")


def read(url: str, content_type: str, body: bytes) -> tuple[str, str]:
    """The title and the text. Servers mislabel, so the first bytes outrank the header."""
    kind = content_type.partition(";")[0].strip().lower()
    if body[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"%PDF-"):
        title, text = _read_pdf(body)
    else:
        title, text = "", html_to_unicode(content_type, body, url=url)[1]
        if len(_CONTROL.findall(text[:1024])) > 4 or kind.startswith(("audio/", "video/")):
            raise ToolError(
                "UNREADABLE",
                f"This is binary data (labelled {kind[:60] or 'as nothing'}). "
                "Only HTML, PDF and text such as JSON can be read.",
            )
        # HTML that is served as plain text is a source file, which is wanted as it is.
        if "html" in kind or (kind != "text/plain" and _LOOKS_LIKE_HTML.match(text)):
            title, text = read_html(text, url) if "<" in text else ("", text)
    return " ".join(title.split())[:_TITLE_CHARS], text


def _read_pdf(body: bytes) -> tuple[str, str]:
    import pypdfium2

    try:
        with pypdfium2.PdfDocument(body) as pdf:
            pages = []
            for page in pdf:
                pages.append(page.get_textpage().get_text_bounded().strip())
                page.close()
            title = pdf.get_metadata_value("Title")
    except pypdfium2.PdfiumError as error:
        raise ToolError("UNREADABLE", f"This PDF is damaged or locked. {error}") from None
    # PDFium marks a word that was split at a line's end.
    text = "\n\n".join(filter(None, pages)).replace("\r\n", "\n")
    return title, re.sub("[\x02\ufffe]", "", text)
