"""`{user}` and `{conversation}`, in a profile's fixed arguments and in a mount's headers."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import PLACEHOLDER


def fill(value: Any, caller: Caller, encode: Callable[[str], str] = str) -> Any:
    """A JSON value with its placeholders filled, once. Raises ToolError if one has no value."""

    def named(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if (text := getattr(caller, name)) is None:
            message = f"This call needs a {name}. Name one in the Toolcrib-{name.title()} header."
            raise ToolError("PERMISSION_DENIED", message)
        return encode(text)

    if isinstance(value, dict):
        return {key: fill(item, caller, encode) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, caller, encode) for item in value]
    return PLACEHOLDER.sub(named, value) if isinstance(value, str) else value


def fill_headers(headers: Mapping[str, str], caller: Caller | None) -> dict[str, str]:
    """The headers for a call, with percent-encoded ids. With no caller, those that need none."""
    if caller is None:
        return {name: value for name, value in headers.items() if not PLACEHOLDER.search(value)}
    filled: dict[str, str] = fill(dict(headers), caller, partial(quote, safe=""))
    return filled
