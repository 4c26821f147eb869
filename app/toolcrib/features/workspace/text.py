"""A file as text, a page at a time, in flat memory."""

import io
from typing import BinaryIO, TextIO

from toolcrib.core.errors import ToolError
from toolcrib.core.limits import PAGE_CHARS
from toolcrib.documents.kinds import guess_encoding

_CHUNK = 256 * 1024
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_CODECS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_MARKS = {"\ufeff".encode(codec): codec for codec in _CODECS}


def encoding_of(file: BinaryIO) -> tuple[bytes, str]:
    """The byte order mark and the codec. Raises UnicodeError for a binary file."""
    file.seek(0)
    start = file.read(8192)
    mark = next(filter(start.startswith, _MARKS), b"")
    if "\0" in start.decode(_MARKS.get(mark, "utf-8"), "replace"):
        raise UnicodeError("not text")
    return mark, _MARKS.get(mark) or guess_encoding(file) or "utf-8"


def open_text(file: BinaryIO) -> TextIO:
    """Line ends are left as they are."""
    mark, codec = encoding_of(file)
    file.seek(len(mark))
    return io.TextIOWrapper(file, codec, "replace", newline="\n")


def as_file(text: str) -> TextIO:
    """In pieces: a StringIO, or one `encode`, would hold the GIL for all of a long text."""
    data = io.BytesIO()
    for start in range(0, len(text), _CHUNK):
        data.write(text[start : start + _CHUNK].encode(errors="replace"))
    data.seek(0)
    return io.TextIOWrapper(data, "utf-8", newline="\n")


def guess_note(codec: str) -> str:
    """What a result says of a codec that was guessed. Empty for any other."""
    return "" if codec in _MARKS.values() else f"[Not UTF-8: taken as {codec}, which is a guess.]"


def read_page(
    text: TextIO,
    line: int = 1,
    limit: int | None = None,
    char: int = 0,
    *,
    numbered: bool = False,
    size: int = PAGE_CHARS,
) -> str:
    """From this line, or else this character. A cut page ends in advice that leads on.

    `numbered` starts each line with its number and a tab.
    """
    if char:
        start, line, window = char, 1 + _skip_chars(text, char), ""
    else:
        start, window = _skip_lines(text, line - 1)
    window += text.read(max(size + 1 - len(window), 0))
    if start and not window:
        place = f"char_offset={char}" if char else f"offset={line}"
        raise ToolError("INVALID_ARGUMENTS", f"{place} is past the end of the file.")
    if limit and window.count("\n") >= limit:
        window = window[: len(window) - len(window.split("\n", limit)[-1])]

    def shown(part: str) -> str:
        return _numbered(part, line) if numbered else part

    page = window[:size]
    while (length := len(shown(page))) > size:
        page = page[: len(page) * size // length]
    if page == window:
        return shown(page)
    if char or "\n" not in page:
        advice = f"call again with char_offset={start + len(page)}"
        return f"{shown(page)}\n[truncated: more follows, {advice}]"
    page = page[: page.rindex("\n") + 1]
    following = line + page.count("\n")
    return f"{shown(page)}[truncated: more follows, call again with offset={following}]"


def _numbered(text: str, first: int) -> str:
    lines = io.StringIO(text, newline="\n")
    return "".join(f"{number}\t{line}" for number, line in enumerate(lines, first))


def _skip_chars(text: TextIO, count: int) -> int:
    """How many line ends that skipped."""
    ends = 0
    while count and (chunk := text.read(min(count, _CHUNK))):
        count -= len(chunk)
        ends += chunk.count("\n")
    return ends


def _skip_lines(text: TextIO, count: int) -> tuple[int, str]:
    """How many characters that skipped, and what was read beyond them."""
    skipped = 0
    while count and (chunk := text.read(_CHUNK)):
        skipped += len(chunk)
        if (ends := chunk.count("\n")) >= count:
            rest = chunk.split("\n", count)[-1]
            return skipped - len(rest), rest
        count -= ends
    return skipped, ""
