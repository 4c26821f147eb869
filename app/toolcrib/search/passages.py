"""Cutting a long text into passages."""

import re
from collections.abc import Iterator

# The best place first: after a paragraph, a line, a sentence, a word.
_BREAKS = [
    re.compile(f".*{each}", re.DOTALL)
    for each in (r"\n\s*\n", r"\n", r"(?:[.!?]\s|[。！？।؟])", r"\s")
]


def split(text: str, most_bytes: int) -> list[str]:
    """Passages of at most `most_bytes` in UTF-8, a better proxy for tokens than length."""
    pieces = (text[start:end].strip() for start, end in spans(text, 0, len(text), most_bytes))
    return list(filter(None, pieces))


def spans(text: str, start: int, stop: int, most_bytes: int) -> Iterator[tuple[int, int]]:
    """Where each passage between these two places starts and ends."""
    while start < stop:
        fitting = text[start : min(start + most_bytes, stop)].encode(errors="replace")[:most_bytes]
        end = start + len(fitting.decode(errors="ignore"))
        if end < stop:
            breaks = (pattern.match(text, (2 * start + end) // 3, end) for pattern in _BREAKS)
            end = next((found.end() for found in breaks if found), end)
        yield start, end
        start = end
