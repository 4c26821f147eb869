"""One profile's tools as an OpenAPI document, within what Open WebUI and ChatGPT Actions import."""

from typing import Any

from toolcrib.api.dialects.definitions import described, split
from toolcrib.calls.registry import Listed
from toolcrib.core.profile import Profile
from toolcrib.toolkit.schema import Schema, options_of
from toolcrib.toolkit.tool import Tool

# The limits of ChatGPT Actions.
OPERATION_CHARS = 300
PARAMETER_CHARS = 700

_BLANKS = {"string": "example", "boolean": False, "array": [], "null": None}


def paths(listed: list[Listed], profile: Profile, responses: Schema) -> dict[str, Any]:
    """An operation for each tool. No header is declared: Open WebUI would offer it to the model."""
    return {
        f"/tools/{each.tool.name}": {"post": {**_operation(*each, profile), "responses": responses}}
        for each in listed
    }


def _operation(
    tool: Tool[Any], actions: list[str], definition: Schema, profile: Profile
) -> dict[str, Any]:
    description, rest = split(definition["description"], OPERATION_CHARS)
    fields = dict(definition["parameters"]["properties"])
    if "" not in actions:
        actions = fields[tool.selector]["enum"]  # a tool may offer fewer than are allowed
        # Open WebUI shows the model no description of the body, so the actions' lines go here.
        fields[tool.selector] = described(fields[tool.selector], rest)
    for name, field in fields.items():
        fields[name] = described(field, split(field.get("description", ""), PARAMETER_CHARS)[0])
    examples = _examples(tool, actions, profile)
    schema = {**definition["parameters"], "properties": fields, "examples": examples}
    body = {"schema": schema, "example": examples[0]}
    return {
        "operationId": tool.name,
        "tags": ["Tools"],
        "description": description,
        "requestBody": described({"required": True, "content": {"application/json": body}}, rest),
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
