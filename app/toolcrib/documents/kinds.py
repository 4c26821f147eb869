"""Tell documents and images from text by their first bytes, since names and labels mislead."""

import re
from typing import Literal

Kind = Literal["pdf", "office", "image"]

HEAD_BYTES = 1024
DOCUMENT_SUFFIXES = (".pdf", ".docx", ".docm", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".pptx")

_SIGNATURES: dict[Kind, re.Pattern[bytes]] = {
    "pdf": re.compile(rb"[\xef\xbb\xbf\s]*%PDF-"),
    "office": re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0"),
    "image": re.compile(
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|....ftypavif",
        re.DOTALL,
    ),
}


def kind_of(head: bytes) -> Kind | None:
    """None for text, and for binary data that has no reader. `office` is any ZIP or OLE file."""
    return next((kind for kind, start in _SIGNATURES.items() if start.match(head)), None)


def page_in(fragment: str) -> int | None:
    """The page that a PDF's URL names, as in `report.pdf#page=3`."""
    found = re.search(r"(?:^|&)page=([1-9][0-9]{0,8})\b", fragment)
    return int(found[1]) if found else None
