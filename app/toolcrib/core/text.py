"""Bytes as text: UTF-8, or UTF-16 or UTF-32 with a byte order mark.

A byte that is not UTF-8 is read as Windows-1252, by itself. So a file in that encoding reads
right, and one stray byte leaves the rest of a UTF-8 file alone. Detectors garble one or the other.
"""

import codecs
import json
from typing import Any, BinaryIO

from bs4.dammit import EncodingDetector


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("toolcrib.cp1252", _as_windows_1252)


def decode(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "toolcrib.cp1252")


def encoding_of(file: BinaryIO) -> tuple[bytes, str]:
    """The byte order mark, and the encoding that it names, else UTF-8. Reads on from after it."""
    file.seek(0)
    start = file.read(4)
    rest, encoding = EncodingDetector.strip_byte_order_mark(start)
    mark = start[: len(start) - len(rest)]
    file.seek(len(mark))
    return mark, encoding or "utf-8"


def lossless(encoding: str) -> tuple[str, str]:
    """For `decode` and `encode`, so that bytes which are no text go back as they came."""
    return encoding, "surrogateescape" if encoding == "utf-8" else "surrogatepass"
