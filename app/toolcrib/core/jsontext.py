"""JSON that every client and both databases can take."""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import to_jsonable_python

MAX_DEPTH = 64
MAX_VALUES = 200_000
"""The parser holds the GIL from start to end, and its time and memory go by this count."""

_PIECE_CHARS = 65_536
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# Controls, marks that reorder text, and zero-width characters, but not the CR of a CRLF.
# One character class scans several times faster than an alternation.
INVISIBLE = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    "\U000e0000-\U000e007f](?<!\r(?=\n))"
)


class TooManyValues(ValueError):
    pass


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=to_jsonable_python
).encode
# Not strict: models put real line breaks inside strings, and they mean nothing else.
_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False).decode


def dumps(value: Any) -> str:
    """Compact JSON. Half a surrogate pair, which UTF-8 cannot hold, becomes U+FFFD."""
    return as_text(_encode(value))


def as_text(result: Any) -> str:
    """A result as the model reads it: itself if it is a string, else compact JSON."""
    if not isinstance(result, str):
        return dumps(result)
    if result.isascii():
        return result
    return result.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def loads(text: str, max_values: int | None = MAX_VALUES) -> Any:
    """As `loads_exactly`, with a limit on values, and half a surrogate pair becomes U+FFFD."""
    check_values(text, max_values)
    value = loads_exactly(text)
    return map_strings(value, as_text) if _ESCAPED_SURROGATE.search(text) else value


def map_strings(value: Any, change: Callable[[str], str], *, keys: bool = True) -> Any:
    """A JSON value with each of its strings changed."""
    if isinstance(value, dict):
        return {
            map_strings(key, change) if keys else key: map_strings(item, change, keys=keys)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [map_strings(item, change, keys=keys) for item in value]
    return change(value) if isinstance(value, str) else value


def loads_exactly(text: str) -> Any:
    """Raises ValueError if the JSON is broken or nested too deep."""
    try:
        value = _decode(text)
        too_deep = text.count("{") + text.count("[") > MAX_DEPTH and is_too_deep(value)
    except RecursionError:
        too_deep = True
    if too_deep:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    return value


def check_values(text: str, limit: int | None) -> None:
    """Raises TooManyValues if this JSON has more items and fields in all, without parsing it."""
    if limit is None or len(text) <= limit:
        return
    count = 0
    for piece in _outside_strings(text):
        count += sum(map(piece.count, ",[{"))
        if count > limit:
            raise TooManyValues(f"it has more than {limit:,} JSON values")


def _outside_strings(text: str) -> Iterator[str]:
    """In pieces, so that other threads run in between."""
    in_string, escape = 0, ""
    for start in range(0, len(text), _PIECE_CHARS):
        piece = (escape + text[start : start + _PIECE_CHARS]).replace("\\\\", "")
        escape = "\\" if piece.endswith("\\") else ""
        parts = piece.replace('\\"', "").split('"')
        yield "".join(parts[in_string::2])
        in_string = (in_string + len(parts) - 1) % 2


def is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        members = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for each in members for child in each if isinstance(child, dict | list)]
    return bool(level)


def readable(value: Any) -> str:
    """JSON for a person to check or edit. Invisible characters are escapes, so that they show."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return INVISIBLE.sub(lambda char: json.dumps(char[0])[1:-1], text)
