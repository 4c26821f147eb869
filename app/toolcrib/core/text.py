"""Bytes as text: UTF-8, or UTF-16 or UTF-32 with a byte order mark.

A byte that is not UTF-8 is read as Windows-1252, by itself. So a file in that encoding reads
right, and one stray byte leaves the rest of a UTF-8 file alone. Detectors garble one or the other.
"""

import codecs
import json
import re
from typing import Any, BinaryIO

ERRORS = "toolcrib.cp1252"
"""The `errors` argument that reads stray bytes so."""

# UTF-32's little-endian mark starts with UTF-16's.
_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_MARKS = {"\ufeff".encode(encoding): encoding for encoding in _ENCODINGS} | {b"": "utf-8"}
_STRAY = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(ERRORS, _as_windows_1252)


def decode(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), ERRORS)


def encoding_of(file: BinaryIO) -> tuple[bytes, str]:
    """The byte order mark, and the encoding that it names, else UTF-8. Reads on from after it."""
    file.seek(0)
    start = file.read(4)
    mark = next(filter(start.startswith, _MARKS))
    file.seek(len(mark))
    return mark, _MARKS[mark]


def lossless(encoding: str) -> tuple[str, str]:
    """For `decode` and `encode`, so that bytes which are no text go back as they came."""
    return encoding, "surrogateescape" if encoding == "utf-8" else "surrogatepass"


def readable(text: str) -> str:
    """Text that was decoded `lossless`, as `decode` gives it. Each character keeps its index."""
    return text.translate(_STRAY) if re.search("[\udc80-\udcff]", text) else text


def is_windows_1252(text: str) -> bool:
    """Whether text that was decoded `lossless` has more stray bytes than UTF-8 characters."""
    valid = len(text.encode(errors="ignore").decode())
    return len(text) - valid > valid - len(text.encode("ascii", "ignore"))


def as_windows_1252(text: str) -> str:
    """What `lossless` encodes to this text's Windows-1252 bytes. Raises UnicodeEncodeError."""
    return text.encode("cp1252").decode(*lossless("utf-8"))
