"""Column types that hold the same values on SQLite and PostgreSQL."""

import json
import re
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import BigInteger, Dialect, Integer, Text, TypeDecorator

# PostgreSQL refuses NUL, and both drivers refuse half a surrogate pair. U+FFFF is the escape.
_REFUSED = re.compile("[\0\ud800-\udfff\uffff]")
_ESCAPED = re.compile("\uffff([0-9a-f]{4})")
json_text = json.JSONEncoder(separators=(",", ":"), default=to_jsonable_python).encode

Instant = BigInteger
# On SQLite only INTEGER makes a key the row's own id.
Serial = BigInteger().with_variant(Integer, "sqlite")


def is_plain(text: str) -> bool:
    return text.isascii() and "\0" not in text


class AnyText(TypeDecorator[str]):
    """Text from outside, given back exactly whatever it holds."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if value is None or is_plain(value):
            return value
        return _REFUSED.sub(lambda char: f"\uffff{ord(char[0]):04x}", value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _ESCAPED.sub(lambda code: chr(int(code[1], 16)), value)


class Encoded(str):
    """What `json_text` has made already. A `Json` column takes it as it is."""


class Json(TypeDecorator[Any]):
    """JSON as ASCII text. JSONB would refuse NUL, and reorder keys."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        if value is None:
            return None
        return str(value) if isinstance(value, Encoded) else json_text(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)
