"""The stated limits, and how a value is cut to fit one."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, TypeVar

from toolcrib.core.jsontext import as_text, dumps

T = TypeVar("T")

REQUEST_BYTES = 10 * 1024 * 1024
BATCH_CALLS = 128
RESULT_CHARS = 64_000
LOG_CHARS = 4096
# What a tool may fill with content, leaving room for the keys around it.
PAGE_CHARS = RESULT_CHARS - 2000


def page(items: Sequence[T], limit: int = PAGE_CHARS) -> list[T]:
    """As many of the first items as fit in a result, and at least one."""
    for count, item in enumerate(items):
        limit -= len(dumps(item)) + 1
        if limit < 0:
            return list(items[: max(count, 1)])
    return list(items)


def head(text: str, limit: int = PAGE_CHARS) -> str:
    """As much of the text's start as takes `limit` characters in JSON."""
    part = text[:limit]
    while len(part) * len("\\u0000") > limit and (size := len(dumps(part)) - len('""')) > limit:
        part = part[: len(part) * limit // size]
    return part


def fit(value: Any, limit: int, advice: str) -> Any:
    """Cut a JSON value to `limit` characters. It keeps its shape, and each cut gives the advice."""
    if len(as_text(value)) <= limit:
        return value
    if isinstance(value, str):
        return _cut_text(value, limit, advice)
    room = limit
    while room > 200:
        room = room * 2 // 3
        if len(dumps(cut := _shrink(value, room, advice))) <= limit:
            return cut
    return _cut_text(dumps(value), limit, advice)


def _shrink(value: Any, room: int, advice: str) -> Any:
    if isinstance(value, str):
        return _cut_text(value, room, advice) if len(value) > room else value
    if isinstance(value, dict):
        # A result's few fields all stay. Only an object that serves as a list loses some.
        most = max(room // 20, 20)
        first = {key: _shrink(item, room, advice) for key, item in islice(value.items(), most)}
        left = len(value) - len(first)
        return {**first, "truncated": f"{left} more fields. {advice}"} if left else first
    if isinstance(value, list):
        kept = [_shrink(item, room, advice) for item in page(value, room)]
        left = len(value) - len(kept)
        return [*kept, f"[truncated: {left} more items. {advice}]"] if left else kept
    return value


def _cut_text(text: str, limit: int, advice: str) -> str:
    half = max(limit - len(advice) - 60, 2) // 2
    note = f"\n[truncated: {len(text) - 2 * half} characters. {advice}]\n"
    return text[:half] + note + text[-half:]
