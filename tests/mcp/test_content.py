"""What a mounted server gives, as clients and models get it."""

import json
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest
from mcp import Client, MCPError, types
from PIL import Image

from tests.harness import eventually, in_parallel
from tests.mcp.peers import over_http, post, talk
from tests.mcp.shop_server import CONTENT, IMAGE, NAMES, NOTE, PNG, text
from toolcrib.sources.mcp.results import blocks_of, result_of

MIXED = "test_multiple_content_types"


def content(agent, name, headers=None):
    return post(agent, "tools/call", {"name": name}, headers).json()["result"]["content"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_content_of_every_kind_arrives_as_it_does_directly(gateway, shop_url, mode):
    direct = talk(Client(shop_url, mode=mode), lambda client: client.call_tool(MIXED))
    for name in (f"shop__{MIXED}", f"old_{MIXED}"):
        through = talk(over_http(gateway.agent(), mode), lambda c, name=name: c.call_tool(name))
        *blocks, note = through.content
        assert blocks == direct.content and "image-1.png is saved as downloads/" in note.text


def test_over_http_the_bytes_are_files_and_stay_out_of_the_log(gateway):
    reply = gateway.agent().call(f"shop__{MIXED}")
    names = ["image-1.png", "audio-2.wav", "static-binary"]
    assert [file["name"] for file in reply["files"]] == names
    assert b64decode(reply["files"][0]["data"]) == b64decode(PNG)
    assert all(part in reply["result"] for part in [*names, "Before", NOTE["text"], "[hours]"])
    assert PNG[:20] not in str(gateway.get(f"/operator/calls/{reply['call_id']}"))


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_an_image_too_tall_for_a_provider_is_scaled(format):
    Image.new("L", (128, 9516)).save(tall := BytesIO(), format)
    data = b64encode(tall.getvalue()).decode()
    given = {"type": "image", "mimeType": f"image/{format.lower()}", "data": data}
    result = result_of({"content": [given]}, lambda value: value)
    [block] = blocks_of(result.value, result.files, result.structured)
    scaled = Image.open(BytesIO(b64decode(block["data"])))
    assert (scaled.height, scaled.get_format_mimetype()) == (1568, block["mimeType"])


def test_a_client_gets_the_servers_own_schema_less_fixed_arguments(gateway, shop_url):
    def schema(agent):
        [tool] = post(agent, "tools/list", {}).json()["result"]["tools"]
        return tool["inputSchema"]

    listed = talk(Client(shop_url), lambda client: client.list_tools()).tools
    own = next(tool.input_schema for tool in listed if tool.name == "ship")
    assert "$defs" in own and schema(gateway.agent(allowed_tools=["shop__ship"])) == own
    fixed = schema(
        gateway.agent(allowed_tools=["shop__ship"], arguments={"shop__ship": {"by": "a"}})
    )
    assert fixed == {**own, "properties": {"to": own["properties"]["to"]}, "required": ["to"]}


def test_a_repeat_and_an_approved_call_give_the_same_blocks(gateway):
    agent, key = gateway.agent(allowed_tools=["shop__*"]), {"Idempotency-Key": "once"}
    assert [content(agent, f"shop__{MIXED}", key) for _ in range(2)] == [CONTENT[MIXED]] * 2

    agent.change(require_approval=["shop__*"], policy={"approval_wait_seconds": 60})
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(content, agent, f"shop__{MIXED}")
        [held] = eventually(lambda: gateway.get("/operator/approvals", profile=agent.id)["items"])
        gateway.http.post(f"/operator/approvals/{held['call_id']}/approve").raise_for_status()
        assert waiting.result() == CONTENT[MIXED]


def test_an_own_tools_files_are_blocks(gateway):
    said, sound, table = content(gateway.agent(), "draw")
    assert "a.wav" in said["text"]
    assert sound == {"type": "audio", "mimeType": "audio/wav", "data": "YQ=="}
    assert table["resource"]["uri"].endswith("/a%20b.csv")
    assert b64decode(table["resource"]["blob"]) == b"1,2"


def test_structured_data_comes_with_its_schema_and_hints(gateway):
    async def find(client):
        [tool] = (await client.list_tools()).tools
        return tool, await client.call_tool("shop__find")

    agent = gateway.agent(allowed_tools=["shop__find"])
    tool, found = talk(over_http(agent), find)
    assert (tool.title, tool.output_schema) == ("Find names", NAMES)
    assert tool.description == "Our shop.\nA test."
    assert (tool.annotations.idempotent_hint, tool.annotations.open_world_hint) == (True, False)
    assert found.structured_content == {"names": ["Ann", "Bob"]}
    assert found.content[0].text == agent.ok("shop__find") == 'Found 2.\n{"names":["Ann","Bob"]}'

    # The client checks each result against the schema, and a held call has no such data.
    agent.change(require_approval=["shop__find"])
    assert "pending_approval" in talk(over_http(agent), find)[1].content[0].text


LONG = "All the text of a file, which some servers give twice."


@pytest.mark.parametrize(
    ("blocks", "data", "added"),
    [
        ([text('{\n  "a": 1\n}')], {"a": 1}, None),
        ([text("Hello")], {"result": "Hello"}, None),
        ([text("5")], {"result": "5"}, None),
        ([text("1"), text("2")], {"result": [1, 2]}, None),
        ([IMAGE], {"content": [IMAGE]}, None),
        ([text("Found 12.")], {"a": 1, "b": 2}, '{"a":1,"b":2}'),
        ([text("1")], {"paid": True}, '{"paid":true}'),
        ([text(LONG)], {"path": "a", "text": LONG}, '{"path":"a","text":"[as above]"}'),
        ([IMAGE], {"png": PNG, "width": 1}, '{"png":"[as above]","width":1}'),
    ],
)
def test_structured_data_is_in_the_text_once(blocks, data, added):
    plain = result_of({"content": blocks}, lambda value: value).value
    result = result_of({"content": blocks, "structuredContent": data}, lambda value: value)
    assert result.value == (f"{plain}\n{added}" if added else plain)
    assert result.structured["structuredContent"] == data


@pytest.mark.parametrize("server", ["new", "crashy"])
def test_an_odd_tool_costs_only_itself_in_either_revision(gateway, server):
    agent = gateway.agent(allowed_tools=[f"{server}__*"])
    names = [f"{server}__{name}" for name in ("good", "empty", "bare", "php", "hinted")]
    assert list(agent.tools()) == names
    assert {agent.ok(name) for name in names} == {'ran\n{"type":"video"}'}
    assert "nameless" in gateway.log()
    assert f"'{server}' is down" not in gateway.log()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_instructions_are_those_of_the_servers_that_the_profile_reaches(gateway, mode):
    async def instructions(client):
        return client.instructions

    agent = gateway.agent(allowed_tools=["shop__find"])
    expected = "# shop (its names start with shop__)\n\nOur shop.\n\nPrices are in euros."
    assert talk(over_http(agent, mode), instructions) == expected
    assert talk(over_http(gateway.agent(allowed_tools=["echo"]), mode), instructions) is None


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_resources_and_prompts_are_passed_on_and_on_record(gateway, mode):
    agent = gateway.agent(mcp={"resources": ["crashy", "shop"], "prompts": ["shop", "older"]})
    prompt = "test_prompt_with_arguments"

    async def conversation(client):
        uris = [each.uri for each in (await client.list_resources()).resources]
        assert uris == ["test://static-text", "test://static-binary"]
        assert (await client.read_resource(uris[1])).contents[0].blob == PNG
        assert "/7/" in (await client.read_resource("test://template/7/data")).contents[0].text
        with pytest.raises(MCPError, match="No such resource"):
            await client.read_resource("test://lost")
        names = {each.name for each in (await client.list_prompts()).prompts}
        assert {f"shop__{prompt}", f"old_{prompt}"} <= names
        filled = await client.get_prompt(f"old_{prompt}", {"a": "tea", "b": "milk"})
        assert filled.messages[0].content.text == "tea and milk"
        ref = types.PromptReference(name=f"shop__{prompt}")
        completed = await client.complete(ref, {"name": "a", "value": "Par"})
        assert completed.completion.values == ["Paris", prompt]
        return filled.meta["toolcrib/call_id"]

    last = talk(over_http(agent, mode), conversation)
    assert agent.state(last)["result"] == "tea and milk"
    rows = lambda: gateway.get("/operator/calls", profile=agent.id)["items"]  # noqa: E731
    eventually(lambda: len(rows()) == 4)
    assert [(row["tool"], row["ok"]) for row in rows()][::-1] == [
        *[("resources/read", ok) for ok in (True, True, False)],
        ("prompts/get", True),
    ]


@pytest.mark.parametrize(
    "profile", [{}, {"mcp": {"resources": "shop", "prompts": "*"}, "policy": {"stasis_mode": True}}]
)
def test_by_default_and_in_stasis_there_are_none(gateway, profile):
    agent = gateway.agent(**profile)
    assert post(agent, "resources/list").json()["result"] == {"resources": []}
    assert post(agent, "prompts/list").json()["result"] == {"prompts": []}
    ref = {"type": "ref/prompt", "name": "shop__test_simple_prompt"}
    for method, params in [
        ("resources/read", {"uri": NOTE["uri"]}),
        ("prompts/get", {"name": ref["name"]}),
        ("completion/complete", {"ref": ref, "argument": {"name": "a", "value": ""}}),
    ]:
        assert post(agent, method, params).json()["error"]["code"] == types.INVALID_PARAMS


def test_a_misspelt_exclusion_of_a_server_gives_no_prompts(gateway):
    def prompts(*names):
        agent = gateway.agent(mcp={"prompts": names})
        return post(agent, "prompts/list", {}).json()["result"]["prompts"]

    assert prompts("shop", "!older") and not prompts("shop", "older", "!odler")


def test_the_caller_and_the_trace_reach_the_servers_headers(gateway):
    agent, trace = gateway.agent(), "0af7651916cd43dd8448eb211c80319c"
    meta = {"toolcrib/user": "Zoë {conversation}", "toolcrib/conversation": "7"}
    meta["traceparent"] = f"00-{trace}-b7ad6b7169203331-01"
    result = post(agent, "tools/call", {"name": "named__headers", "_meta": meta}).json()["result"]
    got = json.loads(result["content"][0]["text"])
    assert got["x-user"] == "Zo%C3%AB%20%7Bconversation%7D"
    assert (got["x-chat"], got["x-region"]) == ("chat 7", "north")
    assert trace in got["traceparent"]
    assert trace in got["meta"]["traceparent"]
    assert "toolcrib/user" not in got["meta"]
    assert "needs a user" in agent.fails("named__headers")["message"]

    def user_seen(number):
        return json.loads(agent.as_user(str(number), "7").ok("named__headers"))["x-user"]

    assert in_parallel(user_seen, 12) == [str(number) for number in range(12)]


def test_meta_cannot_overrule_the_header(gateway):
    params = {"name": "runtime_info", "_meta": {"toolcrib/user": "bob"}}
    result = post(gateway.agent().as_user("ann"), "tools/call", params).json()["result"]
    assert result["isError"]
    assert "differs" in result["content"][0]["text"]
