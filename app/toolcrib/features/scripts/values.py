"""From the interpreter's values to JSON, within the limits of a request."""

from typing import Any

from pydantic_core import to_jsonable_python
from pydantic_monty import MontyClassProxy

from toolcrib.calls.sizes import off_loop
from toolcrib.core.jsontext import MAX_DEPTH, TooManyValues
from toolcrib.core.limits import REQUEST_BYTES

FEW_VALUES = 1000
"""These take less time than a thread would."""


async def as_json(value: Any, max_values: int) -> Any:
    """What JSON lacks, such as a date or a set, becomes text or a list. Raises ValueError."""
    try:
        return _as_json(value, FEW_VALUES)
    except TooManyValues:
        return await off_loop(lambda: _as_json(value, max_values))


def _as_json(value: Any, max_values: int) -> Any:
    # Counted on the way: `[[row] * 1000] * 1000` is small in the interpreter, and huge as JSON.
    values = chars = 0

    def plain(item: Any, depth: int) -> Any:
        nonlocal values, chars
        values += 1
        if values > max_values:
            raise TooManyValues(f"it has more than {max_values:,} values")
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
        match item:
            case MontyClassProxy():
                return plain(item.attributes, depth)
            case dict():
                return {name(key, depth): plain(each, depth + 1) for key, each in item.items()}
            case list() | tuple() | set() | frozenset():
                return [plain(each, depth + 1) for each in item]
        chars += len(item if isinstance(item, str | bytes) else str(item))
        if chars > REQUEST_BYTES:
            raise ValueError(f"it has more than {REQUEST_BYTES >> 20} MB")
        return item

    def name(key: Any, depth: int) -> Any:
        """The key as it is, once it has been counted."""
        nonlocal values
        plain(key, depth + 1)
        values -= 1  # a field and its name are one value
        return key

    return to_jsonable_python(
        plain(value, 0), fallback=repr, inf_nan_mode="null", bytes_mode="base64"
    )
