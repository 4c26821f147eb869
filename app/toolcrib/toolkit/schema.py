"""From one schema for each action to the one flat schema that a model is shown."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, reduce
from itertools import chain, count
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, Field

Schema = dict[str, Any]

Unlisted = Field(json_schema_extra={"x-unlisted": True})
"""Annotates a field that models send unasked, and that must be heeded but not offered."""

NULL: Schema = {"type": "null"}
LEAVE_OUT = "(leave out)"
"""Stands for an absent field where every field must be sent, and null is a value of its own."""
MAX_INLINED = 500
"""How many schemas may be written out in place of references. 500 take about 25 KB."""
MAX_SHOWN_BOUND = 200

_TYPE_OF = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
# The keywords that are shown, with the types that JSON Schema 2020-12 lets their values have.
_SHOWN: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "format", "pattern"), (str,)),
    **dict.fromkeys(("enum", "examples", "required"), (list,)),
    **dict.fromkeys(_BOUNDS, (int, float)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), (int,)),
    **dict.fromkeys(("uniqueItems", "additionalProperties", "x-unlisted"), (bool,)),
    "default": (str, int, float, bool, list, dict),
}
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_SCHEMAS = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)


def schema_of(model: type[BaseModel]) -> Schema:
    return simplify(model.model_json_schema())


def simplify(root: Schema, known: "Inlined | None" = None) -> Schema:
    """Any tool's schema as one object, in the few keywords that repair and every format know.

    References are written out, each `type` is one name, and every union is an `anyOf`. What
    cannot be said so is left out: the result may allow more than the schema, so validate by that.
    Schemas with the same definitions can share the work, and the memory, through one `known`.
    """
    schema: Schema = {}
    # References multiply, so they are followed a level further only while the result stays small.
    for depth in (1, 2, 3, 4, 6, 12):
        walker = _Walker(root, depth, {} if known is None else known)
        deeper = walker.walk(root, ("#",))
        if depth == 1 or walker.inlined <= MAX_INLINED:
            schema = deeper
        if not walker.left_out or walker.inlined + walker.left_out > MAX_INLINED:
            break
    return {**_fold(schema), "type": "object"}


class _Walker:
    """Simplifies a schema. A reference past `depth`, or back to itself, becomes an outline."""

    def __init__(self, root: Schema, depth: int, known: "Inlined") -> None:
        self._root = root
        self._depth = depth
        self._known = known
        self._refs: set[str] = set()
        self.inlined = 0
        self.left_out = 0
        """At least so many more schemas would be inlined at a greater depth."""

    def walk(self, given: Any, path: tuple[str, ...]) -> Schema:
        if not isinstance(given, dict):
            return {}
        self.inlined += len(path) > 1
        parts = [self.walk(part, path) for part in _members(given, "allOf")]
        if isinstance(ref := given.get("$ref"), str):
            parts.append(self._follow(ref, path))
        node = reduce(_intersect, [*parts, self._own(given, path)])
        choices = _members(given, "anyOf") or _members(given, "oneOf")
        inherited = node.pop("anyOf", [])
        options = [self.walk(choice, path) for choice in choices] or inherited
        kinds = _declared_types(given) or _declared_types(node) or _implied_types(node)
        if len(kinds) == 1:
            node = _typed(node, kinds[0])
        elif kinds and not options:
            node, options = _pop_annotations(node), [_typed(node, kind) for kind in kinds]
        if options and "properties" in node:
            return _fold({**node, "anyOf": options})
        if options and "type" in node:
            options = [option for option in options if _common_enum(node, option) != []] or options
            node, options = _pop_annotations(node), [_intersect(node, option) for option in options]
        return union(options, node) if options else node

    def _own(self, given: Schema, path: tuple[str, ...]) -> Schema:
        node = {key: value for key, value in given.items() if type(value) in _SHOWN.get(key, ())}
        if "required" in node:
            node["required"] = list(dict.fromkeys(map(str, node["required"])))
        if "const" in given:
            node["enum"] = [given["const"]]
        if isinstance(fields := given.get("properties"), dict):
            node["properties"] = {}
            for name, field in fields.items():
                shown = self.walk(field, path)
                # Where null is the default, to leave the field out says the same in fewer tokens.
                optional = name not in node.get("required", ())
                if optional and isinstance(field, dict) and field.get("default", ...) is None:
                    shown = without_null(shown)
                node["properties"][name] = shown
        if "patternProperties" in given:
            node["additionalProperties"] = True
        elif isinstance(others := given.get("additionalProperties"), dict):
            node["additionalProperties"] = self.walk(others, path) or True
        if isinstance(places := given.get("prefixItems", given.get("items")), list):
            items = [self.walk(place, path) for place in places]
            order = ", ".join(item.get("type", "any") for item in items)
            node["description"] = f"{node.get('description', '')} In order: {order}.".lstrip()
            node["items"] = union(items, {}) if given.get("maxItems") == len(items) else {}
        elif places is not None:
            node["items"] = self.walk(places, path)
        return node

    def _follow(self, ref: str, path: tuple[str, ...]) -> Schema:
        target = found if isinstance(found := follow_pointer(self._root, ref), dict) else {}
        fields = target["properties"] if isinstance(target.get("properties"), dict) else {}
        too_much = len(path) > self._depth or (self.inlined > MAX_INLINED and self._depth > 1)
        self._refs.add(ref)
        if ref not in path:
            if not too_much:
                return self._inline(ref, target, path)
            self.left_out += 1 + len(fields)
        kinds = _declared_types(target) or _implied_types(target)
        stub = _typed({}, kinds[0]) if len(kinds) == 1 else {}
        if fields:
            names: Schema = {name: {} for name in fields}
            outline = {"properties": names, "required": _members(target, "required")}
            stub["description"] = f"Has {signature(outline)}."
        return stub

    def _inline(self, ref: str, target: Schema, path: tuple[str, ...]) -> Schema:
        """The result is the same wherever it stands, unless it refers back to the path."""
        schema, inner = self._known.get(key := (ref, self._depth - len(path)), ({}, None))
        if inner is None or not inner._refs.isdisjoint(path):
            inner = _Walker(self._root, self._depth, self._known)
            schema = inner.walk(target, (*path, ref))
            if inner._refs.isdisjoint(path):
                self._known[key] = schema, inner
        self.inlined += inner.inlined
        self.left_out += inner.left_out
        self._refs |= inner._refs
        return schema


Inlined = dict[tuple[str, int], tuple[Schema, _Walker]]
"""By reference and the levels left below it."""


def rewrite(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy of any JSON Schema, with `change` applied to each schema in it, innermost first."""
    if isinstance(schema, list):
        return [rewrite(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMAS_BY_NAME and isinstance(value, dict):
            node[key] = {name: rewrite(each, change) for name, each in value.items()}
        elif key in _SCHEMAS:
            node[key] = rewrite(value, change)
    return change(node)


def follow_pointer(root: Any, ref: str) -> Any:
    """What a `$ref` inside this document points at, or None."""
    node = root if ref == "#" or ref.startswith("#/") else None
    for step in unquote(ref).split("/")[1:]:
        members = {str(n): item for n, item in enumerate(node)} if isinstance(node, list) else node
        key = step.replace("~1", "/").replace("~0", "~")
        node = members.get(key) if isinstance(members, dict) else None
    return node


def _members(node: Schema, key: str) -> list[Any]:
    return node[key] if isinstance(node.get(key), list) else []


def _pop_annotations(node: Schema) -> Schema:
    """Remove the description and default of a union, so that its options do not repeat it."""
    return {key: node.pop(key) for key in ("description", "default") if key in node}


def _declared_types(node: Schema) -> list[str]:
    named: list[Any] = _members(node, "type") or [node.get("type")]
    kinds = [kind for kind in named if kind in _TYPE_OF.values()]
    return [*kinds, "null"] if kinds and node.get("nullable") is True else kinds


def _implied_types(node: Schema) -> list[str]:
    if "enum" in node:
        return list(dict.fromkeys(_TYPE_OF.get(type(value), "string") for value in node["enum"]))
    return ["object"] if "properties" in node else ["array"] if "items" in node else []


def _typed(node: Schema, kind: str) -> Schema:
    if kind == "null":
        return dict(NULL)
    typed = {"type": kind, **{key: value for key, value in node.items() if key != "type"}}
    if kind == "array":
        typed.setdefault("items", {})  # OpenAI refuses an array without
    fits = (kind, "integer") if kind == "number" else (kind,)
    if values := [value for value in typed.pop("enum", ()) if _TYPE_OF.get(type(value)) in fits]:
        typed["enum"] = values
    return typed


def _intersect(first: Schema, second: Schema) -> Schema:
    """Merge two schemas as `allOf` does. Where they disagree, the second is shown."""
    both = {**first, **second}
    if "properties" in first and "properties" in second:
        both["properties"] = first["properties"] | {
            name: _intersect(first["properties"].get(name, {}), field)
            for name, field in second["properties"].items()
        }
    if words := _common_enum(first, second):
        both["enum"] = words
    if "required" in first and "required" in second:
        both["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    return both


def _common_enum(first: Schema, second: Schema) -> list[Any] | None:
    if "enum" in first and "enum" in second:
        return [word for word in second["enum"] if word in first["enum"]]
    return None


def options_of(schema: Schema) -> list[Schema]:
    return list(schema.get("anyOf", [schema]))


def union(options: list[Schema], beside: Schema) -> Schema:
    """Any of the options, each named once, with the keywords that stand `beside` them."""
    flat = [inner for option in options for inner in options_of(option)]
    flat = [NULL if option.get("type") == "null" else option for option in flat]
    flat = [option for index, option in enumerate(flat) if option not in flat[:index]]
    if not flat or any("type" not in option for option in flat):
        return beside
    return {**flat[0], **beside} if len(flat) == 1 else {"anyOf": flat, **beside}


def without_null(schema: Schema) -> Schema:
    if NULL not in schema.get("anyOf", ()):
        return schema
    beside = {key: value for key, value in schema.items() if key != "anyOf"}
    return union([option for option in schema["anyOf"] if option != NULL], beside)


def _fold(schema: Schema) -> Schema:
    """A union of objects as one object, since no provider takes a union at the top."""
    own = dict(schema)
    options = [option for option in own.pop("anyOf", ()) if option != NULL]
    return _intersect(_combine(options), own) if options else own


def listed(schema: Schema) -> dict[str, Schema]:
    fields = schema.get("properties", {})
    return {name: field for name, field in fields.items() if not field.get("x-unlisted")}


def without_fields(schema: Schema, names: Collection[str]) -> Schema:
    fields = {k: field for k, field in schema.get("properties", {}).items() if k not in names}
    required = [name for name in schema.get("required", ()) if name not in names]
    return {**schema, "properties": fields, "required": required}


def signature(schema: Schema) -> str:
    """The fields as `query, limit?`."""
    required = schema.get("required", ())
    names = sorted(listed(schema), key=lambda name: name not in required)
    return ", ".join(name if name in required else f"{name}?" for name in names)


def flatten(actions: Mapping[str, Schema], selector: str, default: str | None) -> Schema:
    """One object with the fields of every action, and the `selector` field that picks one."""
    actions = {name: _without_large_bounds(schema) for name, schema in actions.items()}
    flat = _combine(list(actions.values()))
    if "" in actions:
        others = actions[""].get("additionalProperties")
        return {**flat, "additionalProperties": others} if others else flat
    choice: Schema = {"properties": {selector: {"type": "string", "enum": list(actions)}}}
    if default not in actions:
        choice["required"] = [selector]
    return {"type": "object", **_intersect(choice, flat)}


def _without_large_bounds(schema: Schema) -> Schema:
    """Drop large length limits, which cost tokens and swell a local model's grammar."""
    return {
        key: value
        for key, value in map_inner(schema, _without_large_bounds).items()
        if key not in ("maxLength", "maxItems") or value < MAX_SHOWN_BOUND
    }


def map_inner(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy of a simplified schema, with `change` applied to each schema directly inside it."""
    copy = dict(schema)
    if "properties" in schema:
        copy["properties"] = {name: change(field) for name, field in schema["properties"].items()}
    if "anyOf" in schema:
        copy["anyOf"] = [change(option) for option in schema["anyOf"]]
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            copy[key] = change(schema[key])
    return copy


@lru_cache(maxsize=1024)
def portable_names(names: tuple[str, ...]) -> dict[str, str]:
    """For each field name that some provider refuses, a distinct one that all of them take."""
    taken, portable = set(names), {}
    for name in names:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name):
            letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
            stem = re.sub(r"^(?=\d)", "_", re.sub(r"\W+", "_", letters).strip("_"))[:56] or "field"
            choices = chain([stem], (f"{stem}_{n}" for n in count(2)))
            portable[name] = next(choice for choice in choices if choice not in taken)
            taken.add(portable[name])
    return portable


def _combine(objects: list[Schema]) -> Schema:
    properties: dict[str, Schema] = {}
    for schema in objects:
        for name, field in listed(schema).items():
            properties[name] = _merge(properties[name], field) if name in properties else field
    required = [name for name in properties if all(name in o.get("required", ()) for o in objects)]
    combined = {"type": "object", "properties": properties}
    return {**combined, "required": required} if required else combined


def _merge(first: Schema, second: Schema) -> Schema:
    """A field that two actions share is shown with what holds for both."""
    if any(first.get(key) != second.get(key) for key in ("type", "items", "properties", "anyOf")):
        return union([first, second], {})
    merged = {key: value for key, value in first.items() if second.get(key) == value}
    if "enum" in first and "enum" in second:
        merged["enum"] = first["enum"] + [v for v in second["enum"] if v not in first["enum"]]
    if description := first.get("description") or second.get("description"):
        merged["description"] = description
    return merged
