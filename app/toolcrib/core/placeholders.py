"""Placeholders such as `{user}`, which a call fills in a profile's or a mount's values.

A placeholder is a dotted name in braces, with no `$` before it. Other braces are text.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar
from urllib.parse import quote

from pydantic import AfterValidator

from toolcrib.core.errors import ToolError
from toolcrib.core.jsontext import map_strings

if TYPE_CHECKING:  # a caller has a profile, and a profile has placeholders
    from toolcrib.core.caller import Caller

T = TypeVar("T")

PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_][\w-]*(?:\.[\w-]+)*)\}")
SECRET = re.compile(r"secret\.([\w-]{1,100})", re.ASCII)
VALUES = ("user", "group", "conversation")
"""Every placeholder but the secrets. Each is the caller's attribute of that name."""
IN_MOUNT = re.compile(rf"(?<!\$)\{{({'|'.join(VALUES)}|{SECRET.pattern})\}}", re.ASCII)
"""Those that a mount fills. Any other came from a `${VAR}`, such as a password, and is text."""


def check(value: T, in_mount: bool = False) -> T:
    """Raise ValueError if a JSON value holds an unknown placeholder."""

    def known(name: str) -> str:
        if name not in VALUES and not (in_mount and SECRET.fullmatch(name)):
            choices = " or ".join(f"{{{each}}}" for each in VALUES)
            choices += " or {secret.NAME}" if in_mount else ""
            raise ValueError(f"There is no placeholder {{{name[:80]}}}. Write {choices}")
        return name

    _replace(value, known)
    return value


def refuse(value: T) -> T:
    """Raise ValueError for a placeholder in a value where none is filled."""
    if found := set(PLACEHOLDER.findall(str(value))).intersection(VALUES):
        raise ValueError(f"No placeholder is filled here. Remove {{{min(found)}}}")
    return value


Template = Annotated[str, AfterValidator(check)]
"""A text in a profile or the settings that may hold placeholders."""


def fill(value: T, caller: "Caller") -> T:
    """A checked JSON value with its placeholders filled. Raises ToolError if one has no value."""
    filled: T = _replace(value, partial(_value_of, caller))
    return filled


def fill_for_mount(
    values: dict[str, str], caller: "Caller | None", secrets: Mapping[str, str]
) -> dict[str, str]:
    """Headers or variables, with percent-encoded ids. With no caller, those that need none."""
    if caller is None:
        return {name: value for name, value in values.items() if not IN_MOUNT.search(value)}

    def text_for(found: re.Match[str]) -> str:
        return secrets[found[2]] if found[2] else quote(_value_of(caller, found[1]), safe="")

    return {name: IN_MOUNT.sub(text_for, value) for name, value in values.items()}


def require_values(texts: list[str], caller: "Caller") -> None:
    """Raise ToolError if the caller has no value for a placeholder in a mount's texts."""
    for name, secret in IN_MOUNT.findall(" ".join(texts)):
        if not secret:
            _value_of(caller, name)


def _value_of(caller: "Caller", name: str) -> str:
    text: str | None = getattr(caller, name)
    if text is None:
        message = f"This call needs a {name}. Name one in the Toolcrib-{name.title()} header."
        raise ToolError("PERMISSION_DENIED", message)
    return text


def _replace(value: Any, text_for: Callable[[str], str]) -> Any:
    """Replace in one pass, so that a user's id is never read as a placeholder itself."""
    return map_strings(value, partial(PLACEHOLDER.sub, lambda found: text_for(found[1])))
