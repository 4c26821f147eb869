"""Tools' definitions, as each provider wants them in `tools=`, and as OpenAPI operations.

OpenAI's strict mode and Gemini take only part of JSON Schema. Neither has a free-form object, so
one is asked for as JSON text, which repair reads back. A keyword that they refuse moves into the
description, where the model still sees it.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal

from toolcrib.calls.registry import Listed
from toolcrib.core.jsontext import dumps
from toolcrib.core.profile import Profile
from toolcrib.toolkit.schema import (
    LEAVE_OUT,
    NULL,
    Schema,
    map_inner,
    options_of,
    portable_names,
    union,
)
from toolcrib.toolkit.tool import Tool

Format = Literal[
    "openai", "openai-strict", "responses", "anthropic", "gemini", "gemini-interactions"
]
Definition = dict[str, Any]

# Azure OpenAI refuses more.
CHAT_DESCRIPTION_CHARS = 1024
_ANTHROPIC_FIELD = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
STRICT_DEPTH = 10
STRICT_ENUM_VALUES = 1000
STRICT_PROPERTIES = 5000
STRICT_CHARS = 120_000

# The limits of ChatGPT Actions.
OPERATION_CHARS = 300
PARAMETER_CHARS = 700

_BLANKS = {"string": "example", "boolean": False, "array": [], "null": None}
_KEPT = ("minimum", "maximum", "minItems", "maxItems")
_STRUCTURAL = ("type", "description", "properties", "required", "items", "additionalProperties")
_SCALARS = [{"type": kind} for kind in ("string", "number", "boolean")]
# Text is never parsed where text is allowed, so a field of any type cannot be given an object.
_ANYTHING: list[Schema] = [*_SCALARS, {"type": "array", "items": {"anyOf": _SCALARS}}]
_LEFT_OUT = {
    "type": "string",
    "enum": [LEAVE_OUT],
    "description": "Send this if you have no value: here null is a value, and may clear the field.",
}


def translate(definition: Definition, format: Format) -> Definition:
    head = {"name": definition["name"], "description": definition["description"]}
    parameters = definition["parameters"]
    match format:
        case "openai":
            return _chat(head, parameters)
        case "openai-strict":
            strict = _strict(parameters)
            if _is_free_form(parameters) or not _fits_strict_mode(strict):
                return _chat(head, parameters, strict=False)
            return _chat(head, strict, strict=True)
        case "responses":
            # Unless told, the Responses API makes a tool strict, and so every field required.
            return {"type": "function", **head, "parameters": parameters, "strict": False}
        case "anthropic":
            return {**head, "input_schema": _renamed(parameters, _ANTHROPIC_FIELD)}
        case "gemini":
            return {**head, **_gemini(parameters, "parametersJsonSchema")}
        case "gemini-interactions":
            return {"type": "function", **head, **_gemini(parameters, "parameters")}


def _gemini(parameters: Definition, free_form_key: str) -> Definition:
    if _is_free_form(parameters):
        return {free_form_key: parameters}
    if not parameters["properties"]:
        return {}  # Gemini refuses an object with no properties
    return {"parameters": _gemini_schema(_renamed(parameters))}


def _chat(head: Definition, parameters: Definition, **mode: bool) -> Definition:
    description, rest = _split(head["description"], CHAT_DESCRIPTION_CHARS)
    function = {**head, "description": description, "parameters": _described(parameters, rest)}
    return {"type": "function", "function": function | mode}


def _split(text: str, limit: int) -> tuple[str, str]:
    """What fits in `limit` characters, up to the end of a line, sentence or word, and the rest."""
    if len(text) <= limit:
        return text, ""
    ends = (text.rfind(mark, limit // 8, limit) + 1 for mark in ("\n", ". ", " "))
    end = next(filter(None, ends), limit)
    return text[:end].rstrip(), text[end:].lstrip()


def _described(schema: Definition, text: str) -> Definition:
    return {**schema, "description": text} if text else schema


def _renamed(schema: Schema, allowed: re.Pattern[str] | None = None) -> Schema:
    """With portable names for the fields whose own are not `allowed`. Repair maps them back."""
    copy = map_inner(schema, lambda inner: _renamed(inner, allowed))
    portable = portable_names(tuple(copy.get("properties", ()))).items()
    if names := {old: new for old, new in portable if not (allowed and allowed.fullmatch(old))}:
        copy["properties"] = {names.get(k, k): field for k, field in copy["properties"].items()}
        if "required" in copy:
            copy["required"] = [names.get(name, name) for name in copy["required"]]
    return copy


def _is_free_form(parameters: Schema) -> bool:
    """Whether a tool names no field and takes any, which neither language can say."""
    return bool(parameters.get("additionalProperties")) and not parameters.get("properties")


def _strict(schema: Schema, depth: int = 1, optional: bool = False) -> Schema:
    """Every field is required, and null stands for one that is left out, unless it takes null."""
    options = []
    for option in _options(schema, depth, STRICT_DEPTH):
        node = _keywords(option, (*_KEPT, "enum"))
        if node["type"] == "object":
            fields, required = option.get("properties", {}), option.get("required", ())
            properties = {k: _strict(v, depth + 1, k not in required) for k, v in fields.items()}
            node |= {"properties": properties, "required": [*fields], "additionalProperties": False}
        elif node["type"] == "array":
            node["items"] = _strict(option["items"], depth + 1)
        options.append(node)
    if optional and NULL in options_of(schema):
        options.append(_LEFT_OUT)
    nullable = optional or NULL in options_of(schema)
    if not nullable or len(options) > 1:
        return union([*options, NULL] if nullable else options, {})
    node = options[0] | {"type": [options[0]["type"], "null"]}
    return node | {"enum": [*node["enum"], None]} if "enum" in node else node


def _fits_strict_mode(schema: Schema) -> bool:
    """Whether a strict schema is within OpenAI's limits on size."""
    nodes = list(_nodes(schema))
    names = [name for node in nodes for name in node.get("properties", ())]
    enums = [[str(value) for value in node["enum"]] for node in nodes if "enum" in node]
    return (
        len(names) <= STRICT_PROPERTIES
        and sum(map(len, enums)) <= STRICT_ENUM_VALUES
        and sum(len("".join(words)) for words in [names, *enums]) <= STRICT_CHARS
    )


def _nodes(schema: Schema) -> Iterator[Schema]:
    yield schema
    items = [schema["items"]] if "items" in schema else []
    for inner in (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items):
        yield from _nodes(inner)


def _gemini_schema(schema: Schema, depth: int = 1) -> Schema:
    """The part of OpenAPI 3.0 that both the Gemini API and Vertex AI take."""
    options = []
    for option in _options(schema, depth, 32):
        node = _keywords(option, (*_KEPT, "enum") if option["type"] == "string" else _KEPT)
        if words := [word for word in node.pop("enum", ()) if word]:
            node["enum"] = words  # Gemini refuses an empty one
        if node["type"] == "object":
            fields = option.get("properties", {})
            node["properties"] = {
                name: _gemini_schema(field, depth + 1) for name, field in fields.items()
            }
            if required := [name for name in fields if name in option.get("required", ())]:
                node["required"] = required
        elif node["type"] == "array":
            node["items"] = _gemini_schema(option["items"], depth + 1)
        options.append(node | {"nullable": True} if NULL in options_of(schema) else node)
    return union(options, {})


def _options(schema: Schema, depth: int, deepest: int) -> list[Schema]:
    """The value's options but null. Each option has a type that the format can express."""
    given = [option for option in options_of(schema) if option.get("type") != "null"]
    given = given if given and "type" in given[0] else _ANYTHING
    options = [option for option in given if depth == 1 or _can_express(option, deepest - depth)]
    if not any(option["type"] == "string" and "enum" not in option for option in options):
        options += [_as_text(option) for option in given if option not in options]
    if "type" not in schema:
        # Vertex AI allows nothing beside `anyOf`, so the first option speaks for all.
        beside = {key: value for key, value in schema.items() if key != "anyOf"}
        said = _sentences(beside.get("description"), options[0].get("description"))
        options[0] = {**beside, **options[0], "description": said}
    return options


def _can_express(option: Schema, room: int) -> bool:
    if option["type"] == "object":
        return (
            room > 0 and bool(option.get("properties")) and not option.get("additionalProperties")
        )
    if option["type"] == "array":
        return room > 0 and bool({"type", "anyOf"} & option["items"].keys())
    return True


def _as_text(option: Schema) -> Schema:
    shape = {key: value for key, value in option.items() if key not in _STRUCTURAL[:2] and value}
    shape = {} if shape == {"additionalProperties": True} else shape
    how = f"A JSON {option['type']}, written as a string{f': {dumps(shape)}' if shape else '.'}"
    return {"type": "string", "description": _sentences(option.get("description"), how)}


def _keywords(option: Schema, kept: tuple[str, ...]) -> Schema:
    moved = [f"{k}: {dumps(v)}" for k, v in option.items() if k not in (*kept, *_STRUCTURAL)]
    said = _sentences(option.get("description"), moved and f"({', '.join(moved)})")
    node = {"type": option["type"], **{key: option[key] for key in kept if key in option}}
    return node | {"description": said} if said else node


def _sentences(*parts: object) -> str:
    return " ".join(str(part) for part in parts if part)


def openapi_paths(listed: list[Listed], profile: Profile, responses: Schema) -> dict[str, Any]:
    """An operation for each tool. No header is declared: Open WebUI would offer it to the model."""
    return {
        f"/tools/{each.tool.name}": {"post": {**_operation(*each, profile), "responses": responses}}
        for each in listed
    }


def _operation(
    tool: Tool[Any], actions: list[str], definition: Schema, profile: Profile
) -> dict[str, Any]:
    description, rest = _split(definition["description"], OPERATION_CHARS)
    fields = dict(definition["parameters"]["properties"])
    if "" not in actions:
        actions = fields[tool.selector]["enum"]  # a tool may offer fewer than are allowed
        # Open WebUI shows the model no description of the body, so the actions' lines go here.
        fields[tool.selector] = _described(fields[tool.selector], rest)
    for name, field in fields.items():
        fields[name] = _described(field, _split(field.get("description", ""), PARAMETER_CHARS)[0])
    examples = _examples(tool, actions, profile)
    schema = {**definition["parameters"], "properties": fields, "examples": examples}
    body = {"schema": schema, "example": examples[0]}
    return {
        "operationId": tool.name,
        "tags": ["Tools"],
        "description": description,
        "requestBody": _described({"required": True, "content": {"application/json": body}}, rest),
        "x-openai-isConsequential": any(tool.actions[name].effect != "read" for name in actions),
    }


def _examples(tool: Tool[Any], actions: list[str], profile: Profile) -> list[Any]:
    """Minimal arguments for each action. The tool's own example, or the mildest, comes first."""
    own = tool.example
    own_action = None if own is None else own.get(tool.selector, tool.default_action)
    allowed = [tool.actions[name] for name in actions]
    allowed.sort(
        key=lambda each: (each.name != own_action, each.destructive, each.effect != "read")
    )
    examples = []
    for each in allowed:
        minimal = _minimal_value(each.schema)
        value = {tool.selector: each.name} if each.name else {}
        value |= minimal if isinstance(minimal, dict) else {}
        value = own if own is not None and each.name in ("", own_action) else value
        fixed = profile.fixed_arguments(tool.name, each.name)
        examples.append({name: item for name, item in value.items() if name not in fixed})
    return examples


def _minimal_value(schema: Schema) -> Any:
    option = options_of(schema)[0]
    if values := schema.get("examples") or option.get("enum"):
        return values[0]
    match option.get("type", "string"):
        case "object":
            fields, required = option.get("properties", {}), option.get("required", ())
            return {
                name: _minimal_value(field) for name, field in fields.items() if name in required
            }
        case "array" if option.get("minItems"):
            return [_minimal_value(option["items"])] * min(option["minItems"], 10)
        case "integer" | "number":
            return option.get("minimum", 1)
        case kind:
            return _BLANKS[kind]
