"""Parses an OpenAPI document, and follows the references in it."""

import json
import re
from contextlib import suppress
from typing import Any

import yaml

from toolcrib.core.errors import ToolcribError
from toolcrib.core.files import decode
from toolcrib.toolkit.schema import Inlined, Schema, follow_pointer, rewrite
from toolcrib.toolkit.schema_tool import standardized

MAX_DEPTH = 100
MAX_NODES = 5_000_000

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_BOUNDS = {"minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"}
_FastLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class DocumentError(ToolcribError):
    """The document, or one operation in it, cannot be used."""


class _Loader(_FastLoader):  # type: ignore[misc]
    """OpenAPI is YAML 1.2, where `no`, `on`, `=` and `2024-01-01` are text."""

    yaml_implicit_resolvers: dict[str, Any] = {}


for _tag, _pattern, _first in [
    ("bool", "true|True|TRUE|false|False|FALSE", "tTfF"),
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("int", r"-?(?:0|[1-9]\d{0,30})", "-0123456789"),
    ("float", r"-?(?:0|[1-9]\d{0,30})(?:\.\d+)?(?:[eE][-+]?\d{1,2})?", "-0123456789"),
    ("merge", "<<", "<"),
]:
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), _first
    )


class OpenApiDocument:
    def __init__(self, data: bytes) -> None:
        self.root = _parse(decode(data))
        self.definitions: dict[str, Schema] = {}
        """One `$defs` for all operations, as each may reach nearly every schema."""
        self.inlined: Inlined = {}
        """What `simplify` has made of them so far."""
        self._names: dict[str, str] = {}
        with suppress(AttributeError, KeyError, TypeError):
            _untie_subtypes(self.root["components"]["schemas"])

    def resolve(self, node: Any) -> dict[str, Any]:
        """An object, or the one that it refers to."""
        for _ in range(MAX_DEPTH):
            if not isinstance(node, dict):
                raise DocumentError("A part of it should be a mapping, and is not")
            if "$ref" not in node:
                return node
            beside = {key: value for key, value in node.items() if key != "$ref"}
            target = self._target(node["$ref"])
            node = {**target, **beside} if isinstance(target, dict) else target
        raise DocumentError("Its references run in a circle")

    def converted(self, schemas: list[Any]) -> list[Any]:
        """A request's schemas as JSON Schema. What they refer to is added to `definitions`."""
        converted, waiting = self._convert(schemas)
        found: dict[str, Schema] = {}
        while waiting:
            ref = waiting.pop()
            if (name := self._names[ref]) not in self.definitions and name not in found:
                found[name], more = self._convert(self._target(ref))
                waiting |= more
        self.definitions |= found  # only now, so that a broken reference stops each of its users
        return list(converted)

    def _target(self, ref: Any) -> Any:
        if not isinstance(ref, str) or (target := follow_pointer(self.root, ref)) is None:
            fix = "" if str(ref).startswith("#") else ". Bundle the document into one file"
            raise DocumentError(f"The reference '{str(ref)[:100]}' is not in the document{fix}")
        return target

    def _convert(self, schema: Any) -> tuple[Any, set[str]]:
        refs: set[str] = set()

        def change(node: Schema) -> Schema:
            if isinstance(ref := node.get("$ref"), str):
                refs.add(ref)
                if isinstance(target := self._target(ref), dict) and target.get("readOnly"):
                    node["readOnly"] = True
                node["$ref"] = f"#/$defs/{self._names.setdefault(ref, str(len(self._names)))}"
            return standardized(_loosened(_without_read_only(node)))

        return rewrite(schema, change), refs


def _untie_subtypes(schemas: dict[str, Any]) -> None:
    """Break the cycle of a Pet that is one of Cat and Dog, each of which is a Pet."""
    by_ref = {f"#/components/schemas/{name}": each for name, each in schemas.items()}
    for ref, schema in by_ref.items():
        for at, part in enumerate(schema.get("allOf", ())):
            parent = by_ref.get(part.get("$ref", ""), {})
            if {"$ref": ref} in (parent.get("oneOf") or parent.get("anyOf") or ()):
                schema["allOf"][at] = {
                    k: v for k, v in parent.items() if k not in ("oneOf", "anyOf")
                }


def _without_read_only(node: Schema) -> Schema:
    """Less the fields that only responses have."""
    if isinstance(fields := node.get("properties"), dict):
        unsent = [
            k for k, field in fields.items() if isinstance(field, dict) and field.get("readOnly")
        ]
        node["properties"] = {k: field for k, field in fields.items() if k not in unsent}
        if isinstance(node.get("required"), list):
            node["required"] = [str(name) for name in node["required"] if name not in unsent]
    return node


def _loosened(node: Schema) -> Schema:
    """Loosen what real documents get wrong. The API itself judges the rest."""
    node.pop("$id", None)
    if node.get("default", ...) is None:
        del node["default"]  # to an API, null and no field at all are two things
    if isinstance(node.get("type"), str) and node["type"] not in _TYPES:
        del node["type"]
    if not isinstance(node.get("required", []), list):
        del node["required"]
    if node.get("enum") == []:
        del node["enum"]
    for key in node.keys() & _BOUNDS:
        if node[key] is None:
            del node[key]
        elif isinstance(node[key], str) and re.fullmatch(
            r"-?(0|[1-9]\d{0,30})(\.\d+)?", node[key], re.ASCII
        ):
            node[key] = json.loads(node[key])
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")  # the options often overlap
    if node.get("nullable") is True and node.keys() & {"$ref", "allOf", "anyOf"}:
        notes: Schema = {key: node.pop(key) for key in ("description", "readOnly") if key in node}
        return {"anyOf": [node, {"type": "null"}], **notes}
    return node


def _parse(text: str) -> dict[str, Any]:
    try:
        root = _load(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DocumentError(f"Line {line} is not valid JSON or YAML: {error.problem}") from None
    except (yaml.YAMLError, TypeError, ValueError, RecursionError):
        raise DocumentError("It is not valid JSON or YAML") from None
    if isinstance(root, dict) and "swagger" in root:
        raise DocumentError("It is Swagger 2.0. Convert it to OpenAPI 3")
    if not isinstance(root, dict) or not str(root.get("openapi")).startswith("3"):
        raise DocumentError('It is not an OpenAPI 3 document, which has "openapi": "3.x"')
    if not isinstance(root.get("paths"), dict):
        raise DocumentError('It has no "paths"')
    return root


def _load(text: str) -> Any:
    try:
        return json.loads(text, strict=False, parse_constant=str)
    except ValueError:
        _check_size(text)
        # As JSON has it: with text for keys, and for what only a tag can make.
        return json.loads(json.dumps(yaml.load(text, _Loader), default=str), parse_constant=str)


def _check_size(text: str) -> None:
    """Deep nesting overflows libyaml's stack, and aliases can multiply a few lines endlessly."""
    nodes, sizes, open_nodes = 0, {}, list[tuple[str | None, int]]()
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, nodes))
            sizes[event.anchor] = MAX_NODES  # until it ends, an alias of it is a loop
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = nodes - start
        nodes += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if nodes > MAX_NODES or len(open_nodes) > MAX_DEPTH:
            raise DocumentError("It is nested too deep, or its aliases make it too large")
