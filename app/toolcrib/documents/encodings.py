"""Guess the encoding of a user's text file that does not say what it is."""

from typing import BinaryIO

import chardet

_BLOCK_BYTES = 64 * 1024
_MAX_BLOCKS = 256
# What programs save today. Among all that chardet knows, a short text fits too many.
_CANDIDATES = [
    *("utf-8", "cp874", "cp932", "cp949", "gb18030", "big5hkscs", "euc-jp", "koi8-r"),
    *(f"cp{page}" for page in range(1250, 1259)),
]


def guess_encoding(file: BinaryIO) -> str | None:
    """The Python codec of the first lines that are not ASCII, or None for UTF-8."""
    file.seek(0)
    blocks = (file.read(_BLOCK_BYTES) for _ in range(_MAX_BLOCKS))
    block = next((each for each in blocks if not each.isascii()), b"") + file.readline(1024)
    lines = b"".join(line for line in block.splitlines(keepends=True) if not line.isascii())
    codec = chardet.detect(lines, include_encodings=_CANDIDATES, compat_names=False)["encoding"]
    return None if codec == "utf-8" else codec
