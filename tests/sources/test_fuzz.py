"""Whatever a document, a server or a model says, the answer is a result or a clear refusal."""

import copy
import json
import random
from contextlib import suppress

import pytest
from mcp_types.methods import validate_server_result

from tests.sources.openapi.server import (
    NUMBER,
    TEXT,
    document,
    fields,
    idle_api,
    operation,
    parameter,
)
from toolcrib import ToolError
from toolcrib.api.dialects.turns import SEARCHED_CHARS, missed_call
from toolcrib.core.jsontext import dumps
from toolcrib.sources.mcp.results import blocks_of, normalize_result, result_of
from toolcrib.sources.openapi.api import make_tools
from toolcrib.sources.openapi.document import DocumentError
from toolcrib.sources.openapi.operations import FORM, MULTIPART

PET = {"$ref": "#/components/schemas/Pet"}
ODD = [None, True, 0, 2.5, "", "é \n", "/{", "object", [], [None], ["a"], {}, {"a": {}}, PET]


def mutations(original, count):
    """Copies of a JSON value, each with up to three of its parts replaced or removed."""
    rng = random.Random(1)
    for _ in range(count):
        value = json.loads(json.dumps(original))
        for _ in range(rng.randint(1, 3)):
            if found := list(places_in(value)):
                parent, key = rng.choice(found)
                if rng.random() < 0.2:
                    del parent[key]
                else:
                    parent[key] = copy.deepcopy(rng.choice(ODD))
        yield value


def places_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


PARAMETERS = [
    parameter("id", "path", style="label"),
    parameter("q", style="deepObject", explode=True, schema={}),
    parameter("X-Tag", "header"),
    parameter("seen", "cookie"),
]
SHOP = document(
    {
        "/pets/{id}": {"post": operation("add", *PARAMETERS, body=PET)},
        "/pets/all": {"post": operation("form", body=PET, media=FORM, summary="All.")},
        "/photos?v=1": {"put": operation("upload", body=fields(q=TEXT), media=MULTIPART)},
    },
    servers=[{"url": "https://{host}/v1", "variables": {"host": {"default": "shop.example"}}}],
    components={
        "schemas": {"Pet": {"allOf": [fields(age=NUMBER, friend={"oneOf": [PET, TEXT]})]}},
        "securitySchemes": {"key": {"in": "header", "name": "X-Key"}},
    },
)
SENT = {"id": "7", "q": "a", "X-Tag": "b", "seen": "c", "age": 3, "friend": {"age": 1}}


def test_any_document_gives_tools_that_take_or_refuse_arguments():
    api, taken = idle_api(), 0
    for content, sent in zip(mutations(SHOP, 300), mutations(SENT, 300), strict=True):
        with suppress(DocumentError):
            for tool in make_tools(api, json.dumps(content).encode())[0]:
                action = tool.actions[""]
                known = {k: v for k, v in sent.items() if k in action.schema["properties"]}
                with suppress(ToolError):
                    tool.validate(action, tool.repair(action, known, []))
                    taken += 1
    assert taken > 100


RESULT = {
    "content": [
        {"type": "text", "text": "hello", "annotations": {"priority": 1}},
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "a:b", "blob": "AAAA", "mimeType": "a/b"}},
        {"type": "resource", "resource": {"uri": "a:c", "text": "more", "blob": "AAAA"}},
        {"type": "resource_link", "uri": "a:d", "name": "link", "text": "more"},
    ],
    "structuredContent": {"result": ["hello"]},
}


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
def test_any_result_of_a_server_is_read_and_can_be_passed_on(version):
    read = 0
    for given in mutations(RESULT, 300):
        given = normalize_result("tools/call", version, given)
        try:
            validate_server_result("tools/call", version, given)
        except ValueError:
            continue  # the call answers that the reply is not valid
        result = result_of(given, lambda value: value)
        assert isinstance(result.value, str)
        dumps(blocks_of(result.value, result.files, result.structured or {}))
        read += 1
    assert read > 200


def test_any_text_is_a_call_or_a_clean_stop():
    rng = random.Random(1)
    words = ["```", "`", "json", "\n", "<tool_call>", "</think>", "{", '{"name": "a"}', "[", "é"]
    texts = ("".join(rng.choices(words, k=rng.randint(0, 6))) for _ in range(2000))
    assert {missed_call("stop", text) is None for text in texts} == {True, False}


def test_only_the_start_of_a_turn_is_searched_for_a_call():
    call, long = "<tool_call>{", "a" * SEARCHED_CHARS
    assert missed_call("stop", [f"<think>{long}</think>{call}{long}"])
    assert missed_call("stop", [long, call]) is None
