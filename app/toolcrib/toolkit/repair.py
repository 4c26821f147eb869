"""Repairs arguments as models send them, by the schema. No repair changes what a call means."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from toolcrib.core import jsontext
from toolcrib.core.errors import ToolError, did_you_mean
from toolcrib.core.files import decode
from toolcrib.core.jsontext import MAX_VALUES
from toolcrib.toolkit.schema import LEAVE_OUT, NULL, Schema, options_of, portable_names, union

MAX_REPAIRS = 20_000
MAX_SPLIT_CHARS = 40_000

_FENCE = re.compile(r"```[a-zA-Z]*+(.*)```", re.DOTALL)
# A comma inside quotes or brackets, as in "Roe, Ann" <a@example.com>, separates nothing.
_LIST_ITEM = re.compile(r'(?:"(?:\\.|[^"\\]){0,200}+"|\([^()]{0,200}+\)|[^,])++')
_NULL_AS_TEXT = ("null", "None", "undefined")
_WORD_FOR_NOTHING = re.compile(r"\s*(?:null|none|nil|undefined|n/a)\s*", re.IGNORECASE)
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


class CutOff(str):
    """The arguments of a call that the model did not finish, however whole they look."""


def invalid(message: str) -> ToolError:
    return ToolError("INVALID_ARGUMENTS", message)


def repair_name(name: str, repairs: list[str]) -> str:
    """A tool's name, less what a model's chat template leaves around it."""
    mended = name.partition("<|")[0].strip().removeprefix("functions.").removesuffix("()")
    if mended and mended != name:
        repairs.append(f"name: read as '{mended[:200]}'")
    return mended or name


def as_object(raw: Any, repairs: list[str], max_values: int | None = MAX_VALUES) -> dict[str, Any]:
    """The arguments object, from a request's body or from whatever a model put in its place."""
    if isinstance(raw, CutOff):
        raise invalid(
            "This call was cut off, so it did not run. Send it again, shorter if need be."
        )
    if isinstance(raw, str | bytes):
        raw = _parse(raw, repairs, max_values)
    if isinstance(raw, str):
        repairs.append("arguments: read from a string")
        raw = _parse(raw, repairs, max_values)
    if raw is not None and not isinstance(raw, dict):
        raise invalid('The arguments must be one JSON object, such as {"name": "value"}.')
    return raw or {}


def _parse(raw: str | bytes, repairs: list[str], max_values: int | None) -> Any:
    try:
        text = (raw if isinstance(raw, str) else decode(raw)).strip()
        if fenced := _FENCE.fullmatch(text):
            repairs.append("arguments: taken out of a code fence")
            text = fenced[1].strip()
        return jsontext.loads(text, max_values) if text else None
    except jsontext.TooManyValues as error:
        raise invalid(f"The call is too large: {error}. Send it in parts.") from None
    except ValueError as error:
        message = f"The arguments are not one whole JSON object: {error}. Send all of it again."
        raise invalid(message) from None


@dataclass
class Repairer:
    """Repairs by a tool's JSON Schema, and notes each change in `repairs`.

    Filler is what a model writes in an optional field that it has no use for.
    """

    repairs: list[str]

    def fields(self, given: dict[str, Any], schema: Schema, prefix: str = "") -> dict[str, Any]:
        """An object's fields, repaired and less their filler."""
        fields = schema.get("properties", {})
        if not given.keys() <= fields.keys():
            given = with_own_names(given, fields)
        mended = {}
        for name, value in given.items():
            if name not in fields:
                if not (prefix or schema.get("additionalProperties", "properties" not in schema)):
                    raise invalid(f"There is no field '{name[:80]}'.{did_you_mean(name, fields)}")
                mended[name] = value
            elif name not in schema.get("required", ()) and self.is_filler(
                name, value, fields[name]
            ):
                self._note(f"{prefix}{name}: empty, so taken as absent")
            else:
                mended[name] = self.value(value, fields[name], prefix + name)
        return mended

    def value(self, value: Any, schema: Schema, path: str) -> Any:
        """The value in the declared type, if it plainly stands for one."""
        if "anyOf" in schema:
            if _spells_null(value, schema) and NULL in options_of(schema):
                self._note(f"{path}: read as null")
                return None
            schema = _meant(value, schema["anyOf"])
        kind = schema.get("type")
        if not isinstance(kind, str) or kind not in _TYPES:
            return value
        if type(value) not in _TYPES[kind]:
            converted = _convert(value, kind)
            if type(converted) not in _TYPES[kind]:
                return value
            if converted == [value] and isinstance(value, str) and "," in value:
                converted = self.split(value, schema.get("items", {}), path)
            self._note(f"{path}: read as {kind}")
            value = converted
        if kind == "array":
            return self._items(value, schema, path)
        if kind == "object":
            return self.fields(value, schema, f"{path}.")
        if kind == "string" and value not in schema.get("enum", [value]):
            word = value.strip().lower()
            if len(alike := [each for each in schema["enum"] if str(each).lower() == word]) == 1:
                self._note(f"{path}: read as '{alike[0]}'")
                return alike[0]
        return value

    def is_filler(self, name: str, value: Any, field: Schema) -> bool:
        """A value that the tool's own schema takes is meant: null or "" may clear a field."""
        if value is None or _spells_null(value, field):
            return NULL not in options_of(field)
        return value == LEAVE_OUT or (value == "" and not _takes_text(field, ""))

    def split(self, text: str, items: Schema, path: str) -> list[str]:
        """A text with commas as a list. Only an enum shows whether they separate its items."""
        if "enum" not in items:
            raise invalid(f"{path[:80]}: this could be one item or several. Send a JSON array.")
        return [text] if _takes(items, text.strip()) else _split(text, path)

    def _items(self, value: list[Any], schema: Schema, path: str) -> list[Any]:
        if len(value) > schema.get("maxItems", len(value)):
            raise invalid(f"{path[:80]}: List should have at most {schema['maxItems']} items.")
        items = schema.get("items", {})
        is_plain = items.get("type") not in (None, "array", "object") and "enum" not in items
        if not items or (is_plain and set(map(type, value)) <= set(_TYPES[items["type"]])):
            return value
        return [self.value(item, items, f"{path}.{at}") for at, item in enumerate(value)]

    def _note(self, repair: str) -> None:
        if len(self.repairs) >= MAX_REPAIRS:
            raise invalid(f"Over {MAX_REPAIRS} values are empty or of the wrong type. Send fewer.")
        self.repairs.append(repair)


class ArgsRepairer(Repairer):
    """For typed arguments, where "" is filler too, unless it is a choice or replaces a default."""

    def is_filler(self, name: str, value: Any, field: Schema) -> bool:
        is_empty = value == "" and not field.get("default") and "" not in field.get("enum", ())
        return is_empty or super().is_filler(name, value, field)


class BuiltinRepairer(Repairer):
    """For the built-in tools, whose tags, ids and addresses are never "null", and hold no comma."""

    # Text that is looked for, or put in a file. Here "None" is a word like any other.
    VERBATIM = ("old_text", "new_text", "content", "pattern", "find", "query", "until", "path")

    def is_filler(self, name: str, value: Any, field: Schema) -> bool:
        words = value if isinstance(value, list) and len(value) == 1 else [value]
        if isinstance(word := words[0], str) and _WORD_FOR_NOTHING.fullmatch(word):
            return name not in self.VERBATIM and word.strip().lower() not in field.get("enum", ())
        return value == "" or super().is_filler(name, value, field)

    def split(self, text: str, items: Schema, path: str) -> list[str]:
        return _split(text, path)


def says_nothing(value: Any, field: Schema) -> bool:
    """Whether a value in another action's field is empty, or that field's default."""
    default = field.get("default")
    if isinstance(value, str):
        return value in ("", LEAVE_OUT, default) or bool(_WORD_FOR_NOTHING.fullmatch(value))
    return value == default or (not value and not (value is False and default))


def with_own_names(given: dict[str, Any], fields: Iterable[str]) -> dict[str, Any]:
    """Undo the renaming of fields for providers that refuse a name such as `$top`."""
    own = {shown: name for name, shown in portable_names(tuple(fields)).items()}
    if twice := next((shown for shown in own if shown in given and own[shown] in given), None):
        raise invalid(f"'{twice}' and '{own[twice]}' are one field. Give it once.")
    return {own.get(name, name): value for name, value in given.items()} if own else given


def _spells_null(value: Any, field: Schema) -> bool:
    return value in _NULL_AS_TEXT and not _takes_text(field, value)


def _takes_text(field: Schema, text: str) -> bool:
    return any(
        option.get("type", "string") == "string"
        and text in option.get("enum", [text])
        and len(text) >= option.get("minLength", 0)
        and not (text == "" and option.keys() & {"pattern", "format"})
        for option in options_of(field)
    )


def _meant(value: Any, options: list[Schema]) -> Schema:
    """The one option of a union that the value has the type of, or else can be read as."""
    typed = [(option, _TYPES[option["type"]]) for option in options]
    fitting = [option for option, types in typed if type(value) in types]
    if isinstance(value, str):
        # Text that is none of an enum's words may still stand for another option.
        fitting = [option for option in fitting if _takes(option, value.strip())]
    if not fitting:
        others = [(option, types) for option, types in typed if type(value) not in types]
        readable = (o for o, types in others if type(_convert(value, o["type"])) in types)
        return min(readable, key=lambda option: option["type"] == "array", default={})
    if isinstance(value, dict):
        fitting = [option for option in fitting if _has_shape(value, option)]
    elif isinstance(value, list) and len(fitting) > 1:
        return {"type": "array", "items": union([option["items"] for option in fitting], {})}
    return fitting[0] if len(fitting) == 1 else {}


def _has_shape(value: dict[str, Any], option: Schema) -> bool:
    fields = option.get("properties", {})
    tags = ((fields.get(name, {}), item) for name, item in value.items() if item is not None)
    return (
        set(option.get("required", ())) <= value.keys()
        and (value.keys() <= fields.keys() or option.get("additionalProperties", not fields))
        and all(_takes(field, item) for field, item in tags)
    )


def _takes(schema: Schema, value: Any) -> bool:
    return str(value).lower() in (str(word).lower() for word in schema.get("enum", [value]))


def _convert(value: Any, kind: str) -> Any:
    if kind == "string":
        return jsontext.dumps(value) if isinstance(value, int | float) else value
    if isinstance(value, str):
        with suppress(ValueError):
            parsed = jsontext.loads(value.lower() if kind == "boolean" else value)
            if kind != "array" or isinstance(parsed, list | dict):
                value = parsed
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        return int(value) if abs(value) < 2**53 else value  # past that, digits were lost
    if kind != "array" or value is None or isinstance(value, list):
        return value
    is_broken_json = isinstance(value, str) and value.lstrip().startswith(("[", "{"))
    return value if is_broken_json else [value]


def _split(text: str, path: str) -> list[str]:
    if len(text) > MAX_SPLIT_CHARS:
        raise invalid(f"{path[:80]}: this is too long to read as a list. Send a JSON array.")
    return [part.strip() for part in _LIST_ITEM.findall(text) if part.strip()]
