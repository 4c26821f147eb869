"""What a file is: its kind by its first bytes, its media type by its name, and its encoding."""

import mimetypes
import re
from itertools import islice
from pathlib import PurePath
from typing import BinaryIO, Literal

Kind = Literal["pdf", "office", "image"]

HEAD_BYTES = 1024
_SUFFIXES = ".pdf .docx .docm .dotx .xlsx .xlsm .xltx .xlsb .xls .ods .pptx .pptm .ppsx .potx"
DOCUMENT_SUFFIXES = tuple(_SUFFIXES.split())

# Python knows these only from the system's own list, which a container may lack.
_OFFICE = "application/vnd.openxmlformats-officedocument"
_MEDIA_TYPES = {
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".webp": "image/webp",
    ".md": "text/markdown",
}
_SIGNATURES: dict[Kind, re.Pattern[bytes]] = {
    "pdf": re.compile(rb"[\xef\xbb\xbf\s]*%PDF-"),
    "office": re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0"),
    "image": re.compile(
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|....ftypavif",
        re.DOTALL,
    ),
}
_BLOCK_BYTES = 64 * 1024
_MAX_BLOCKS = 256
# What programs save today. Among all that chardet knows, a short text fits too many.
_CANDIDATES = [
    *("utf-8", "cp874", "cp932", "cp949", "gb18030", "big5hkscs", "euc-jp", "koi8-r"),
    *(f"cp{page}" for page in range(1250, 1259)),
]


def kind_of(head: bytes) -> Kind | None:
    """None for text, and for binary data that has no reader. `office` is any ZIP or OLE file."""
    return next((kind for kind, start in _SIGNATURES.items() if start.match(head)), None)


def media_type_of(name: str) -> str:
    """The media type that a file's name claims."""
    suffix = PurePath(name).suffix.lower()
    guess = _MEDIA_TYPES.get(suffix) or mimetypes.guess_type(f"file{suffix}")[0]
    return guess or "application/octet-stream"


def page_in(fragment: str) -> int | None:
    """The page that a PDF's URL names, as in `report.pdf#page=3`."""
    found = re.search(r"(?:^|&)page=([1-9][0-9]{0,8})\b", fragment)
    return int(found[1]) if found else None


def guess_encoding(file: BinaryIO) -> str | None:
    """The Python codec of the first lines that are not ASCII, or None for UTF-8."""
    file.seek(0)
    blocks = islice(iter(lambda: file.read(_BLOCK_BYTES), b""), _MAX_BLOCKS)
    block = next((each for each in blocks if not each.isascii()), b"") + file.readline(1024)
    if block.isascii():
        return None
    import chardet  # slow to import, and many servers meet no such file

    lines = b"".join(line for line in block.splitlines(keepends=True) if not line.isascii())
    # One stray byte in what it examines rules out UTF-8, and a kilobyte is evidence enough.
    found = chardet.detect(lines, max_bytes=1024, include_encodings=_CANDIDATES, compat_names=False)
    return None if found["encoding"] == "utf-8" else found["encoding"]
