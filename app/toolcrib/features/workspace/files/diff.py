"""The unified diff that an approver is shown of a write or an edit."""

import difflib
import hashlib
import re
from collections.abc import Iterable

from toolcrib.core.text import readable
from toolcrib.features.workspace.files.edits import in_chunks

MAX_CHARS = 50_000
_CONTEXT_LINES = 3
# difflib takes quadratic time. Past these, all old lines show as removed and all new ones as added.
_MAX_LINE_PAIRS = 5000**2
_MAX_LINES = 100_000
_NO_NEWLINE = "\n\\ No newline at end of file\n"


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
