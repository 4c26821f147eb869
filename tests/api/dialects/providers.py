"""Each provider's own validator, and the rules of its API that its SDK does not check."""

import copy
import functools
import json
import re
from typing import get_args

from jsonschema import Draft202012Validator
from pydantic import TypeAdapter

from tests.clients import library
from toolcrib.api.dialects.definitions import Format

FORMATS = get_args(Format)
STRICT_KEYWORDS = {
    *("type", "description", "enum", "anyOf", "properties", "required", "additionalProperties"),
    *("items", "minimum", "maximum", "minItems", "maxItems"),
}


def parameters_of(definition):
    definition = definition.get("function", definition)
    none = {"type": "object", "properties": {}}
    return definition.get("parameters") or definition.get("input_schema", none)


def nodes(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for each in (*inner, schema.get("items"), schema.get("additionalProperties")):
        if isinstance(each, dict):
            yield from nodes(each)


def check(definition, format):
    schema = parameters_of(definition)
    Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object" and "properties" in schema and "anyOf" not in schema
    assert not re.search(r'"(\$ref|\$defs|oneOf|allOf|const|x-\w+)":', json.dumps(schema))
    assert all("items" in node for node in nodes(schema) if node.get("type") == "array")
    names = [name for node in nodes(schema) for name in node.get("properties", ())]
    if format == "gemini-interactions":
        function = library("google.genai.interactions").Function.model_validate(definition)
        assert function.model_dump(exclude_none=True) == definition
        definition = {key: value for key, value in definition.items() if key != "type"}
    if format.startswith("gemini"):
        assert all(re.fullmatch(r"[A-Za-z_]\w{0,63}", name, re.ASCII) for name in names)
        _check_gemini(definition)
        return
    if format == "anthropic":
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in names)
    module, name = {
        "anthropic": ("anthropic.types", "ToolParam"),
        "responses": ("openai.types.responses", "FunctionToolParam"),
    }.get(format, ("openai.types.chat", "ChatCompletionFunctionToolParam"))
    # A TypedDict drops the keys that it does not know.
    assert _adapter(module, name).validate_python(definition).keys() == definition.keys()
    if format.startswith("openai"):
        assert len(definition["function"]["description"]) <= 1024
    if format == "openai-strict":
        assert definition["function"]["strict"] is True
        ensure = library("agents.strict_schema").ensure_strict_json_schema
        assert ensure(copy.deepcopy(schema)) == schema
        for node in nodes(schema):
            assert node.keys() <= STRICT_KEYWORDS and node.keys() & {"type", "anyOf"}


@functools.cache
def _adapter(module, name):
    return TypeAdapter(getattr(library(module), name))


def _check_gemini(definition):
    library("google.genai.types").FunctionDeclaration.model_validate(definition)
    root, *inner = nodes(parameters_of(definition))
    assert "additionalProperties" not in root
    assert root["properties"] or "parameters" not in definition
    for node in inner:
        assert "additionalProperties" not in node and "" not in node.get("enum", ())
        assert node.keys() == {"anyOf"} or node["type"] != "null"
        assert node.get("type") != "object" or node["properties"]
        assert set(node.get("required", ())) <= node.get("properties", {}).keys()


def validator(schema):
    """JSON Schema's validator, taught Gemini's `nullable`."""
    schema = copy.deepcopy(schema)
    for node in list(nodes(schema)):
        if node.get("nullable"):
            node["type"] = [node["type"], "null"]
            node.get("enum", []).append(None)
    return Draft202012Validator(schema)


def as_a_model_must(value, schema):
    """The value as a model that obeys the schema has to write it."""
    for option in schema.get("anyOf", [schema]):
        written = value
        if isinstance(value, dict) and "properties" in option:
            fields = option["properties"]
            given = dict.fromkeys(option.get("required", ())) | value
            written = {k: as_a_model_must(v, fields.get(k, {})) for k, v in given.items()}
        elif isinstance(value, list) and "items" in option:
            written = [as_a_model_must(item, option["items"]) for item in value]
        elif isinstance(value, dict | list) and "as a string" in option.get("description", ""):
            written = json.dumps(value)
        if validator(option).is_valid(written):
            break
    return written
