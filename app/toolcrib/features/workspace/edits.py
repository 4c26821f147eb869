"""Replacing pieces of a file's text, in its own encoding and line ends, and the diff of that."""

import difflib
import hashlib
import heapq
import io
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import BinaryIO

from toolcrib.core.errors import ToolError
from toolcrib.core.text import as_windows_1252, is_windows_1252, lossless, readable
from toolcrib.features.workspace.text import require_text
from toolcrib.toolkit.repair import invalid

MAX_BYTES = 10 * 1024 * 1024
_MAX_COMPARED_LINES = 1000
_CHUNK_CHARS = 4096
_LOOKS_LIKE = str.maketrans("‘’‚‛`´′“”„‟«»‐‑‒–—―−", "'''''''" + '""""""' + "-------")
MAX_CHARS = 50_000
_CONTEXT_LINES = 3
# difflib takes quadratic time. Past these, all old lines show as removed and all new ones as added.
_MAX_LINE_PAIRS = 5000**2
_MAX_LINES = 100_000
_NO_NEWLINE = "\n\\ No newline at end of file\n"


@dataclass(frozen=True)
class Content:
    """A file's text, with the byte order mark and encoding to write it back in."""

    text: str = ""
    """Decoded `lossless`."""
    mark: bytes = b""
    encoding: str = "utf-8"
    is_1252: bool = False
    has_stray_bytes: bool = False

    @classmethod
    def read(cls, file: BinaryIO) -> "Content":
        """The first `MAX_BYTES`. Raises UnicodeError for a binary file."""
        mark, encoding = require_text(file)
        data = file.read(MAX_BYTES)
        if len(data) == MAX_BYTES and not mark:
            data = data.rstrip(bytes(range(128, 256)))  # It may end inside a character.
        with suppress(UnicodeDecodeError):
            return cls(data.decode(encoding), mark, encoding)
        text = data.decode(*lossless(encoding))
        return cls(text, mark, encoding, not mark and is_windows_1252(text), has_stray_bytes=True)

    @property
    def plain(self) -> str:
        """The text as a model writes it: stray bytes as characters, and LF for CRLF."""
        text = in_chunks(readable, self.text) if self.has_stray_bytes else self.text
        return text.replace("\r\n", "\n")

    def storable(self, new: str, path: str) -> str:
        """New text in the form that `text` has. Raises ToolError if the encoding cannot hold it."""
        new = new.encode(errors="replace").decode()
        try:
            return as_windows_1252(new) if self.is_1252 else new
        except UnicodeEncodeError as error:
            raise invalid(
                f"{path} is not UTF-8. It is read as Windows-1252, which has no"
                f" {new[error.start]!r}. Leave that out, or convert the file to UTF-8 first."
            ) from None

    def encode(self, text: str) -> bytes:
        return text.encode(*lossless(self.encoding))

    def replaced(self, old: str, new: str, every: bool, path: str) -> tuple["Content", int]:
        """The content after one edit, and the number of replacements. Raises ToolError."""
        text, plain, old = self.text, self.plain, old.replace("\r\n", "\n")
        count = _count(plain, old, every, path)
        if len(text) + count * (len(new) - len(old)) > 2 * MAX_BYTES:
            raise too_large(path)
        new = self.storable(new.replace("\r\n", "\n") if "\n" in text else new, path)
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


def in_chunks(convert: Callable[[str], str], text: str) -> str:
    """Convert a long text a chunk at a time, so that no single call holds the GIL for long."""
    starts = range(0, len(text), _CHUNK_CHARS)
    return "".join(convert(text[at : at + _CHUNK_CHARS]) for at in starts)


def too_large(path: str) -> ToolError:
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
    """Name the line that is closest to `old`, and the first in which the two differ."""
    wanted = old.strip("\n").split("\n", _MAX_COMPARED_LINES)[:_MAX_COMPARED_LINES]
    if (start := _closest(text, wanted)) is None:
        return "Read the file again, and copy the text exactly."
    lines = list(islice(_lines(text), start, start + len(wanted))) or [""]
    pairs = enumerate(zip(lines, wanted, strict=False))
    edges = (0, len(wanted) - 1)
    differing = (n for n, (has, want) in pairs if (want not in has if n in edges else want != has))
    index = next(differing, 0)
    number, line = start + index, lines[index][:200]
    odd = dict.fromkeys(char for char in line if not char.isascii() and char not in old)
    names = ", ".join(f"U+{ord(char):04X}" for char in list(odd)[:5])
    has = f" It has {names}." if names else ""
    return f"Line {number + 1} is close: {line!r}.{has} Read from there, and copy it exactly."


def _closest(text: str, wanted: list[str]) -> int | None:
    """The index of the line where these most likely start."""
    folded, keys = in_chunks(_folded, text), [in_chunks(_folded, line) for line in wanted]
    if any(keys) and (found := folded.find("\n".join(keys))) != -1:
        return folded.count("\n", 0, found)
    skipped, key = max(enumerate(keys), key=lambda pair: (pair[1] in folded, len(pair[1])))
    if key and (found := folded.find(key)) != -1:
        return max(folded.count("\n", 0, found) - skipped, 0)
    skipped, key = max(enumerate(keys), key=lambda pair: len(pair[1]))
    lines = [line[:200] for line in islice(_lines(folded), 20 * _MAX_COMPARED_LINES)]
    # difflib takes a millisecond for a line, so it gets those that share the most bigrams.
    bigrams = set(pairwise(key[:200]))
    likely = heapq.nlargest(100, dict.fromkeys(lines), lambda line: _overlap(bigrams, line))
    if key and (near := difflib.get_close_matches(key[:200], likely, 1, 0.75)):
        return max(lines.index(near[0]) - skipped, 0)
    return None


def _overlap(bigrams: set[tuple[str, str]], line: str) -> float:
    own = set(pairwise(line))
    return len(own & bigrams) / (len(own | bigrams) or 1)


def _lines(text: str) -> Iterable[str]:
    return (line[0] for line in re.finditer(r"(?m)^.*", text))


def _folded(text: str) -> str:
    """Without case, blanks, accents and invisible characters, and with plain quotes and dashes."""
    plain = unicodedata.normalize("NFKD", text.translate(_LOOKS_LIKE)).casefold()
    return re.sub(r"[^\S\n]|[\u0300-\u036f\xad\u200b-\u200f\u2060\ufeff]", "", plain)


def diff(path: str, before: str, after: str) -> str:
    """A diff that is cut ends in a digest of the whole, so that any change to it shows."""
    skipped, old, new = _changed_part(in_chunks(readable, before), in_chunks(readable, after))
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

    whole = "".join([f"--- {path}\n+++ {path}\n", *map(shown, filter(None, parts))])
    if len(whole) <= MAX_CHARS:
        return whole
    digest = hashlib.sha256(whole.encode(errors="replace")).hexdigest()[:16]
    left = len(whole) - MAX_CHARS
    return f"{whole[:MAX_CHARS]}\n[truncated: {left:,} more characters; digest {digest}]"


def _changed_part(old: str, new: str) -> tuple[int, str, str]:
    """How many lines were dropped at the start, and the lines that differ, with their context."""
    start = old.rfind("\n", 0, _common_length(old, new)) + 1
    tail = _common_length(reversed(old[start:]), reversed(new[start:]))
    # The common tail may begin within a line, or be whole lines in both texts.
    is_whole = all(text[: len(text) - tail][-1:] in ("", "\n") for text in (old, new))
    end = len(old) - tail
    for _ in range(_CONTEXT_LINES + (not is_whole)):
        end = old.find("\n", end) + 1 or len(old)
    for _ in range(_CONTEXT_LINES):
        start = old.rfind("\n", 0, max(start - 1, 0)) + 1
    return old.count("\n", 0, start), old[start:end], new[start : end + len(new) - len(old)]


def _common_length(one: Iterable[str], other: Iterable[str]) -> int:
    length = 0
    for a, b in zip(one, other, strict=False):
        if a != b:
            break
        length += 1
    return length


def _count_lines(text: str) -> int:
    return text.count("\n") + (text[-1:] not in ("", "\n"))


def _prefixed(sign: str, text: str) -> str:
    """The text with the sign before each line."""
    inner = in_chunks(lambda chunk: chunk.replace("\n", f"\n{sign}"), text[:-1])
    return text and sign + inner + text[-1]
