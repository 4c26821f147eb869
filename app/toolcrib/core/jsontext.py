"""JSON that every client and both databases can take."""

import json
import math
import re
from typing import Any

from pydantic_core import to_jsonable_python

MAX_DEPTH = 64

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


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
    return result if result.isascii() else _SURROGATE.sub("\ufffd", result)


def loads(text: str) -> Any:
    """As `loads_exactly`, but half a surrogate pair becomes U+FFFD."""
    value = loads_exactly(text)
    return _decode(dumps(value)) if _ESCAPED_SURROGATE.search(text) else value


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


def is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        members = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for each in members for child in each if isinstance(child, dict | list)]
    return bool(level)
