"""A file as text: reading a page of it, replacing pieces in its own encoding, and the diff."""

import difflib
import heapq
import io
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO, TextIO

from toolcrib.core.errors import ToolError
from toolcrib.core.limits import PAGE_CHARS
from toolcrib.documents.kinds import guess_encoding
from toolcrib.toolkit.repair import invalid

_BLOCK_CHARS = 1024 * 1024
"""A thread that reads more often than the GIL's switch interval keeps winning the GIL back."""
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_CODECS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_MARKS = {"\ufeff".encode(codec): codec for codec in _CODECS}
MAX_BYTES = 10 * 1024 * 1024
_MAX_COMPARED_LINES = 20_000
_CHUNK_CHARS = 4096
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONVERT = "Convert the file to UTF-8 first."
_CONTEXT_LINES = 3
# difflib takes quadratic time. Past these, all old lines show as removed and all new ones as added.
_MAX_LINE_PAIRS = 5000**2
_MAX_LINES = 100_000
_NO_NEWLINE = "\n\\ No newline at end of file\n"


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
    for start in range(0, len(text), _BLOCK_CHARS):
        data.write(text[start : start + _BLOCK_CHARS].encode(errors="replace"))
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
        lines = enumerate(io.StringIO(part, newline="\n"), line)
        return "".join(f"{number}\t{each}" for number, each in lines) if numbered else part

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


def _skip_chars(text: TextIO, count: int) -> int:
    """How many line ends that skipped."""
    ends = 0
    while count and (chunk := text.read(min(count, _BLOCK_CHARS))):
        count -= len(chunk)
        ends += chunk.count("\n")
    return ends


def _skip_lines(text: TextIO, count: int) -> tuple[int, str]:
    """How many characters that skipped, and what was read beyond them."""
    skipped = 0
    while count and (chunk := text.read(_BLOCK_CHARS)):
        skipped += len(chunk)
        if (ends := chunk.count("\n")) >= count:
            rest = chunk.split("\n", count)[-1]
            return skipped - len(rest), rest
        count -= ends
    return skipped, ""


@dataclass(frozen=True)
class Content:
    """A file's text, with the byte order mark and codec to write it back in."""

    text: str = ""
    """A byte that is no character is a lone surrogate here, and goes back as it came."""
    mark: bytes = b""
    codec: str = "utf-8"
    has_stray_bytes: bool = False

    @classmethod
    def read(cls, file: BinaryIO, path: str) -> "Content":
        """Raises UnicodeError for a binary file, and ToolError for one that an edit would harm."""
        if file.seek(0, 2) >= MAX_BYTES:
            raise _too_large(path)
        content = cls("", *encoding_of(file))
        file.seek(len(content.mark))
        data = file.read(MAX_BYTES)
        text = data.decode(content.codec, content.errors)
        if text.encode(content.codec, content.errors) != data:
            raise invalid(f"{path} would not survive a round trip as {content.codec}. {_CONVERT}")
        return replace(content, text=text, has_stray_bytes=readable(text) != text)

    @property
    def errors(self) -> str:
        return "surrogatepass" if self.codec.startswith(("utf-16", "utf-32")) else "surrogateescape"

    def encode(self, text: str, path: str) -> bytes:
        """Raises ToolError if the codec cannot hold the text."""
        try:
            return text.encode(self.codec, self.errors)
        except UnicodeEncodeError as error:
            lacks = f"{self.codec}, which has no {text[error.start]!r}"
            raise invalid(f"{path} is not UTF-8. It is read as {lacks}. {_CONVERT}") from None

    def replaced(self, old: str, new: str, every: bool, path: str) -> tuple["Content", int]:
        """The content after one edit, and the number of replacements. Raises ToolError."""
        text, old = self.text, old.replace("\r\n", "\n")
        plain = (readable(text) if self.has_stray_bytes else text).replace("\r\n", "\n")
        count = _count(plain, old, every, path)
        if len(text) + count * (len(new) - len(old)) > 2 * MAX_BYTES:
            raise _too_large(path)
        new = readable(new.replace("\r\n", "\n") if "\n" in text else new)
        if plain == text:
            return replace(self, text=text.replace(old, new)), count
        with_crlf, last_line_end = new.replace("\n", "\r\n"), text.rfind("\n")
        edited, done, done_in_plain, line_end = io.StringIO(newline=""), 0, 0, -1
        for _ in range(count):
            found = plain.find(old, done_in_plain)
            start = _advance(text, done, found - done_in_plain)
            # It takes the line end of the line where it starts. The last line may have none.
            if line_end < min(start, last_line_end):
                line_end = text.find("\n", min(start, last_line_end))
            edited.write(text[done:start])
            edited.write(with_crlf if line_end > 0 and text[line_end - 1] == "\r" else new)
            done, done_in_plain = _advance(text, start, len(old)), found + len(old)
        return replace(self, text=edited.getvalue() + text[done:]), count


def _advance(text: str, start: int, count: int) -> int:
    """The index `count` characters after `start`, where CRLF counts as one."""
    while count:
        start, count = start + count, text.count("\r\n", start, start + count + 1)
    return start


def readable(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, as read_file shows it."""
    return text if text.isascii() else _in_chunks(partial(_SURROGATE.sub, "\ufffd"), text)


def _in_chunks(convert: Callable[[str], str], text: str) -> str:
    """Convert a long text a chunk at a time, so that no single call holds the GIL for long."""
    starts = range(0, len(text), _CHUNK_CHARS)
    return "".join(convert(text[at : at + _CHUNK_CHARS]) for at in starts)


def _too_large(path: str) -> ToolError:
    return invalid(f"{path} is, or would be, too large to edit (10 MB). Use sed in bash.")


def _count(text: str, old: str, every: bool, path: str) -> int:
    if not (count := text.count(old)):
        raise ToolError("NOT_FOUND", f"No match for old_text in {path}. {_hint(text, old)}")
    first = text.find(old)
    if not every and (second := text.find(old, first + 1)) != -1:
        one, two = (text.count("\n", 0, start) + 1 for start in (first, second))
        where = f"lines {one} and {two}" if one < two else f"line {one}"
        raise invalid(
            f"old_text matches {max(count, 2)} places in {path}, first on {where}."
            " Add the text around the one that you mean, or set replace_all."
        )
    return count


def _hint(text: str, old: str) -> str:
    """Name the line that is closest to the first one of `old` that the text lacks."""
    starts: dict[str, int] = {}
    for found in re.finditer(r"(?m)^.{1,200}", text):
        starts.setdefault(found[0], found.start())
        if len(starts) == _MAX_COMPARED_LINES:
            break
    wanted = next((line for line in old.split("\n", 100)[:100] if line not in text), "")[:200]
    matcher = difflib.SequenceMatcher(b=wanted)

    def quick_ratio(line: str) -> float:
        matcher.set_seq1(line)
        return matcher.quick_ratio()

    # A full comparison takes a millisecond, so only the likeliest lines get one.
    likely = heapq.nlargest(100, starts, quick_ratio)
    if not (wanted and (near := difflib.get_close_matches(wanted, likely, 1))):
        return "Read the file again, and copy the text exactly."
    number = text.count("\n", 0, starts[near[0]]) + 1
    return f"Line {number} is close: {near[0]!r}. Read from there, and copy it exactly."


def diff(path: str, before: str, after: str) -> str:
    """The unified diff that an approver is shown."""
    skipped, old, new = _changed_part(readable(before), readable(after))
    removed, added = _count_lines(old), _count_lines(new)
    if removed * added <= _MAX_LINE_PAIRS and removed + added <= _MAX_LINES:
        old_lines, new_lines = (re.findall(r".*\n|.+", text) for text in (old, new))
        parts = list(difflib.unified_diff(old_lines, new_lines, n=_CONTEXT_LINES))[2:]
    else:
        parts = [f"@@ -1,{removed} +1,{added} @@\n", _prefixed("-", old), _prefixed("+", new)]

    def shown(part: str) -> str:
        if part.startswith("@@"):
            return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), part)
        return part if part.endswith("\n") else part + _NO_NEWLINE

    return "".join([f"--- {path}\n+++ {path}\n", *map(shown, filter(None, parts))])


def _changed_part(old: str, new: str) -> tuple[int, str, str]:
    """How many lines were dropped at the start, and the lines that differ, with their context."""
    start = old.rfind("\n", 0, _common_length(old, new)) + 1
    tail = _common_length(old[start:][::-1], new[start:][::-1])
    # The common tail may begin within a line, or be whole lines in both texts.
    is_whole = all(text[: len(text) - tail][-1:] in ("", "\n") for text in (old, new))
    end = len(old) - tail
    for _ in range(_CONTEXT_LINES + (not is_whole)):
        end = old.find("\n", end) + 1 or len(old)
    for _ in range(_CONTEXT_LINES):
        start = old.rfind("\n", 0, max(start - 1, 0)) + 1
    return old.count("\n", 0, start), old[start:end], new[start : end + len(new) - len(old)]


def _common_length(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (these are no paths)


def _count_lines(text: str) -> int:
    return text.count("\n") + (text[-1:] not in ("", "\n"))


def _prefixed(sign: str, text: str) -> str:
    """The text with the sign before each line."""
    inner = _in_chunks(lambda chunk: chunk.replace("\n", f"\n{sign}"), text[:-1])
    return text and sign + inner + text[-1]
