"""From one schema for each action to the one flat schema that a model is shown."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field

Schema = dict[str, Any]

Unlisted = Field(json_schema_extra={"x-unlisted": True})
"""Annotates a field that models send unasked, and that must be heeded but not offered."""


def schema_of(model: type[BaseModel]) -> Schema:
    return simplify(model.model_json_schema())


def simplify(root: Schema) -> Schema:
    """The same schema with references written out, and with no titles or nullable wrappers."""

    def walk(given: Any, path: tuple[str, ...]) -> Schema:
        if not isinstance(given, dict):
            return {}
        node = {key: value for key, value in given.items() if key not in _DROPPED}
        if isinstance(ref := node.pop("$ref", None), str):
            # A model that contains itself cannot be written out in full.
            target = {"type": "object"} if ref in path else _resolve(root, ref)
            return walk({**target, **node}, (*path, ref))
        if node.get("default", ...) is None:
            del node["default"]
        for key in ("maxLength", "maxItems"):
            # Validation holds these. Shown, they cost tokens and swell a local model's grammar.
            if isinstance(node.get(key), int) and node[key] >= 200:
                del node[key]
        for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            if key in node:
                node[key] = [walk(option, path) for option in node[key]]
        for key in ("items", "additionalProperties"):
            if isinstance(node.get(key), dict):
                node[key] = walk(node[key], path)
        if "properties" in node:
            node["properties"] = {k: walk(v, path) for k, v in node["properties"].items()}
        options = [option for option in node.get("anyOf", ()) if option.get("type") != "null"]
        if len(options) == 1:
            del node["anyOf"]
            return {**options[0], **node}
        return node

    return walk(root, ())


_DROPPED = ("title", "$defs", "definitions", "$schema")


def _resolve(root: Schema, ref: str) -> Schema:
    node: Any = root
    for step in ref.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) and ref.startswith("#") else {}


def listed(schema: Schema) -> dict[str, Schema]:
    fields = schema.get("properties", {})
    return {name: field for name, field in fields.items() if not field.get("x-unlisted")}


def signature(schema: Schema) -> str:
    """The fields as `query, limit?`."""
    required = schema.get("required", ())
    names = sorted(listed(schema), key=lambda name: name not in required)
    return ", ".join(name if name in required else f"{name}?" for name in names)


def flatten(actions: Mapping[str, Schema], selector: str, default: str | None) -> Schema:
    """One object with the fields of every action, and the `selector` field that picks one."""
    properties: dict[str, Schema] = {}
    required = []
    if "" not in actions:
        properties[selector] = {"type": "string", "enum": list(actions)}
        required = [] if default in actions else [selector]
    for schema in actions.values():
        for name, field in listed(schema).items():
            properties[name] = _merge(properties[name], field) if name in properties else field
    for name in properties:
        if all(name in schema.get("required", ()) for schema in actions.values()):
            required.append(name)
    flat = {"type": "object", "properties": properties}
    return {**flat, "required": required} if required else flat


def _merge(first: Schema, second: Schema) -> Schema:
    """A field that two actions share is shown with what holds for both."""
    if any(first.get(key) != second.get(key) for key in ("type", "items", "properties", "anyOf")):
        options = first.get("anyOf", [first])
        return {"anyOf": options + [o for o in second.get("anyOf", [second]) if o not in options]}
    merged = {key: value for key, value in first.items() if second.get(key) == value}
    if "enum" in first and "enum" in second:
        merged["enum"] = first["enum"] + [v for v in second["enum"] if v not in first["enum"]]
    if description := first.get("description") or second.get("description"):
        merged["description"] = description
    return merged
