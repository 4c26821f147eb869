"""Read a body of any format: HTML, PDF, Office, an image, or text. This runs in the worker."""

import re
from dataclasses import replace
from io import BytesIO
from urllib.parse import unquote, urlsplit

from w3lib.encoding import (
    html_body_declared_encoding,
    html_to_unicode,
    http_content_type_encoding,
    read_bom,
)

from toolcrib.core.errors import ToolError
from toolcrib.documents.content import WHOLE, Content, Selection
from toolcrib.documents.encodings import guess_encoding
from toolcrib.documents.html.page import read_html
from toolcrib.documents.kinds import HEAD_BYTES, kind_of

_TITLE_CHARS = 300
_LOOKS_LIKE_HTML = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b", re.I)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")


def read(url: str, content_type: str, body: bytes, selection: Selection = WHOLE) -> Content:
    """The first bytes outrank the content type."""
    kind, page = kind_of(body[:HEAD_BYTES]), selection.page
    if kind != "office":
        selection.check(has_pages=kind is not None)
    address = urlsplit(url)
    name = unquote(address.path).rstrip("/").rpartition("/")[2] or "image"
    # Each library is imported at first need, so that a worker starts quickly.
    match kind:
        case "pdf":
            from toolcrib.documents import pdf

            document = pdf.show(body, name, page) if page else pdf.read(body, address.fragment)
        case "office":
            from toolcrib.documents.office import container

            document = Content(container.read(body, selection))
        case "image":
            from toolcrib.documents import images

            document = Content(image=images.read(body, name, page or 1))
        case None:
            document = _read_text(url, content_type, body)
    return replace(document, url=url, title=" ".join(document.title.split())[:_TITLE_CHARS])


def _read_text(url: str, content_type: str, body: bytes) -> Content:
    label = content_type.partition(";")[0].strip().lower()
    if (
        read_bom(body)[0]
        or http_content_type_encoding(content_type)
        or html_body_declared_encoding(body)
    ):
        guess, text = None, html_to_unicode(content_type, body)[1]
    else:
        guess = guess_encoding(BytesIO(body))
        text = body.decode(guess or "utf-8", "replace")
    if len(_CONTROL.findall(text[:1024])) > 4 or label.startswith(("audio/", "video/")):
        raise ToolError(
            "UNREADABLE",
            f"This is binary data (labelled {label[:80] or 'as nothing'}). "
            "Only text, HTML, PDF, DOCX, XLSX, PPTX and images can be read.",
        )
    # HTML that is served as plain text is a source file, which is wanted as it is.
    is_html = "html" in label or (label != "text/plain" and _LOOKS_LIKE_HTML.match(text))
    content = read_html(text, url) if is_html and "<" in text else Content(text)
    return replace(content, guessed_encoding=guess)
