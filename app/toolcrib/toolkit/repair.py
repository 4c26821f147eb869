"""Repairs arguments as models send them, by the schema. No repair changes what a call means."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from toolcrib.core import jsontext
from toolcrib.core.errors import ToolError, did_you_mean
from toolcrib.core.files import decode
from toolcrib.core.jsontext import MAX_VALUES
from toolcrib.toolkit import filler
from toolcrib.toolkit.filler import IsFiller
from toolcrib.toolkit.schema import NULL, Schema, options_of, portable_names, union

MAX_REPAIRS = 20_000
MAX_SPLIT_CHARS = 40_000

_FENCE = re.compile(r"```[a-zA-Z]*+(.*)```", re.DOTALL)
# A comma inside quotes or brackets, as in "Roe, Ann" <a@example.com>, separates nothing.
_LIST_ITEM = re.compile(r'(?:"(?:\\.|[^"\\]){0,200}+"|\([^()]{0,200}+\)|[^,])++')
_LIST_OF_NAMES = re.compile(r"(?:^|[^a-z])(?:tags|labels|recipients)$|Tags$|Labels$|Recipients$")
_LIST_OF_IDS = re.compile(r"(?:^|[^a-z])(?:uu|gu)?ids$|I[dD][sS]$")
_LIST_OF_ADDRESSES = re.compile(r"(?:^|\.)(?:to|b?cc)$", re.IGNORECASE)
_THOUSANDS = re.compile(r"(?<![\w.])\d{1,3},\d{3}(?!\d)")
_DECIMAL_COMMA = re.compile(r"(?:^|\s)[-+]?\d++(?:\.\d{3})*+,\d++(?:,?\s|,?$)")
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


def repair_fields(
    given: dict[str, Any],
    schema: Schema,
    repairs: list[str],
    is_filler: IsFiller = filler.for_model,
    prefix: str = "",
) -> dict[str, Any]:
    """An object's fields, repaired and less their filler. Each change is noted in `repairs`."""
    fields = schema.get("properties", {})
    if not given.keys() <= fields.keys():
        given = with_own_names(given, fields)
    mended = {}
    for name, value in given.items():
        if name not in fields:
            if not (prefix or schema.get("additionalProperties", "properties" not in schema)):
                raise invalid(f"There is no field '{name[:80]}'.{did_you_mean(name, fields)}")
            mended[name] = value
        elif name not in schema.get("required", ()) and is_filler(name, value, fields[name]):
            _note(repairs, f"{prefix}{name}: empty, so taken as absent")
        else:
            mended[name] = repair_value(value, fields[name], prefix + name, repairs, is_filler)
    return mended


def with_own_names(given: dict[str, Any], fields: Iterable[str]) -> dict[str, Any]:
    """Undo the renaming of fields for providers that refuse a name such as `$top`."""
    own = {shown: name for name, shown in portable_names(tuple(fields)).items()}
    if twice := next((shown for shown in own if shown in given and own[shown] in given), None):
        raise invalid(f"'{twice}' and '{own[twice]}' are one field. Give it once.")
    return {own.get(name, name): value for name, value in given.items()} if own else given


def repair_value(
    value: Any,
    schema: Schema,
    path: str,
    repairs: list[str],
    is_filler: IsFiller = filler.for_model,
) -> Any:
    """The value in the declared type, if it plainly stands for one. Validation judges the rest."""
    if "anyOf" in schema:
        if _spells_null(value, schema):
            _note(repairs, f"{path}: read as null")
            return None
        schema = _meant(value, schema["anyOf"])
    kind = schema.get("type")
    if not isinstance(kind, str) or kind not in _TYPES:
        return value
    if type(value) not in _TYPES[kind]:
        converted = _convert(value, kind)
        if type(converted) not in _TYPES[kind]:
            return value
        if converted == [value] and isinstance(value, str):
            converted = _split(value, path, schema.get("items", {}))
        _note(repairs, f"{path}: read as {kind}")
        value = converted
    if kind == "array":
        return _repair_items(value, schema, path, repairs, is_filler)
    if kind == "object":
        return repair_fields(value, schema, repairs, is_filler, f"{path}.")
    if kind == "string" and value not in schema.get("enum", [value]):
        word = value.strip().lower()
        if len(alike := [each for each in schema["enum"] if str(each).lower() == word]) == 1:
            _note(repairs, f"{path}: read as '{alike[0]}'")
            return alike[0]
    return value


def _repair_items(
    value: list[Any], schema: Schema, path: str, repairs: list[str], is_filler: IsFiller
) -> list[Any]:
    if len(value) > schema.get("maxItems", len(value)):
        raise invalid(f"{path[:80]}: List should have at most {schema['maxItems']} items.")
    items = schema.get("items", {})
    is_plain = items.get("type") not in (None, "array", "object") and "enum" not in items
    if not items or (is_plain and set(map(type, value)) <= set(_TYPES[items["type"]])):
        return value
    return [repair_value(v, items, f"{path}.{n}", repairs, is_filler) for n, v in enumerate(value)]


def _note(repairs: list[str], repair: str) -> None:
    if len(repairs) >= MAX_REPAIRS:
        raise invalid(f"Over {MAX_REPAIRS} values are empty or of the wrong type. Send fewer.")
    repairs.append(repair)


def _spells_null(value: Any, schema: Schema) -> bool:
    is_word = value in filler.NULL_AS_TEXT
    return is_word and NULL in options_of(schema) and not filler.takes_text(schema, value)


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
    if not isinstance(value, str):
        return [value]
    if value.lstrip().startswith(("[", "{")):
        return value  # broken JSON, not a list of names
    return [value]


def _split(text: str, path: str, items: Schema) -> list[str]:
    """One text as a list: split at commas only where they can do nothing but separate."""
    kind, is_ids = items.get("type"), _LIST_OF_IDS.search(path)
    if kind in ("integer", "number") and not is_ids:
        if _THOUSANDS.search(text) or (kind == "number" and _DECIMAL_COMMA.search(text)):
            raise invalid(f"{path[:80]}: a comma may be part of a number. Send a JSON array.")
        separated = True
    elif "enum" in items:
        separated = not _takes(items, text.strip())
    elif _LIST_OF_ADDRESSES.search(path):
        separated = "@" in text
    else:
        separated = bool(is_ids or (_LIST_OF_NAMES.search(path) and not _THOUSANDS.search(text)))
    if not separated:
        return [text]
    if len(text) > MAX_SPLIT_CHARS:
        raise invalid(f"{path[:80]}: this is too long to read as a list. Send a JSON array.")
    return [part.strip() for part in _LIST_ITEM.findall(text) if part.strip()]
