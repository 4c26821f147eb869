"""Replacing pieces of a file's text, in the file's own encoding and line ends."""

import difflib
import hashlib
import re
import unicodedata
from dataclasses import dataclass, replace
from typing import BinaryIO

from toolcrib.core.errors import ToolError
from toolcrib.core.text import as_windows_1252, is_windows_1252, lossless, readable
from toolcrib.features.workspace.files.text import require_text
from toolcrib.toolkit.repair import invalid

MAX_BYTES = 10 * 1024 * 1024
MAX_DIFF_CHARS = 50_000
# difflib takes quadratic time.
_MAX_COMPARED_LINES = 1000
_LOOKS_LIKE = str.maketrans("‘’‚‛`´′“”„‟«»‐‑‒–—―−", "'''''''" + '""""""' + "-------")


@dataclass(frozen=True)
class Content:
    """A file's text, with all that it takes to write it back as it was."""

    text: str = ""
    """Decoded `lossless`."""
    mark: bytes = b""
    encoding: str = "utf-8"
    is_1252: bool = False

    @classmethod
    def read(cls, file: BinaryIO) -> "Content":
        """The first `MAX_BYTES`. Raises UnicodeError for a binary file."""
        mark, encoding = require_text(file)
        data = file.read(MAX_BYTES)
        if len(data) == MAX_BYTES and not mark:
            data = data.rstrip(bytes(range(128, 256)))  # It may end inside a character.
        text = data.decode(*lossless(encoding))
        return cls(text, mark, encoding, not mark and is_windows_1252(text))

    def own(self, new: str, path: str) -> str:
        """New text as it must stand in `text`. Raises ToolError if the encoding cannot hold it."""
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
        """With the number of replacements. Raises ToolError."""
        text, shown = self.text, readable(self.text)
        # Models write \n whatever the file has, so either line end matches the other.
        plain, old = shown.replace("\r\n", "\n"), old.replace("\r\n", "\n")
        count = _count(plain, old, every, path)
        if len(text) + count * (len(new) - len(old)) > 2 * MAX_BYTES:
            raise too_large(path)
        new = self.own(new.replace("\r\n", "\n") if "\n" in text else new, path)
        if plain == text:
            return replace(self, text=text.replace(old, new)), count
        parts, done, last = [], 0, text.rfind("\n")
        for match in re.finditer(r"\r?\n".join(map(re.escape, old.split("\n"))), shown):
            # It takes the line end of the line where it starts. The last line may have none.
            end = text.find("\n", min(match.start(), last)) if "\n" in new else 0
            is_crlf = end > 0 and text[end - 1] == "\r"
            parts += [text[done : match.start()], new.replace("\n", "\r\n") if is_crlf else new]
            done = match.end()
        return replace(self, text="".join(parts) + text[done:]), count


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
    """Show the line where the file and `old` part."""
    lines, wanted = text.split("\n"), old.strip("\n").split("\n")[:_MAX_COMPARED_LINES]
    if (start := _closest(text, wanted)) is None:
        return "Read the file again, and copy the text exactly."
    pairs = enumerate(zip(lines[start:], wanted, strict=False))
    edges = (0, len(wanted) - 1)
    differing = (n for n, (has, want) in pairs if (want not in has if n in edges else want != has))
    number = start + next(differing, 0)
    line = lines[number][:200]
    odd = dict.fromkeys(char for char in line if not char.isascii() and char not in old)
    names = ", ".join(f"U+{ord(char):04X}" for char in list(odd)[:5])
    has = f" It has {names}." if names else ""
    return f"Line {number + 1} is close: {line!r}.{has} Read from there, and copy it exactly."


def _closest(text: str, wanted: list[str]) -> int | None:
    """The index of the line where these most likely start."""
    folded, keys = _folded(text), _folded("\n".join(wanted)).split("\n")
    if any(keys) and (found := folded.find("\n".join(keys))) != -1:
        return folded.count("\n", 0, found)
    skipped, key = max(enumerate(keys), key=lambda pair: (pair[1] in folded, len(pair[1])))
    if key and (found := folded.find(key)) != -1:
        return max(folded.count("\n", 0, found) - skipped, 0)
    skipped, key = max(enumerate(keys), key=lambda pair: len(pair[1]))
    lines = [line[:200] for line in folded.split("\n", 20 * _MAX_COMPARED_LINES)]
    if key and (near := difflib.get_close_matches(key[:200], set(lines), 1, 0.75)):
        return max(lines.index(near[0]) - skipped, 0)
    return None


def _folded(text: str) -> str:
    """Without case, blanks, accents and invisible characters, and with plain quotes and dashes."""
    plain = unicodedata.normalize("NFKD", text.translate(_LOOKS_LIKE)).casefold()
    return re.sub(r"[^\S\n]|[\u0300-\u036f\xad\u200b-\u200f\u2060\ufeff]", "", plain)


def diff(path: str, before: str, after: str) -> str:
    """A unified diff. One that is cut ends in a digest, so that any change to it shows."""
    old, new = (re.findall(r".*\n|.+", readable(text)) for text in (before, after))
    head = _common(old, new)
    tail = _common(old[head:][::-1], new[head:][::-1])
    skip, drop = max(head - 3, 0), max(tail - 3, 0)
    old, new = old[skip : len(old) - drop], new[skip : len(new) - drop]
    if len(old) * len(new) <= (5 * _MAX_COMPARED_LINES) ** 2:
        lines = list(difflib.unified_diff(old, new))[2:]
    else:
        lines = [f"@@ -1,{len(old)} +1,{len(new)} @@\n"]
        lines += [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]

    def shown(line: str) -> str:
        if line.startswith("@@"):
            return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skip), line)
        return line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"

    whole = f"--- {path}\n+++ {path}\n" + "".join(map(shown, lines))
    if len(whole) <= MAX_DIFF_CHARS:
        return whole
    digest = hashlib.sha256(whole.encode(errors="replace")).hexdigest()[:16]
    left = len(whole) - MAX_DIFF_CHARS
    return f"{whole[:MAX_DIFF_CHARS]}\n[truncated: {left:,} more characters; digest {digest}]"


def _common(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(one), len(other)))
