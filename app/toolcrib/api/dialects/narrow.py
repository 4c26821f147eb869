"""A schema in the smaller languages of OpenAI's strict mode and of Gemini.

Neither has a free-form object, so one is asked for as JSON text, which repair reads back. A
keyword that they refuse moves into the description, where the model still sees it.
"""

from toolcrib.core.jsontext import dumps
from toolcrib.toolkit.schema import NULL, Schema, options_of, union

STRICT_DEPTH = 10

_KEPT = ("minimum", "maximum", "minItems", "maxItems")
_UNSAID = ("type", "description", "properties", "required", "items", "additionalProperties")
_SCALARS = [{"type": kind} for kind in ("string", "number", "boolean")]
# Text is never parsed where text is allowed, so a field of any type cannot be given an object.
_ANYTHING: list[Schema] = [*_SCALARS, {"type": "array", "items": {"anyOf": _SCALARS}}]


def is_free_form(parameters: Schema) -> bool:
    """Whether a tool names no field and takes any, which neither language can say."""
    return bool(parameters.get("additionalProperties")) and not parameters.get("properties")


def strict(schema: Schema, depth: int = 1, optional: bool = False) -> Schema:
    """Every field is required, and null stands for one that is left out."""
    options = []
    for option in _options(schema, depth, STRICT_DEPTH):
        node = _keywords(option, (*_KEPT, "enum"))
        if node["type"] == "object":
            fields, required = option.get("properties", {}), option.get("required", ())
            properties = {k: strict(v, depth + 1, k not in required) for k, v in fields.items()}
            node |= {"properties": properties, "required": [*fields], "additionalProperties": False}
        elif node["type"] == "array":
            node["items"] = strict(option["items"], depth + 1)
        options.append(node)
    nullable = optional or NULL in options_of(schema)
    if not nullable or len(options) > 1:
        return union([*options, NULL] if nullable else options, {})
    node = options[0] | {"type": [options[0]["type"], "null"]}
    return node | {"enum": [*node["enum"], None]} if "enum" in node else node


def gemini(schema: Schema, depth: int = 1) -> Schema:
    """The part of OpenAPI 3.0 that both the Gemini API and Vertex AI take."""
    options = []
    for option in _options(schema, depth, 32):
        node = _keywords(option, (*_KEPT, "enum") if option["type"] == "string" else _KEPT)
        if node["type"] == "object":
            fields = option.get("properties", {})
            node["properties"] = {name: gemini(field, depth + 1) for name, field in fields.items()}
            if required := [name for name in fields if name in option.get("required", ())]:
                node["required"] = required
        elif node["type"] == "array":
            node["items"] = gemini(option["items"], depth + 1)
        options.append(node | {"nullable": True} if NULL in options_of(schema) else node)
    return union(options, {})


def _options(schema: Schema, depth: int, deepest: int) -> list[Schema]:
    """What the value may be, null apart. Each option has a type that can be spelt out."""
    given = [option for option in options_of(schema) if option.get("type") != "null"]
    given = given if given and "type" in given[0] else _ANYTHING
    options = [option for option in given if depth == 1 or _can_spell(option, deepest - depth)]
    if not any(option["type"] == "string" and "enum" not in option for option in options):
        options += [_as_text(option) for option in given if option not in options]
    if "type" not in schema:
        # Vertex AI allows nothing beside `anyOf`, so the first option speaks for all.
        beside = {key: value for key, value in schema.items() if key != "anyOf"}
        said = _sentences(beside.get("description"), options[0].get("description"))
        options[0] = {**beside, **options[0], "description": said}
    return options


def _can_spell(option: Schema, room: int) -> bool:
    if option["type"] == "object":
        return (
            room > 0 and bool(option.get("properties")) and not option.get("additionalProperties")
        )
    if option["type"] == "array":
        return room > 0 and bool({"type", "anyOf"} & option["items"].keys())
    return True


def _as_text(option: Schema) -> Schema:
    shape = {key: value for key, value in option.items() if key not in _UNSAID[:2] and value}
    shape = {} if shape == {"additionalProperties": True} else shape
    how = f"A JSON {option['type']}, written as a string{f': {dumps(shape)}' if shape else '.'}"
    return {"type": "string", "description": _sentences(option.get("description"), how)}


def _keywords(option: Schema, kept: tuple[str, ...]) -> Schema:
    moved = [f"{k}: {dumps(v)}" for k, v in option.items() if k not in (*kept, *_UNSAID)]
    said = _sentences(option.get("description"), moved and f"({', '.join(moved)})")
    node = {"type": option["type"], **{key: option[key] for key in kept if key in option}}
    return node | {"description": said} if said else node


def _sentences(*parts: object) -> str:
    return " ".join(str(part) for part in parts if part)
