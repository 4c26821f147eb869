"""Arguments as models send them, mended by the schema. Nothing is completed or guessed."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from toolcrib.core import jsontext
from toolcrib.core.errors import ToolError, did_you_mean
from toolcrib.core.text import decode
from toolcrib.toolkit.schema import Schema, union

_FENCE = re.compile(r"```[a-zA-Z]*+(.*)```", re.DOTALL)
# A comma inside quotes or brackets, as in "Roe, Ann" <a@example.com>, separates nothing.
_LIST_ITEM = re.compile(r'(?:"(?:\\.|[^"\\]){0,200}+"|\([^()]{0,200}+\)|[^,])++')
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


def invalid(message: str) -> ToolError:
    return ToolError("INVALID_ARGUMENTS", message)


def repair_name(name: str, repairs: list[str]) -> str:
    """A tool's name, less what a model's chat template leaves around it."""
    mended = name.partition("<|")[0].strip().removeprefix("functions.").removesuffix("()")
    if mended and mended != name:
        repairs.append(f"name: read as '{mended[:200]}'")
    return mended or name


def as_object(raw: Any, repairs: list[str]) -> dict[str, Any]:
    """The arguments object, from a request's body or from whatever a model put in its place."""
    if isinstance(raw, str | bytes):
        raw = _parse(raw, repairs)
    if isinstance(raw, str):
        repairs.append("arguments: read from a string")
        raw = _parse(raw, repairs)
    if raw is not None and not isinstance(raw, dict):
        raise invalid('The arguments must be one JSON object, such as {"name": "value"}.')
    return raw or {}


def _parse(raw: str | bytes, repairs: list[str]) -> Any:
    text = (raw if isinstance(raw, str) else decode(raw)).strip()
    if fenced := _FENCE.fullmatch(text):
        repairs.append("arguments: taken out of a code fence")
        text = fenced[1].strip()
    try:
        return jsontext.loads(text) if text else None
    except ValueError as error:
        message = f"The arguments are not one whole JSON object: {error}. Send all of it again."
        raise invalid(message) from None


def repair_fields(
    given: dict[str, Any],
    schema: Schema,
    repairs: list[str],
    others: Collection[str] = (),
    prefix: str = "",
) -> dict[str, Any]:
    """`others` holds the fields of the tool's other actions, which a flat schema invites."""
    fields = schema.get("properties", {})
    mended = {}
    for name, value in given.items():
        if name in fields:
            if value in (None, "") and name not in schema.get("required", ()):
                repairs.append(f"{prefix}{name}: empty, so taken as absent")
            else:
                mended[name] = repair_value(value, fields[name], prefix + name, repairs)
        elif name in others:
            repairs.append(f"{name}: ignored, as this action does not take it")
        elif prefix or schema.get("additionalProperties", "properties" not in schema):
            mended[name] = value
        else:
            raise invalid(f"There is no field '{name[:80]}'.{did_you_mean(name, fields)}")
    return mended


def repair_value(value: Any, schema: Schema, path: str, repairs: list[str]) -> Any:
    """The value in the declared type, if it plainly stands for one. Validation judges the rest."""
    if "anyOf" in schema:
        schema = _meant(value, schema["anyOf"])
    kind = schema.get("type")
    if not isinstance(kind, str) or kind not in _TYPES:
        return value
    if type(value) not in _TYPES[kind]:
        converted = _convert(value, kind)
        if type(converted) not in _TYPES[kind]:
            return value
        if converted == [value] and isinstance(value, str) and _lists_names(path, schema):
            converted = [part.strip() for part in _LIST_ITEM.findall(value) if part.strip()]
        repairs.append(f"{path}: read as {kind}")
        value = converted
    if kind == "array" and (items := schema.get("items")):
        return [repair_value(item, items, f"{path}.{n}", repairs) for n, item in enumerate(value)]
    if kind == "object":
        return repair_fields(value, schema, repairs, prefix=f"{path}.")
    if kind == "string" and value not in schema.get("enum", [value]):
        for option in schema["enum"]:
            if str(option).lower() == value.strip().lower():
                repairs.append(f"{path}: read as '{option}'")
                return option
    return value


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
        return int(value)
    if kind != "array" or value is None or isinstance(value, list):
        return value
    if not isinstance(value, str):
        return [value]
    if value.lstrip().startswith(("[", "{")):
        return value  # broken JSON, not a list of names
    return [value]


def _lists_names(path: str, schema: Schema) -> bool:
    """Whether commas separate the items. In a sentence or a path, a comma is part of it."""
    items = schema.get("items", {})
    is_free = items.get("type") not in ("integer", "number") and "enum" not in items
    return not is_free or bool(re.search(r"(?i)(tags|labels|ids|recipients|\b(to|b?cc))$", path))
