"""Read a body of any format: HTML, PDF, Office, an image, or text. This is the reader's process.

A request is its pickled arguments, and then the body in pickled chunks, of which the last is empty.
The reply is lines of JSON, so the service unpickles nothing that a parser could have written: the
text in chunks, each a string, and then an object with the other fields or the error.
"""

import faulthandler
import gc
import json
import pickle
import re
import sys
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from typing import Any
from urllib.parse import unquote, urlsplit

from w3lib.encoding import (
    html_body_declared_encoding,
    html_to_unicode,
    http_content_type_encoding,
    read_bom,
)

from toolcrib.core.errors import ToolError
from toolcrib.documents.content import MAX_CHARS, WHOLE, Content, Selection
from toolcrib.documents.html.page import read_html
from toolcrib.documents.kinds import HEAD_BYTES, guess_encoding, kind_of

MEMORY_BYTES = 1024**3
# The service ends a slow reader itself. This is for a reader that has outlived its service.
LONGEST_SECONDS = 60

_CHUNK_CHARS = 100_000
_ADVICE = "The document is too large or complex to read. Of a workbook, ask for a sheet and range."
_TOO_LARGE = {"error": "TOO_LARGE", "message": _ADVICE}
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


def serve() -> None:
    """Read one document after another, until stdin closes."""
    with suppress(ValueError, OSError, ImportError):  # macOS and Windows have no such limit.
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    # Parsers build large trees and free nothing meanwhile, so collect between documents only.
    gc.disable()
    with suppress(EOFError, BrokenPipeError):
        while arguments := pickle.load(sys.stdin.buffer):
            faulthandler.dump_traceback_later(LONGEST_SECONDS, exit=True)
            _send(_answer(*arguments))
            faulthandler.cancel_dump_traceback_later()
            gc.collect(0)


def _send(reply: dict[str, Any]) -> None:
    """In chunks, since the service holds its GIL for as long as one line takes to parse."""
    text = reply.pop("text", "")
    chunks = [text[at : at + _CHUNK_CHARS] for at in range(0, len(text), _CHUNK_CHARS)]
    for value in (*chunks, reply):
        line = json.dumps(value, ensure_ascii=False) + "\n"
        sys.stdout.buffer.write(line.encode(errors="replace"))
    sys.stdout.flush()


def _answer(url: str, content_type: str, selection: Selection) -> dict[str, Any]:
    body = b"".join(iter(lambda: pickle.load(sys.stdin.buffer), b""))
    try:
        document = read(url, content_type, body, selection)
    except ToolError as error:
        return {"error": error.code, "message": str(error)}
    except (MemoryError, RecursionError):
        return _TOO_LARGE
    if len(document.text) > MAX_CHARS:
        return _TOO_LARGE
    return {**vars(document), "image": document.image and document.image.as_json()}
