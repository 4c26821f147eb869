"""Cutting a long text into passages."""

import re
from collections.abc import Iterator

# The best place first: after a paragraph, a line, a sentence, a word.
_BREAKS = [re.compile(each) for each in (r"\n\s*\n", r"\n", r"[.!?]\s|[。！？।؟]", r"\s")]


def split(text: str, most_bytes: int) -> list[str]:
    """Passages of at most `most_bytes` in UTF-8, a better proxy for tokens than length."""
    return [passage for piece in _pieces(text, most_bytes) if (passage := piece.strip())]


def _pieces(text: str, most_bytes: int) -> Iterator[str]:
    start = 0
    while start < len(text):
        fitting = text[start : start + most_bytes].encode(errors="replace")[:most_bytes]
        end = start + len(fitting.decode(errors="ignore"))
        if end < len(text):
            end = _last_break(text, (2 * start + end) // 3, end)
        yield text[start:end]
        start = end


def _last_break(text: str, start: int, end: int) -> int:
    for pattern in _BREAKS:
        if ends := [found.end() for found in pattern.finditer(text, start, end)]:
            return ends[-1]
    return end
