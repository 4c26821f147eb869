"""A mounted API, called through a running service."""

import gzip
import json
import time
from base64 import b64decode

import pytest

from tests.api.dialects.providers import FORMATS, check
from tests.harness import Site, eventually
from tests.sources.openapi.server import (
    NUMBER,
    TEXT,
    Recorder,
    document,
    fields,
    operation,
    parameter,
)
from toolcrib.sources.openapi.operations import MULTIPART

TOKEN = "shop-token-5f1c9a"
PNG = b"\x89PNG\r\n\x1a\n\x00\xff"
FILES = {"type": "array", "items": {**TEXT, "format": "binary"}}
SHOP = document(
    {
        "/items/{id}": {
            "parameters": [parameter("id", "path")],
            "get": operation(
                "getItem",
                parameter("$top", schema=NUMBER),
                summary="One item.",
                responses={"200": {"headers": {"ETag": {}, "Set-Cookie": {}}}},
            ),
            "put": operation("putItem", body=fields(id=TEXT, name=TEXT)),
            "delete": operation("deleteItem"),
        },
        "/refunds": {"post": operation("refund", body=fields("amount", amount=NUMBER))},
        "/sheets": {"post": operation("upload", body=fields(files=FILES), media=MULTIPART)},
        "/logo": {"put": operation("logo", body=TEXT, media="image/*")},
        "/odd": {"post": operation("odd", body={"$ref": "#/missing"})},
    }
)


@pytest.fixture(scope="module")
def api():
    with Recorder() as server:
        server.replies["/openapi.json"] = 200, {}, SHOP
        yield server


@pytest.fixture(scope="module")
def elsewhere():
    with Recorder() as server:
        server.replies["/openapi.json"] = 200, {}, SHOP
        yield server


@pytest.fixture(scope="module")
def shop(tmp_path_factory, api, elsewhere):
    secret = {"Authorization": "Bearer ${SHOP_TOKEN}"}
    filed = {"openapi": "apis/shop.json", "base_url": api.url}
    apis = {
        "shop": {
            "openapi": f"{api.url}/openapi.json",
            "headers": secret,
            "description": "Our shop.",
        },
        "hosted": {**filed, "openapi": f"{elsewhere.url}/openapi.json", "headers": secret},
        "mine": {**filed, "headers": {"X-User": "{user}"}, "prefix": "my_", "timeout_seconds": 1},
        "edited": {**filed, "openapi": "apis/edited.yaml", "prefix": ""},
        "late": {"openapi": f"{api.url}/late.json"},
        "unset": {**filed, "headers": {"X-Key": "${SHOP_UNSET}"}},
        "writable": {**filed, "openapi": "workspaces/a/shop.json"},
    }
    api.replies["/late.json"] = 503, {}, b""
    site = Site(tmp_path_factory.mktemp("home"), settings={"apis": apis}, env={"SHOP_TOKEN": TOKEN})
    for name in ("apis/shop.json", "apis/edited.yaml", "workspaces/a/shop.json"):
        site.write(name, json.dumps(SHOP))
    yield site.start()
    site.stop()


def test_operations_are_tools_that_every_provider_takes(shop):
    agent = shop.agent(allowed_tools=["shop__*"])
    tools = agent.tools()
    ids = ("getItem", "putItem", "deleteItem", "refund", "upload", "logo")
    assert list(tools) == [f"shop__{id}" for id in ids]
    assert tools["shop__getItem"]["description"] == "Our shop.\nOne item."
    for format in FORMATS:
        for definition in shop.get(f"/profiles/{agent.id}/tools", format=format):
            check(definition, format)


def test_a_get_is_a_read(shop, api):
    assert shop.agent().ok("shop__getItem", id=5, top="2") == {"fine": True}
    method, target, headers, _ = next(each for each in api.seen[::-1] if "/items" in each.target)
    assert (method, target) == ("GET", "/items/5?%24top=2")
    assert headers["authorization"] == f"Bearer {TOKEN}" and "idempotency-key" not in headers


def test_an_answer_with_more_values_than_the_profile_allows_is_refused(shop, api):
    api.replies["/items/many"] = 200, {}, [0] * 2000
    assert shop.agent().ok("shop__getItem", id="many") == [0] * 2000
    limited = shop.agent(policy={"max_json_values": 1000})
    assert limited.fails("shop__getItem", id="many")["error"] == "TOO_LARGE"


def last(api, path):
    return next(each for each in api.seen[::-1] if each.target.startswith(path))


def test_a_compressed_answer_is_read_and_its_inflated_size_counts(shop, api):
    agent, packed = shop.agent(), {"Content-Encoding": "gzip"}
    api.replies["/items/small"] = 200, packed, gzip.compress(b"[1]")
    api.replies["/items/bomb"] = 200, packed, gzip.compress(b" " * 21 * 2**20, 1)
    assert agent.ok("shop__getItem", id="small") == [1]
    refusal = agent.fails("shop__getItem", id="bomb")
    assert (refusal["error"], refusal["status"]) == ("TOO_LARGE", 200)


def test_any_other_method_is_recorded_first_and_sent_once(shop, api):
    def on_record(seen):
        return 201, {}, shop.get(f"/operator/calls/{seen.headers['idempotency-key']}")["state"]

    api.replies["/refunds"], agent = on_record, shop.agent()
    reply = agent.call("shop__refund", key="k", amount=5)
    assert reply["result"] == "running"
    assert last(api, "/refunds").headers["idempotency-key"] == reply["call_id"]
    assert agent.call("shop__refund", key="k", amount=5) == reply
    assert sum(each.target == "/refunds" for each in api.seen) == 1


def test_an_error_keeps_its_status_and_body_but_no_secret(shop, api):
    api.replies["/items/busy"] = lambda seen: (429, {"Retry-After": "7"}, {"got": seen.headers})
    result = shop.agent().fails("shop__getItem", id="busy")
    assert (result["status"], result["retry_after"]) == (429, "7")
    assert "[redacted]" in result["body"]["got"]["authorization"]
    assert TOKEN not in json.dumps(result) + shop.log()


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        ((204, {}, b""), {"status": 204}),
        ((200, {"Content-Type": "text/plain; charset=latin-1"}, b"th\xe9"), "thé"),
        ((200, {"Content-Type": "text/plain"}, b"007"), "007"),
        ((200, {}, b"not JSON"), "not JSON"),
        (
            (201, {"Location": "/orders/77"}, b""),
            {"status": 201, "headers": {"location": "/orders/77"}},
        ),
        (
            (200, {"Link": f"</?key={TOKEN}>; rel=next", "X-Total-Count": "9"}, [1]),
            {
                "status": 200,
                "headers": {"link": "</?key=[redacted]>; rel=next", "x-total-count": "9"},
                "body": [1],
            },
        ),
        ((200, {"ETag": "v7"}, [1]), {"status": 200, "headers": {"etag": "v7"}, "body": [1]}),
        ((200, {"Set-Cookie": "a=b", "X-RateLimit-Total": "9", "X-Other": "1"}, [1]), [1]),
        ((200, {}, {TOKEN: [f"a {TOKEN}"]}), {"[redacted]": ["a [redacted]"]}),
    ],
)
def test_a_reply_is_the_result(shop, api, reply, result):
    api.replies["/items/any"] = reply
    assert shop.agent().ok("shop__getItem", id="any") == result


def test_a_binary_reply_is_a_file_that_a_model_can_see(shop, api):
    named = {"Content-Type": "image/png", "Content-Disposition": 'inline; filename="../a.png"'}
    api.replies["/items/photo"], agent = (200, named, PNG), shop.agent(vision=True)
    [file] = agent.call("shop__getItem", id="photo")["files"]
    assert (file["name"], file["media_type"], b64decode(file["data"])) == (
        "a.png",
        "image/png",
        PNG,
    )
    _, shown = agent.turn([{"id": "photo"}], tool="shop__getItem").json()
    assert shown["content"][1]["image_url"]["url"] == f"data:image/png;base64,{file['data']}"


def test_an_upload_takes_a_workspace_path_and_is_judged_as_read_file(shop, api):
    secret = {"tools": ["read_file"], "when": "args.path == '.env'", "then": "deny"}
    ann = shop.agent(per_user=True, rules=[secret]).as_user("ann")
    for name in ("logo.png", ".env"):
        ann.request("PUT", f"files/{name}", content=PNG)
    ann.ok("shop__upload", files=["logo.png"])
    assert b'filename="logo.png"\r\nContent-Type: image/png\r\n\r\n' + PNG in api.seen[-1].body
    ann.ok("shop__logo", body="logo.png")
    assert (api.seen[-1].headers["content-type"], api.seen[-1].body) == ("image/png", PNG)
    for path in ("./.env", "/etc/passwd"):
        assert ann.fails("shop__logo", body=path)["error"] == "PERMISSION_DENIED"
    assert ann.as_user("bo").fails("shop__logo", body="logo.png")["error"] == "NOT_FOUND"
    blind = shop.agent(allowed_tools=["shop__*"])
    assert blind.fails("shop__logo", body="logo.png")["tool"] == "read_file"


def test_credentials_go_to_the_api_alone(shop, api, elsewhere):
    api.replies["/items/moved"] = 302, {"Location": f"{elsewhere.url}/there"}, b""
    result = shop.agent().fails("hosted__getItem", id="moved")
    assert (result["status"], result["location"]) == (302, f"{elsewhere.url}/there")
    assert [each.target for each in elsewhere.seen] == ["/openapi.json"]
    assert TOKEN not in str(elsewhere.seen)


def test_the_user_is_passed_on_and_no_cookie_is(shop, api):
    api.replies["/items/me"], agent = (200, {"Set-Cookie": "session=ann"}, {}), shop.agent()
    for user in ("ann", "%C3%85se%0D%0A"):
        assert agent.post("my_getItem", {"id": "me"}, {"Toolcrib-User": user}).json()["ok"]
        headers = last(api, "/items/me").headers
        assert headers["x-user"] == user and "cookie" not in headers
    assert "Toolcrib-User" in agent.fails("my_getItem", id="me")["message"]


def test_a_call_that_cannot_fill_a_header_is_not_held_and_a_check_denies_it(shop):
    agent = shop.agent(require_approval=["my_getItem"])
    assert agent.fails("my_getItem", id="me")["error"] == "PERMISSION_DENIED"
    path, trial = f"/operator/profiles/{agent.id}/check", {"tool": "my_getItem"}
    trials = (trial | {"arguments": {"id": "me"}, "user": user} for user in (None, "ann"))
    assert [shop.http.post(path, json=it).json()["decision"] for it in trials] == ["deny", "ask"]


def test_a_slow_or_broken_answer_says_what_may_have_happened(shop, api):
    api.replies |= {"/items/slow": lambda _: time.sleep(2), "/items/cut": lambda _: None}
    agent = shop.agent()
    slow = agent.post("my_getItem", {"id": "slow"}, {"Toolcrib-User": "ann"}).json()
    assert slow["result"]["error"] == "TIMEOUT"
    assert agent.fails("shop__getItem", id="cut")["error"] == "UNAVAILABLE"
    assert agent.fails("shop__deleteItem", id="cut")["error"] == "OUTCOME_UNKNOWN"


def test_restrictions_hold_under_an_empty_prefix(shop):
    agent = shop.agent(allowed_tools=["*", "!delete*"], require_approval=["refund"])
    assert "getItem" in (tools := agent.tools()) and "deleteItem" not in tools
    for name in ("deleteItem", "edited__deleteItem"):
        assert agent.fails(name, id="1")["error"] == "TOOL_NOT_ALLOWED"
    assert agent.ok("refund", amount=1)["status"] == "pending_approval"
    assert shop.agent(allowed_tools=["*", "!bsah"]).post("echo", {}).status_code == 503


def test_a_misspelt_approval_stops_its_mount_and_no_other(shop):
    agent = shop.agent(require_approval=["shop__refnud"])
    refused = agent.fails("shop__getItem", id="1")
    assert refused["error"] == "UNAVAILABLE" and "Did you mean 'shop__refund'" in refused["message"]
    agent.ok("getItem", id="1")


def test_a_fixed_argument_holds_in_each_of_its_places(shop, api):
    agent = shop.agent(arguments={"shop__putItem": {"id": "own"}})
    assert agent.fails("shop__putItem", body_id="other")["error"] == "PERMISSION_DENIED"
    agent.ok("shop__putItem", name="n")
    assert last(api, "/items/own").body == b'{"name":"n"}'


def test_an_edited_document_is_followed_and_replaces_no_tool(shop):
    agent = shop.agent()
    paths = {f"/{id}": {"get": operation(id)} for id in ("echo", "shop__refund", "ping")}
    shop.write("apis/edited.yaml", json.dumps(document(paths)))
    eventually(lambda: "ping" in agent.tools())
    assert agent.ok("echo", message="a") == "a"
    assert agent.tools()["shop__refund"]["description"].startswith("Our shop.")
    eventually(lambda: "Left out 'echo', as another tool has that name" in shop.log())
    shop.write("apis/edited.yaml", json.dumps(SHOP))
    eventually(lambda: "getItem" in agent.tools())


@pytest.mark.slow
def test_faults_are_named_and_stop_no_other_api(shop, api):
    agent = shop.agent()
    assert agent.fails("late__getItem", id="1")["error"] == "UNAVAILABLE"
    found = json.loads(shop.run("doctor", "--json", check=False).stdout)
    said = {(each["subject"], each["level"]): each["detail"] for each in found}
    assert said["API shop", "ok"] == "Gives 6 tools."
    assert "POST /odd" in said["API shop", "warning"]
    assert "HTTP 503" in said["API late", "failure"]
    assert "SHOP_UNSET" in said["API unset", "failure"]
    assert "outside workspaces/" in said["API writable", "failure"]
    api.replies["/late.json"] = 200, {}, SHOP
    eventually(lambda: agent.call("late__getItem", id="1")["ok"])
