"""The stated limits, and how a value is cut to fit one."""

from collections.abc import Sequence
from contextlib import suppress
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


def is_surely_longer(value: Any, limit: int) -> bool:
    """Whether a JSON value plainly takes more characters. The time depends on the limit alone."""
    if isinstance(value, (str, bytes)):
        return len(value) > limit
    waiting = [value]
    while waiting and limit >= 0:
        item = waiting.pop()
        if isinstance(item, (str, bytes)):
            limit -= len(item)
        elif isinstance(item, (dict, list)) and (limit := limit - 2 * len(item)) >= 0:
            waiting += [*item, *item.values()] if isinstance(item, dict) else item
    return limit < 0


def fits(value: Any, limit: int) -> bool:
    return not is_surely_longer(value, limit) and len(as_text(value)) <= limit


def fit(value: Any, limit: int, advice: str) -> Any:
    """Cut a JSON value to `limit` characters. It keeps its shape, and each cut gives the advice."""
    if fits(value, limit):
        return value
    if isinstance(value, str):
        return _cut_text(value, limit, advice)
    room = limit
    while room > 200:
        room = room * 2 // 3
        with suppress(_TooLong):
            if len(dumps(cut := _Shrinker(room, limit + room // 2, advice).shrink(value))) <= limit:
                return cut
    return _cut_text(dumps(value), limit, advice)


class _TooLong(Exception):
    pass


class _Shrinker:
    """Cuts each text and list to `room`. It gives up past `limit`, which bounds its time."""

    def __init__(self, room: int, limit: int, advice: str) -> None:
        self._room = room
        self._left = limit
        self._advice = advice

    def shrink(self, value: Any) -> Any:
        if self._left < 0:
            raise _TooLong
        self._left -= 1
        if isinstance(value, dict):
            return self._object(value)
        if isinstance(value, list):
            return self._list(value)
        if isinstance(value, str) and len(value) > self._room:
            value = _cut_text(value, self._room, self._advice)
        self._left -= len(value) + 2 if isinstance(value, str) else len(str(value))
        return value

    def _object(self, value: dict[str, Any]) -> dict[str, Any]:
        # A result's few fields all stay. Only an object that serves as a list loses some.
        first = {}
        for key, item in islice(value.items(), max(self._room // 20, 20)):
            self._left -= len(str(key)) + 3
            first[key] = self.shrink(item)
        left = len(value) - len(first)
        return {**first, "truncated": f"{left} more fields. {self._advice}"} if left else first

    def _list(self, value: list[Any]) -> list[Any]:
        kept: list[Any] = []
        at_start = self._left
        for item in value:
            before, cut = self._left, self.shrink(item)
            if kept and at_start - self._left > self._room:
                self._left = before
                return [*kept, f"[truncated: {len(value) - len(kept)} more items. {self._advice}]"]
            kept.append(cut)
        return kept


def _cut_text(text: str, limit: int, advice: str) -> str:
    half = max(limit - len(advice) - 60, 2) // 2
    note = f"\n[truncated: {len(text) - 2 * half} characters. {advice}]\n"
    return text[:half] + note + text[-half:]
