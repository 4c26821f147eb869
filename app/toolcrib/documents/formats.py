"""Read a body of any format: HTML, PDF, Office, an image, or text. This runs in the worker."""

import re
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from w3lib.encoding import html_to_unicode

from toolcrib.core.errors import ToolError
from toolcrib.documents.document import Document
from toolcrib.documents.html.page import read_html
from toolcrib.documents.kinds import HEAD_BYTES, kind_of

_TITLE_CHARS = 300
_LOOKS_LIKE_HTML = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b", re.I)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")


def read(url: str, content_type: str, body: bytes, page: int | None = None) -> Document:
    """The first bytes outrank the content type. With `page`, that page of a PDF as an image."""
    kind = kind_of(body[:HEAD_BYTES])
    if page and page > 1 and kind != "pdf":
        raise ToolError("INVALID_ARGUMENTS", "Only a PDF has pages to show. Leave out page.")
    address = urlsplit(url)
    name = unquote(address.path).rstrip("/").rpartition("/")[2] or "image"
    # Each library is imported at first need, so that a worker starts quickly.
    match kind:
        case "pdf":
            from toolcrib.documents import pdf

            document = pdf.show(body, name, page) if page else pdf.read(body, address.fragment)
        case "office":
            from toolcrib.documents.office import container

            document = Document(container.read(body))
        case "image":
            from toolcrib.documents import images

            document = Document(image=images.read(body, name))
        case None:
            document = _read_text(url, content_type, body)
    return replace(document, url=url, title=" ".join(document.title.split())[:_TITLE_CHARS])


def _read_text(url: str, content_type: str, body: bytes) -> Document:
    label = content_type.partition(";")[0].strip().lower()
    text = html_to_unicode(content_type, body, url=url)[1]
    if len(_CONTROL.findall(text[:1024])) > 4 or label.startswith(("audio/", "video/")):
        raise ToolError(
            "UNREADABLE",
            f"This is binary data (labelled {label[:80] or 'as nothing'}). "
            "Only text, HTML, PDF, DOCX, XLSX, PPTX and images can be read.",
        )
    # HTML that is served as plain text is a source file, which is wanted as it is.
    is_html = "html" in label or (label != "text/plain" and _LOOKS_LIKE_HTML.match(text))
    return read_html(text, url) if is_html and "<" in text else Document(text)
