"""Whatever schema a tool has, every provider takes it, and what the model then sends runs."""

import asyncio
import datetime
import enum
import json
from typing import Annotated, Any, Literal

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, create_model

from tests.api.dialects.providers import FORMATS, as_a_model_must, check, parameters_of, validator
from tests.clients import library
from toolcrib import Args, Tool, ToolError, action
from toolcrib.api.dialects.definitions import translate
from toolcrib.toolkit.repair import ArgsRepairer
from toolcrib.toolkit.schema import flatten, simplify


class Address(Args):
    city: str
    floor: int = 0


class Cat(Args):
    kind: Literal["cat"]
    lives: int = 9


class Dog(Args):
    kind: Literal["dog"]
    tricks: list[str] = []


class Tree(BaseModel):
    label: str
    children: list["Tree"] = []


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
LEAF = {"label": "c"}
TYPED = {
    "nested": (Address, {"city": "Oslo"}),
    "list of nested": (list[Address], [{"city": "Oslo"}, {"city": "Rome", "floor": 2}]),
    "tagged union": (Pet, {"kind": "dog"}),
    "list of unions": (list[Pet], [{"kind": "cat"}, {"kind": "dog", "tricks": ["sit"]}]),
    "untagged union": (Address | Tree, LEAF),
    "text that looks like a number": (int | str, "5"),
    "one or many": (str | list[str], ["a", "b"]),
    "word or object": (Literal["auto"] | dict[str, int], {"a": 1}),
    "required but nullable": (int | None, None),
    "nullable word": (Literal["a", "b"] | None, None),
    "nullable object": (Address | None, {"city": "Oslo"}),
    "nullable items": (list[int | None], [1, None]),
    "free-form object": (dict[str, Any], {"a": {"b": [1, None]}, "c": ""}),
    "map": (dict[str, Address], {"home": {"city": "Oslo"}}),
    "list of free-form objects": (list[dict], [{"a": 1}, {}]),
    "bare list": (list, [1, {"a": 2}]),
    "anything": (Any, 5),
    "recursion": (Tree, {"label": "a", "children": [{"label": "b", "children": [LEAF]}]}),
    "tuple": (tuple[int, str], [1, "2"]),
    "set": (set[int], [1]),
    "numbered enum": (Level, 2),
    "mixed literals": (Literal["all", 1], 1),
    "bounds": (Annotated[float, Field(gt=0, lt=1)], 0.5),
    "format": (datetime.date, "2026-01-02"),
    "pattern": (Annotated[str, Field(pattern="^a+$", examples=["aa"])], "aa"),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("kind", "value"), TYPED.values(), ids=TYPED)
def test_a_typed_tool_is_valid_and_gets_what_the_model_meant(kind, value, format):
    model = create_model("Given", __base__=Args, value=(kind, ...), note=(str, "none"))

    class Mirror(Tool):
        name = "mirror"

        @action("read")
        async def run(self, args: model):
            return args

    definition = translate(Mirror().definition(), format)
    check(definition, format)
    sent = as_a_model_must({"value": value}, parameters_of(definition))
    validator(parameters_of(definition)).validate(sent)
    received = json.loads(asyncio.run(Mirror().execute(sent)))
    assert received == model(value=value).model_dump(mode="json")


def fields(**properties):
    return {"type": "object", "properties": properties}


TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
POINT = {**fields(x=NUMBER, y=NUMBER), "required": ["x"]}
WRITTEN = {
    "no properties": ({"type": "object"}, {}),
    "type list": (fields(a={"type": ["integer", "string", "null"]}, b=TEXT), {"a": 1}),
    "pointer to a sibling": (fields(a=POINT, b={"$ref": "#/properties/a"}), {"b": {"x": 1}}),
    "escaped pointer": (
        {**fields(a={"$ref": "#/definitions/a~1b%20c"}), "definitions": {"a/b c": POINT}},
        {"a": {"x": 1}},
    ),
    "reference at the top": ({"$ref": "#/$defs/p", "$defs": {"p": POINT}}, {"x": 1}),
    "reference to the top": (fields(a=TEXT, next={"$ref": "#"}), {"next": {"next": {"a": "z"}}}),
    "union at the top": ({"oneOf": [POINT, {**fields(a=TEXT), "required": ["a"]}]}, {"a": "z"}),
    "one of two fields": (
        {**fields(a=TEXT, b=TEXT), "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"b": "z"},
    ),
    "intersection": (fields(a={"allOf": [POINT, fields(z=TEXT)]}), {"a": {"x": 1, "z": "z"}}),
    "labelled constants": (
        fields(a={**TEXT, "oneOf": [{"const": "x"}, {"const": "y"}]}),
        {"a": "y"},
    ),
    "array without items": (fields(a={"type": "array"}), {"a": [{"b": 1}]}),
    "boolean schema": (fields(a=True), {"a": "z"}),
    "patterned keys": (
        fields(a={**fields(b=TEXT), "patternProperties": {"^c": NUMBER}}),
        {"a": {"c1": 1}},
    ),
    "fields named as keywords": (
        fields(title=TEXT, type=TEXT, properties=POINT, default=NUMBER),
        {"title": "t", "properties": {"x": 1}},
    ),
}


def definition_of(schema, description="Does it."):
    parameters = flatten({"": simplify(schema)}, "action", None)
    return {"name": "mine", "description": description, "parameters": parameters}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("schema", "value"), WRITTEN.values(), ids=WRITTEN)
def test_a_written_schema_is_valid_and_gets_what_the_model_meant(schema, value, format):
    Draft202012Validator(schema).validate(value)
    definition = translate(definition_of(schema), format)
    check(definition, format)
    sent = as_a_model_must(value, parameters_of(definition))
    validator(parameters_of(definition)).validate(sent)
    assert ArgsRepairer([]).fields(sent, simplify(schema)) == value


names = st.sampled_from("abc")
leaves = st.sampled_from(
    [
        *({"type": kind} for kind in ("string", "number", "null", "array", "object", "str")),
        *({"$ref": ref} for ref in ("#", "#/$defs/a", "#/$defs/b", "#/missing", "other.json")),
        *({"enum": values} for values in (["a", None], [1, 2.5], [True, [1]], [])),
        {"type": ["object", "array", "null"], "description": "Any.", "default": 1},
        {"type": "integer", "minimum": 0, "exclusiveMinimum": True, "nullable": True},
        {"type": "string", "required": True, "x-order": 1},
        {},
        True,
    ]
)
schemas = st.recursive(
    leaves,
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "type": st.sampled_from(["object", "array", "string", ["object", "null"]]),
            "properties": st.dictionaries(names, inner),
            "required": st.lists(names),
            **dict.fromkeys(["items", "additionalProperties", "not"], inner),
            **dict.fromkeys(
                ["anyOf", "oneOf", "allOf", "prefixItems"], st.lists(inner, max_size=2)
            ),
        },
    ),
    max_leaves=8,
)


@settings(max_examples=60, phases=[Phase.generate])  # shrinking these takes minutes
@given(st.dictionaries(names, schemas, min_size=1), st.dictionaries(names, schemas))
def test_any_schema_comes_out_valid(properties, shared):
    definition = definition_of({**fields(**properties), "$defs": shared})
    for format in FORMATS:
        check(translate(definition, format), format)


def test_references_that_fan_out_stay_small():
    shared = {
        f"n{n}": fields(**{name: {"$ref": f"#/$defs/n{n + 1}"} for name in "abcdefgh"})
        for n in range(30)
    }
    definition = definition_of({**fields(a={"$ref": "#/$defs/n0"}, z=POINT), "$defs": shared})
    assert len(json.dumps(definition)) < 50_000
    assert definition["parameters"]["properties"]["z"] == POINT


def test_what_is_too_deep_for_strict_mode_is_asked_for_as_text():
    schema, value = NUMBER, 1
    for _ in range(15):
        schema, value = fields(a=schema), {"a": value}
    parameters = parameters_of(translate(definition_of(schema), "openai-strict"))
    assert json.dumps(parameters).count('"additionalProperties"') <= 10
    assert ArgsRepairer([]).fields(as_a_model_must(value, parameters), simplify(schema)) == value


def test_a_tool_that_takes_any_fields_stays_open():
    definition = definition_of({"type": "object", "additionalProperties": TEXT})
    chat = translate(definition, "openai-strict")["function"]
    assert (chat["strict"], chat["parameters"]["additionalProperties"]) == (False, TEXT)
    declared = library("google.genai.types").FunctionDeclaration(**translate(definition, "gemini"))
    assert declared.parameters_json_schema["additionalProperties"] == TEXT


def test_a_refused_keyword_is_still_told_to_the_model():
    field = {"type": "integer", "description": "How many.", "enum": [1, 2], "default": 1}
    shown = translate(definition_of(fields(a=field)), "gemini")["parameters"]["properties"]["a"]
    assert shown == {"type": "integer", "description": "How many. (default: 1, enum: [1,2])"}


def test_a_long_description_loses_nothing():
    text = " ".join(f"Sentence {n}." for n in range(200))
    function = translate(definition_of(POINT, text), "openai")["function"]
    assert len(function["description"]) <= 1024
    assert f"{function['description']} {function['parameters']['description']}" == text


ODD_NAMES = ["$top", "top", "filter[age]", "filter.age", "Größe", "имя", "2fa", "a b", "x" * 70, ""]


@pytest.mark.parametrize("format", FORMATS)
def test_a_field_name_that_a_provider_refuses_is_changed_and_mapped_back(format):
    inner = {**fields(**dict.fromkeys(ODD_NAMES, NUMBER)), "required": ["$top"]}
    schema = {
        **inner,
        "properties": {**inner["properties"], "$or": {"type": "array", "items": inner}},
    }
    definition = translate(definition_of(schema), format)
    check(definition, format)
    *names, last = parameters_of(definition)["properties"]
    sent, meant = ({name: n for n, name in enumerate(each)} for each in (names, ODD_NAMES))
    validator(parameters_of(definition)).validate({**sent, last: [sent]})
    assert ArgsRepairer([]).fields({**sent, last: [sent]}, simplify(schema)) == {
        **meant,
        "$or": [meant],
    }


def test_a_field_under_both_of_its_names_is_refused():
    with pytest.raises(ToolError, match="one field"):
        ArgsRepairer([]).fields({"$top": 1, "top": 2}, simplify(fields(**{"$top": NUMBER})))


@pytest.mark.parametrize(("words", "shown"), [(["up", "down", ""], ["up", "down"]), ([""], None)])
def test_gemini_gets_no_empty_word(words, shown):
    definition = translate(definition_of(fields(a={"enum": words})), "gemini")
    assert definition["parameters"]["properties"]["a"].get("enum") == shown


@pytest.mark.parametrize(
    "schema",
    [
        fields(a={**TEXT, "enum": [str(n) for n in range(1001)]}),
        fields(a={**TEXT, "enum": [f"{n:0300}" for n in range(500)]}),
        fields(**{f"f{n}": TEXT for n in range(5001)}),
    ],
)
def test_a_tool_too_large_for_strict_mode_is_listed_without_it(schema):
    function = translate(definition_of(schema), "openai-strict")["function"]
    assert (function["strict"], function["parameters"]) == (False, schema)


def test_strict_mode_can_both_clear_a_field_and_leave_it_out():
    schema = fields(due={"type": ["string", "null"]})
    definition = translate(definition_of(schema), "openai-strict")
    check(definition, "openai-strict")
    [word] = parameters_of(definition)["properties"]["due"]["anyOf"][1]["enum"]
    assert ArgsRepairer([]).fields({"due": word}, simplify(schema)) == {}
    assert ArgsRepairer([]).fields({"due": None}, simplify(schema)) == {"due": None}


@pytest.mark.parametrize("wider", [{"enum": [1, 2, 3]}, {"oneOf": [{"const": 1}, {"const": 3}]}])
def test_a_field_that_narrows_an_enum_shows_only_its_own_words(wider):
    field = {"allOf": [{**NUMBER, "enum": [3, 4]}, wider]}
    assert simplify(fields(a=field))["properties"]["a"] == {**NUMBER, "enum": [3]}


@pytest.mark.parametrize(("width", "levels"), [(1, 12), (3, 4), (30, 1)])
def test_references_are_written_out_as_deep_as_stays_small(width, levels):
    def links(to):
        return fields(**{f"to{n}": {"$ref": f"#/$defs/{to}"} for n in range(width)})

    shown = simplify({**links(0), "$defs": {str(at): links(at + 1) for at in range(20)}})
    for _ in range(levels + 1):
        shown = shown["properties"]["to0"]
    assert "properties" not in shown
    assert shown["description"].startswith("Has to0")
