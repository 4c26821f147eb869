"""From a document and a call's arguments to the request."""

import json
from email import message_from_bytes

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.openapi.server import (
    NUMBER,
    TEXT,
    document,
    fields,
    idle_api,
    operation,
    parameter,
)
from toolcrib import File, ToolError
from toolcrib.sources.openapi.api import OperationTool
from toolcrib.sources.openapi.document import DocumentError, OpenApiDocument
from toolcrib.sources.openapi.operations import FORM, MULTIPART, read_operations
from toolcrib.sources.openapi.request import build_request
from toolcrib.toolkit.schema import simplify

BASE = "https://shop.example/v1"


def read(content, **settings):
    api = idle_api(**{"base_url": BASE, **settings})
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    operations, left_out = read_operations(OpenApiDocument(data), api.settings)
    tools = [OperationTool(o.id, api, o, operations) for o in operations]
    return operations, tools, left_out


def request(path, described, arguments, method="post", settings=(), **more):
    """As the service makes it: after repair and validation."""
    content = document({path: {method: described}}, **more)
    [made], [tool], _ = read(content, **dict(settings))
    action = tool.actions[""]
    sent = build_request(made, tool.validate(action, tool.repair(action, arguments, [])), {})
    sent.read()
    return sent


LIST, COLOUR = ["a,b", "c"], {"R": 1, "G": 2}


@pytest.mark.parametrize(
    ("how", "value", "target"),
    [
        ({}, "a&b=c #é", "/x?v=a%26b%3Dc%20%23%C3%A9"),
        ({}, True, "/x?v=true"),
        ({}, LIST, "/x?v=a%2Cb&v=c"),
        ({"explode": False}, LIST, "/x?v=a%2Cb,c"),
        ({"style": "spaceDelimited"}, LIST, "/x?v=a%2Cb%20c"),
        ({"style": "pipeDelimited"}, LIST, "/x?v=a%2Cb|c"),
        ({}, COLOUR, "/x?R=1&G=2"),
        ({"explode": False}, COLOUR, "/x?v=R,1,G,2"),
        ({"style": "deepObject"}, COLOUR, "/x?v%5BR%5D=1&v%5BG%5D=2"),
        ({"content": {"application/json": {}}}, {"R": 1}, "/x?v=%7B%22R%22%3A1%7D"),
        ({"in": "path"}, "a/b?c#d@e%2e", "/x/a%2Fb%3Fc%23d%40e%252e"),
        ({"in": "path"}, LIST, "/x/a%2Cb,c"),
        ({"in": "path", "explode": True}, COLOUR, "/x/R=1,G=2"),
        ({"in": "path", "style": "label", "explode": True}, LIST, "/x/.a%2Cb.c"),
        ({"in": "path", "style": "matrix", "explode": True}, LIST, "/x/;v=a%2Cb;v=c"),
        ({"in": "path", "style": "matrix", "explode": True}, COLOUR, "/x/;R=1;G=2"),
    ],
)
def test_a_parameter_is_sent_in_its_style(how, value, target):
    described = operation("o", {**parameter("v", schema={"title": "Any"}), **how})
    sent = request("/x/{v}" if how.get("in") else "/x", described, {"v": value})
    assert str(sent.url) == BASE + target


@given(st.text() | st.text("./\\%2e@:?#;"), st.sampled_from(["simple", "label"]))
def test_no_text_leaves_its_place_in_the_path(text, style):
    described = operation("o", parameter("id", "path", style=style))
    try:
        url = request("/{id}/end", described, {"id": text}).url
    except ToolError as error:
        assert error.code == "INVALID_ARGUMENTS"
    else:
        _, first, middle, last = url.raw_path.decode().split("/")
        assert (url.host, first, last, url.query) == ("shop.example", "v1", "end", b"")
        assert middle and not {".", ".."} & set(url.path.split("/"))


@pytest.mark.parametrize(
    ("path", "id"), [("/items/all", "all"), ("/items/{id}/pin", "5/pin"), ("/items/{id}:x", "5:x")]
)
def test_an_argument_cannot_reach_another_operation(path, id):
    paths = {"/items/{id}": {"delete": operation("one")}, path: {"delete": operation("other")}}
    _, [one, _], _ = read(document(paths))
    assert one.validate(one.actions[""], {"id": "group/5"})
    with pytest.raises(ToolError, match="another operation"):
        one.validate(one.actions[""], {"id": id})


def test_what_the_operator_sets_is_no_argument():
    headers = ["Host", "authorization", "X-Tenant", "X-Key", "X-HTTP-Method-Override", "X-Note"]
    declared = [parameter(name, "header") for name in headers]
    declared += [parameter("token"), parameter("filter", schema={"type": "object"})]
    schemes = {"securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "x-key"}}}
    settings = {"headers": {"x-tenant": "a"}, "base_url": f"{BASE}?token=t"}

    def send(**arguments):
        return request(
            "/x", operation("o", *declared), arguments, "get", settings, components=schemes
        )

    sent = send(**{"X-Note": "hi", "filter": {"a": 1}})
    assert (sent.headers["X-Note"], sent.url.query) == ("hi", b"token=t&a=1")
    refused = [{name: "x"} for name in [*headers[:-1], "token"]]
    for arguments in [*refused, {"X-Note": "a\r\nHost: b"}, {"filter": {"token": "mine"}}]:
        with pytest.raises(ToolError):
            send(**arguments)


SHARED = {
    "Id": {**NUMBER, "readOnly": True},
    "Named": fields("id", "name", id={"$ref": "#/components/schemas/Id"}, name=TEXT),
    "Node": fields(
        label={"$ref": "#/components/schemas/Label", "nullable": True},
        next={"$ref": "#/components/schemas/Node"},
    ),
    "Pet": {**fields("kind", kind=TEXT), "oneOf": [{"$ref": "#/components/schemas/Cat"}]},
    "Cat": {"allOf": [{"$ref": "#/components/schemas/Pet"}, fields(lives=NUMBER)]},
    "Label": {**TEXT, "maxLength": 3},
}
NAMED, NODE, PET = ({"$ref": f"#/components/schemas/{name}"} for name in ("Named", "Node", "Pet"))


@pytest.mark.parametrize(
    ("schema", "arguments", "body", "bad"),
    [
        (NAMED, {"name": "a"}, ..., {"name": "a", "id": 1}),
        ({"allOf": [NAMED, fields("n", n=NUMBER)]}, {"name": "a", "n": 1}, ..., {"n": 1}),
        ({"oneOf": [NAMED, fields("n", n=NUMBER)]}, {"n": 1}, ..., {"n": "x"}),
        (NODE, {"next": {"next": {"label": None}}}, ..., {"next": {"next": {"label": "long"}}}),
        (fields(due={**TEXT, "nullable": True, "default": None}), {"due": None}, ..., {"due": []}),
        (PET, {"kind": "cat", "lives": 9}, ..., {"lives": 9}),
        (fields(of=PET), {"of": {"kind": "cat"}}, ..., {"of": {"kind": "cat", "lives": "x"}}),
        (fields(of=NAMED), {"of": {"name": "a"}}, ..., {"of": {}}),
        ({**fields(a=TEXT), "additionalProperties": NUMBER}, {"b": 1}, ..., {"b": "x"}),
        ({"type": "array", "items": NUMBER}, {"body": [1]}, [1], {"body": ["x"]}),
        ({"type": "object"}, {"body": {"a": None}}, {"a": None}, {}),
        (fields(n={"minimum": None, "maximum": "10"}), {"n": 10}, ..., {"n": 11}),
        (fields(a=TEXT), {}, {}, {"b": 1}),
    ],
)
def test_a_bodys_fields_are_the_arguments(schema, arguments, body, bad):
    def send(arguments):
        described = operation("o", body=schema)
        return request("/x", described, arguments, version="3.0.3", components={"schemas": SHARED})

    sent = send(arguments)
    assert json.loads(sent.content) == (arguments if body is ... else body)
    assert sent.headers["Content-Type"] == "application/json"
    with pytest.raises(ToolError):
        send(bad)


def test_an_optional_body_is_whole_or_absent():
    described = operation("o", body=fields("a", a=TEXT, b=TEXT))
    described["requestBody"]["required"] = False
    assert request("/x", described, {}).content == b""
    with pytest.raises(ToolError, match="'a' is required"):
        request("/x", described, {"b": "x"})


def test_one_name_in_three_places_is_three_arguments():
    described = operation("o", parameter("id"), parameter("id", "path"), body=fields(id=TEXT))
    sent = request("/x/{id}", described, {"id": "1", "query_id": "2", "body_id": "3"})
    assert (sent.url.raw_path, sent.content) == (b"/v1/x/1?id=2", b'{"id":"3"}')


def test_forms_and_uploads():
    form = fields(a=TEXT, tags={"type": "array"}, meta={"type": "object"})
    arguments = {"a": "x&y", "tags": [1, 2], "meta": {"k": [True]}}
    sent = request("/x", operation("o", body=form, media=FORM), arguments)
    assert sent.content == b"a=x%26y&tags=1&tags=2&meta%5Bk%5D%5B0%5D=true"
    sent = request("/x", operation("o", body=TEXT, media="text/csv"), {"body": "a,b"})
    assert (sent.headers["Content-Type"], sent.content) == ("text/csv", b"a,b")


def test_an_empty_value_is_sent_as_empty():
    form = fields(rates={"type": "array"}, meta={"type": "object"}, more={"type": "object"})
    described = operation("o", parameter("ids", schema={"type": "array"}), body=form, media=FORM)
    sent = request("/x", described, {"ids": [], "rates": [], "meta": {}, "more": {"tags": []}})
    assert (sent.url.query, sent.content) == (b"ids=", b"rates=&meta=&more%5Btags%5D=")


BINARY = {**TEXT, "format": "binary"}


@pytest.mark.parametrize(
    ("schema", "encoding", "arguments", "parts"),
    [
        ({"type": "object"}, {}, {"a": {"b": 1}}, [("a", None, "application/json", '{"b":1}')]),
        (
            {"type": "array"},
            {"contentType": "application/json"},
            {"a": [1, 2]},
            [("a", None, "application/json", "[1,2]")],
        ),
        (
            {"type": "object"},
            {"style": "deepObject"},
            {"a": {"b": "&"}},
            [("a[b]", None, None, "&")],
        ),
        ({"type": "array"}, {}, {"a": []}, [("a", None, None, "")]),
    ],
)
def test_each_part_has_its_name_and_type(schema, encoding, arguments, parts):
    described = operation("o", body=fields(a=schema), media=MULTIPART)
    described["requestBody"]["content"][MULTIPART]["encoding"] = {"a": encoding}
    sent = request("/x", described, arguments)
    head = f"Content-Type: {sent.headers['Content-Type']}\r\n\r\n".encode()
    assert parts == [
        (
            part.get_param("name", header="Content-Disposition"),
            part.get_filename(),
            part["Content-Type"],
            part.get_payload(),
        )
        for part in message_from_bytes(head + sent.content).get_payload()
    ]


@pytest.mark.parametrize(
    ("declared", "sent"),
    [
        ("image/png, image/jpeg", "image/jpeg"),
        ("application/pdf, image/*", "image/jpeg"),
        ("image/pjpeg", "image/pjpeg"),
    ],
)
def test_a_file_keeps_its_own_type_if_that_is_among_the_declared(declared, sent):
    described = operation("o", body=fields(a=BINARY), media=MULTIPART)
    described["requestBody"]["content"][MULTIPART]["encoding"] = {"a": {"contentType": declared}}
    [made], _, _ = read(document({"/x": {"post": described}}))
    body = build_request(made, {"a": File(b"x", "image/jpeg", "a.jpg")}, {}).read()
    assert f"Content-Type: {sent}\r\n".encode() in body


@pytest.mark.parametrize(
    ("body", "media", "takes"),
    [
        (fields(body=BINARY), MULTIPART, "The path"),
        (BINARY, "image/png", "The path"),
        (BINARY, "text/csv", "The content"),
    ],
)
def test_an_upload_says_what_it_takes(body, media, takes):
    _, [tool], _ = read(document({"/x": {"post": operation("o", body=body, media=media)}}))
    assert tool.definition()["parameters"]["properties"]["body"]["description"].startswith(takes)


def test_operations_share_their_schemas_and_each_user_of_a_broken_one_is_left_out():
    broken = {"$ref": "#/components/schemas/Broken"}
    bodies = {"a": NODE, "b": NODE, "c": broken, "d": broken}
    paths = {f"/{id}": {"post": operation(id, body=fields(of=of))} for id, of in bodies.items()}
    schemas = {**SHARED, "Broken": fields(next={"$ref": "#/missing"})}
    [a, b], _, left_out = read(document(paths, components={"schemas": schemas}))
    assert a.schema["$defs"] is b.schema["$defs"] and len(left_out) == 2


def test_a_shared_schema_is_shown_as_if_each_operation_had_its_own():
    refs = [{"$ref": f"#/components/schemas/S{n}"} for n in range(12)]
    schemas = {f"S{n}": fields(a=refs[n - 1], b=refs[n * 5 % 12]) for n in range(12)}
    paths = {f"/{n}": {"post": operation(str(n), body=ref)} for n, ref in enumerate(refs)}
    operations, _, _ = read(document(paths, components={"schemas": schemas}))
    assert [each.simplified for each in operations] == [simplify(o.schema) for o in operations]


def test_what_is_pinned_of_an_operation_holds_only_its_own_schemas():
    paths = {f"/{n}": {"post": operation(str(n), body=of)} for n, of in enumerate([NODE, NAMED])}
    _, [node, named], _ = read(document(paths, components={"schemas": SHARED}))
    assert "maxLength" in str(node.listed) and "maxLength" not in str(named.listed)


@pytest.mark.parametrize(
    ("path", "odd"),
    [
        ("/odd", operation("odd", body={"$ref": "#/missing"})),
        ("/odd", operation("odd", body=fields(a={"$ref": "other.yaml#/A"}))),
        ("/odd", operation("odd", {"$ref": "#/paths/~1odd/post/parameters/0"})),
        ("/odd", operation("odd", {"in": "query"})),
        ("/odd", operation("odd", parameter("a", "body"))),
        ("/odd", {"parameters": 5}),
        ("/odd", "text"),
        ("@other.example/", operation("odd")),
    ],
)
def test_an_odd_operation_costs_only_itself(path, odd):
    operations, _, [why] = read(document({path: {"post": odd}, "/x": {"get": operation("good")}}))
    assert [each.id for each in operations] == ["good"]
    assert why.startswith(f"POST {path}: ")


def test_each_operation_gets_a_name_of_its_own():
    paths = {"/a/{id}": {"get": {}, "put": operation("o")}, "/b": {"get": operation("o")}}
    assert [each.id for each in read(document(paths))[0]] == ["get_a_id", "o", "o_get_b"]


@pytest.mark.parametrize(
    ("servers", "base"),
    [
        (None, "https://docs.example/"),
        ([{"url": "/v2"}], "https://docs.example/v2"),
        (
            [{"url": "https://{r}.example", "variables": {"r": {"default": "docs"}}}],
            "https://docs.example",
        ),
    ],
)
def test_without_base_url_the_document_names_the_server(servers, base):
    content = document({"/x": {"get": operation("o")}}, servers=servers)
    [made], _, _ = read(content, base_url="", openapi="https://docs.example/api/spec.json")
    assert str(made.base) == base


@pytest.mark.parametrize(
    "url",
    ["https://api.example", "//api.example/v1", "http://docs.example", "https://docs.example:8"],
)
def test_a_fetched_document_cannot_send_calls_to_another_origin(url):
    elsewhere = {"servers": [{"url": url}]}
    paths = {"/a": {"get": operation("a", **elsewhere)}, "/b": {"get": operation("b"), **elsewhere}}
    fetched = {"openapi": "https://docs.example/spec.json"}
    for content in (document(paths), document({"/c": {"get": {}}}, **elsewhere)):
        operations, _, left_out = read(content, base_url="", **fetched)
        assert not operations and all("Set base_url" in why for why in left_out)
        assert {str(each.base) for each in read(content, **fetched)[0]} == {BASE}


def test_yaml_is_read_as_openapi_means_it():
    words = ["no", "on", "=", "2024-01-01", "007", "1:30"]
    content = document({"/x": {"get": operation("o", parameter("a", schema={"enum": words}))}})
    text = yaml.safe_dump(content).replace("'", "")
    [made], _, _ = read(text.encode("utf-16"))
    assert made.schema["properties"]["a"]["enum"] == words


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "not an OpenAPI 3"),
        ("<!doctype html><title>Log in</title>", "not an OpenAPI 3"),
        ('{"swagger": "2.0"}', "Swagger 2.0"),
        ('{"openapi": "3.0.0"}', "paths"),
        ('{"openapi": "3.0.0",\n"paths": {', "Line 3"),
        ("a: " + "[" * 100_000, "too deep|nesting depth"),
        ("[" * 100_000, "not valid"),
        (ALIASES, "aliases"),
        ("a: &a [*a]", "aliases"),
    ],
    ids=range(9),
)
def test_what_is_no_document_is_refused_with_the_cause(text, says):
    with pytest.raises(DocumentError, match=says):
        OpenApiDocument(text.encode())


def test_a_parameter_stays_although_responses_share_its_read_only_schema():
    described = operation("o", parameter("id", "path", {"$ref": "#/components/schemas/Id"}))
    sent = request("/x/{id}", described, {"id": 5}, components={"schemas": SHARED})
    assert sent.url.path == "/v1/x/5"
