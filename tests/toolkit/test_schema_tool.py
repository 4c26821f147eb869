"""A tool with a JSON Schema of its own gets what that schema allows, and nothing else."""

import asyncio
import json

import pytest

from toolcrib.toolkit.schema_check import MAX_FAULTS, Checker
from toolcrib.toolkit.schema_tool import SchemaTool


def call(fields, arguments, **keywords):
    async def mirror(arguments, ctx):
        return {"got": arguments}

    schema = {"properties": fields, **keywords} if fields is not None else keywords
    return json.loads(asyncio.run(SchemaTool("mirror", "", schema, mirror).execute(arguments)))


LETTERS = r"^\p{L}+$"
PERSON = {"name": {"pattern": LETTERS}, "age": {"maximum": 150}, "next": {"$ref": "#"}}


@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
@pytest.mark.parametrize(
    ("sent", "fault"),
    [
        ({"name": "Åse", "next": {"name": "Иван"}}, None),
        ({"name": "R2"}, "name: This must fit"),
        ({"name": "Åse", "next": {"name": "R2"}}, "next.name: This must fit"),
        ({"name": "Åse", "age": 200}, "age: This must fit"),
        ({"age": 5}, "'name' is a required"),
    ],
)
def test_a_unicode_pattern_is_checked_with_all_the_rest(sent, fault, draft):
    result = call(PERSON, sent, required=["name"], **draft)
    assert result["message"].startswith(fault) if fault else result == {"got": sent}


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ({"patternProperties": {LETTERS: {"maximum": 1}}}, {"é": 1, "2": 2}, {"é": 2}),
        ({"patternProperties": {LETTERS: {}}, "additionalProperties": False}, {"é": 1}, {"2": 1}),
        ({"propertyNames": {"pattern": LETTERS}}, {"é": 1}, {"2": 1}),
        ({"uniqueItems": True}, [1, True, {"a": 1}], [{"a": 1, "b": 2}, {"b": 2, "a": 1.0}]),
        ({"uniqueItems": True}, [["a,b"], ["a", "b"], "1", 1], [[0, None], [-0.0, None]]),
        ({"anyOf": [{"minimum": 5}, {"multipleOf": 2}]}, 6, 3),
        ({"oneOf": [{"minimum": 5}, {"multipleOf": 2}]}, 4, 6),
        ({"oneOf": [{"minimum": 5}, {"multipleOf": 2}]}, 7, 3),
        ({"minimum": 5, "exclusiveMinimum": True}, 6, 5),
        ({"minimum": 0, "exclusiveMinimum": False}, 0, -1),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"items": [{"type": "integer"}, {"type": "boolean"}]}, [1, True], [1, 1]),
    ],
)
def test_keywords_hold_in_each_spelling(field, good, bad):
    assert call({"a": field}, {"a": good}) == {"got": {"a": good}}
    assert call({"a": field}, {"a": bad})["error"] == "INVALID_ARGUMENTS"


@pytest.mark.parametrize(
    "field",
    [
        {"pattern": "("},
        {"$ref": "#/missing"},
        {"$ref": "other.json"},
        {"type": "str"},
        {"maxLength": "9"},
        {"$ref": "#/properties/a"},
    ],
)
def test_a_schema_that_cannot_be_checked_runs_nothing(field):
    result = call({"a": field}, {"a": "hunter2"})
    assert result["error"] == "UNAVAILABLE"
    assert "cannot be checked" in result["message"] and "hunter2" not in result["message"]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 5


TWICE = {"anyOf": [{"type": "object", "additionalProperties": {"$ref": "#/properties/a"}}] * 2}


@pytest.mark.parametrize(
    ("field", "value"), [({"pattern": "^(a|a)*$"}, "a" * 60 + "!"), (TWICE, nested(40))]
)
def test_a_check_that_would_never_end_is_refused(field, value):
    assert "too long to check" in call({"a": field}, {"a": value})["message"]


def test_a_union_that_fails_everywhere_keeps_few_faults():
    checker = Checker({"anyOf": [{"items": {"type": "string"}}, {"items": {"type": "null"}}]}, "")
    fault = checker.fault_in([1] * 5000)
    assert len((fault.parent or fault).context) == 2 * MAX_FAULTS


@pytest.mark.parametrize(
    ("field", "value", "arrives"),
    [
        ({"type": ["string", "null"]}, None, True),
        ({"anyOf": [{"type": "string"}, {"type": "null"}], "default": "soon"}, None, True),
        ({"enum": ["a", None]}, None, True),
        ({"type": "string"}, None, False),
        ({"type": ["string", "null"], "default": None}, None, False),
        ({"type": "string"}, "", True),
        ({"enum": ["up", ""]}, "", True),
        ({"type": "string"}, "null", True),
        ({"type": "string", "minLength": 1}, "", False),
        ({"type": "string", "format": "date"}, "", False),
        ({"type": "integer"}, "", False),
        ({"type": "integer"}, "null", False),
    ],
)
def test_the_tools_own_schema_decides_what_is_filler(field, value, arrives):
    assert call({"due": field}, {"due": value}) == {"got": {"due": value} if arrives else {}}
    inner = call({"task": {"properties": {"due": field}}}, {"task": {"due": value}})
    assert inner == {"got": {"task": {"due": value} if arrives else {}}}


def test_an_empty_schema_takes_anything():
    assert call(None, {"a": 1}) == {"got": {"a": 1}}
