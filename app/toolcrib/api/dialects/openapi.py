"""One profile's tools as an OpenAPI document, within what Open WebUI and ChatGPT Actions import."""

from typing import Any

from toolcrib.api.dialects.definitions import described, split
from toolcrib.calls.registry import Listed
from toolcrib.toolkit.schema import Schema, options_of
from toolcrib.toolkit.tool import Tool

# The limits of ChatGPT Actions.
OPERATION_CHARS = 300
PARAMETER_CHARS = 700

_BLANKS = {"string": "example", "boolean": False, "array": [], "null": None}


def paths(listed: list[Listed], responses: Schema) -> dict[str, Any]:
    """No header is declared: Open WebUI would offer it to the model."""
    return {
        f"/tools/{each.tool.name}": {"post": {**_operation(*each), "responses": responses}}
        for each in listed
    }


def _operation(tool: Tool[Any], actions: list[str], definition: Schema) -> dict[str, Any]:
    description, rest = split(definition["description"], OPERATION_CHARS)
    fields = dict(definition["parameters"]["properties"])
    if "" not in actions:
        # Open WebUI shows the model no description of the body, so the actions' lines go here.
        fields[tool.selector] = described(fields[tool.selector], rest)
    for name, field in fields.items():
        fields[name] = described(field, split(field.get("description", ""), PARAMETER_CHARS)[0])
    schema = {**definition["parameters"], "properties": fields}
    body = {"schema": schema, "example": _example(tool, actions)}
    return {
        "operationId": tool.name,
        "tags": ["Tools"],
        "description": description,
        "requestBody": described({"required": True, "content": {"application/json": body}}, rest),
        "x-openai-isConsequential": any(tool.actions[name].effect != "read" for name in actions),
    }


def _example(tool: Tool[Any], actions: list[str]) -> dict[str, Any]:
    """The tool's own, if the profile allows it. Else the least that its mildest action takes."""
    own = tool.example
    if own is not None and (
        "" in actions or own.get(tool.selector, tool.default_action) in actions
    ):
        return own
    allowed = (tool.actions[name] for name in actions)
    mildest = min(allowed, key=lambda action: (action.destructive, action.effect != "read"))
    selector = {tool.selector: mildest.name} if mildest.name else {}
    return {**selector, **_least(mildest.schema)}


def _least(schema: Schema) -> Any:
    option = options_of(schema)[0]
    if values := schema.get("examples") or option.get("enum"):
        return values[0]
    match option.get("type", "string"):
        case "object":
            fields, required = option.get("properties", {}), option.get("required", ())
            return {name: _least(field) for name, field in fields.items() if name in required}
        case "integer" | "number":
            return option.get("minimum", 1)
        case kind:
            return _BLANKS[kind]
