"""Filler: what a model writes in a field that it has no use for. Repair drops only this."""

import re
from collections.abc import Callable
from typing import Any

from toolcrib.toolkit.schema import LEAVE_OUT, NULL, Schema, options_of

IsFiller = Callable[[str, Any, Schema], bool]
"""Whether a value stands for leaving out the optional field of this name and schema."""

NULL_AS_TEXT = ("null", "None", "undefined")

_WORD_FOR_NOTHING = re.compile(r"\s*(?:null|none|nil|undefined|n/a)\s*", re.IGNORECASE)
# Text that is looked for, or put in a file. Here "None" is a word like any other.
_VERBATIM = ("old_text", "new_text", "content", "pattern", "find", "query", "until", "path")


def for_json_schema(name: str, value: Any, field: Schema) -> bool:
    """A value that the tool's own schema takes is meant: null or "" may clear a field."""
    if value is None:
        return NULL not in options_of(field)
    if value in NULL_AS_TEXT:
        return NULL not in options_of(field) and not takes_text(field, value)
    return value == LEAVE_OUT or (value == "" and not takes_text(field, ""))


def for_model(name: str, value: Any, field: Schema) -> bool:
    """Among typed arguments "" is filler too, unless it is a choice or replaces a default."""
    if value == "" and not field.get("default") and "" not in field.get("enum", ()):
        return True
    return for_json_schema(name, value, field)


def for_builtin(name: str, value: Any, field: Schema) -> bool:
    """No category, tag or id of a built-in tool is a word for nothing, such as "null"."""
    words = value if isinstance(value, list) and len(value) == 1 else [value]
    if isinstance(word := words[0], str) and _WORD_FOR_NOTHING.fullmatch(word):
        return name not in _VERBATIM and word.strip().lower() not in field.get("enum", ())
    return value == "" or for_json_schema(name, value, field)


def takes_text(field: Schema, text: str) -> bool:
    return any(
        option.get("type", "string") == "string"
        and text in option.get("enum", [text])
        and len(text) >= option.get("minLength", 0)
        and not (text == "" and option.keys() & {"pattern", "format"})
        for option in options_of(field)
    )


def says_nothing(value: Any, field: Schema) -> bool:
    """Whether a value in another action's field is empty, or that field's default."""
    default = field.get("default")
    if isinstance(value, str):
        return value in ("", LEAVE_OUT, default) or bool(_WORD_FOR_NOTHING.fullmatch(value))
    return value == default or (not value and not (value is False and default))
