import json

import httpx
import pytest

from tests.harness import eventually
from tests.mcp.peers import hints, over_http, post, talk


def call(agent, name, headers=None, **arguments):
    result = post(agent, "tools/call", {"name": name, "arguments": arguments}, headers).json()
    return result["result"]["isError"], json.loads(result["result"]["content"][0]["text"])


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_client_lists_and_calls(site, mode):
    agent = site.agent(allowed_tools=["echo", "memory.search"])

    async def conversation(client):
        listed = (await client.list_tools()).tools
        echoed = await client.call_tool("echo", {"message": 5})
        return listed, echoed, await client.call_tool("memory", {"action": "delete"})

    listed, echoed, denied = talk(over_http(agent, mode), conversation)
    assert {
        t.name: {"name": t.name, "description": t.description, "parameters": t.input_schema}
        for t in listed
    } == agent.tools()
    assert (echoed.is_error, echoed.content[0].text) == (False, "5")
    assert echoed.meta["toolcrib/repairs"] == ["message: read as string"]
    assert agent.state(echoed.meta["toolcrib/call_id"])["result"] == "5"
    assert denied.is_error
    assert json.loads(denied.content[0].text) == agent.fails("memory.delete")


def test_hints_follow_the_allowed_actions(plain_site):
    for allowed, expected in [
        ("memory.search", (True, False)),
        ("memory.search, memory.add", (False, False)),
        ("memory", (False, True)),
    ]:
        assert hints(plain_site.agent(allowed_tools=allowed)) == {"memory": expected}


def test_a_key_reaches_its_own_profile_alone(plain_site):
    mine, other = plain_site.agent(), plain_site.agent()
    key = plain_site.new_key(profile=mine.id)
    assert post(mine, "ping", headers=key).status_code == 200
    for method in ("ping", "tools/call"):
        assert post(other, method, {"name": "echo"}, key).status_code == 403
        assert post(mine, method, {"name": "echo"}, {"Authorization": ""}).status_code == 401


def test_a_foreign_web_page_is_refused(plain_site):
    response = post(plain_site.agent(), "ping", headers={"Origin": "https://example.com"})
    assert response.status_code == 403
    assert "cors.origins" in response.json()["message"]


def test_approval_idempotency_and_bursts_hold(plain_site):
    agent = plain_site.agent(require_approval=["echo"], burst={"allowed_tools": ["echo"]})
    failed, held = call(agent, "echo", message="later")
    assert (failed, held["status"]) == (False, "pending_approval")

    key = {"Idempotency-Key": "once"}
    first = call(agent, "task_inbox", key, action="add", task="sweep")
    assert not first[0]
    assert call(agent, "task_inbox", key, action="add", task="sweep") == first

    burst = {"Burst-Tick": "1"}
    assert call(agent, "memory", burst, action="recall")[1]["error"] == "TOOL_NOT_ALLOWED"
    assert len(post(agent, "tools/list", headers=burst).json()["result"]["tools"]) == 1


def test_the_model_hears_of_a_rate_limit(plain_site):
    agent = plain_site.agent(policy={"calls_per_minute": 1})
    failed, result = [call(agent, "runtime_info") for _ in range(3)][-1]
    assert (failed, result["error"]) == (True, "RATE_LIMITED")
    assert result["retry_after"] > 0


def test_a_client_that_left_claims_no_task(plain_site):
    agent = plain_site.agent()
    call(agent, "runtime_info")
    poll = {"name": "task_inbox", "arguments": {"action": "next", "wait_seconds": 30}}
    with pytest.raises(httpx.ReadTimeout):
        post(agent, "tools/call", poll, timeout=1)

    def ended():
        return plain_site.get("/operator/calls", profile=agent.id, tool="task_inbox")["items"]

    assert eventually(ended, 20)[0]["ok"]
    agent.ok("task_inbox.add", task="sweep")
    assert "sweep" in str(agent.ok("task_inbox.next"))


MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
ROUTING = {"Mcp-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "echo"}


@pytest.mark.parametrize(
    ("headers", "meta", "status"),
    [
        ({}, {}, 200),
        ({"Mcp-Protocol-Version": "2025-11-25"}, {"progressToken": 1}, 200),
        (ROUTING, MODERN, 200),
        (ROUTING, {}, 400),
        ({**ROUTING, "Mcp-Name": "other"}, MODERN, 400),
        ([*ROUTING.items(), ("Mcp-Name", "echo")], MODERN, 400),
        ({"Mcp-Protocol-Version": "1999-01-01"}, {}, 400),
        ({"Accept": "text/html"}, {}, 406),
        ({"Content-Type": "text/plain"}, {}, 400),
    ],
)
def test_each_revision_is_held_to_its_headers(plain_site, headers, meta, status):
    params = {"name": "echo", "arguments": '{"message": "mended"}', "_meta": meta}
    response = post(plain_site.agent(), "tools/call", params, headers)
    assert response.status_code == status
    assert ('"mended"' in response.text) == (status == 200)


def test_a_trailing_slash_is_no_redirect(plain_site):
    message = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    response = plain_site.http.post(f"/profiles/{plain_site.agent().id}/mcp/", json=message)
    assert (response.status_code, response.json()["result"]) == (200, {})


def request(params):
    return b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":%s}' % params


@pytest.mark.parametrize(
    ("body", "status", "says"),
    [
        (b"", 400, "Parse error"),
        (b"\xff{", 400, "Parse error"),
        (b"[" * 100_000, 400, "Parse error"),
        (b"[]", 400, "single JSON-RPC message"),
        (request(b'{"name":"echo","arguments":"{\\"message\\":\\"mended\\"}"}'), 200, '"mended"'),
        (request(b'{"name":7}'), 200, "-32602"),
        (request(b'{"name":"echo","arguments":{"message":NaN}}'), 200, "not a finite number"),
        (request(b'{"name":"echo","arguments":{"a":%s}}' % (b"[" * 70 + b"]" * 70)), 200, "deep"),
        (request(b'{"name":"no\\u0000pe"}'), 200, "TOOL_NOT_ALLOWED"),
        (b" " * 11_000_000, 413, "large"),
    ],
    ids=range(10),
)
def test_a_bad_message_gets_a_clear_answer(plain_site, body, status, says):
    path, headers = f"/profiles/{plain_site.agent().id}/mcp", {"Content-Type": "application/json"}
    response = plain_site.http.post(path, content=body, headers=headers)
    assert response.status_code == status
    assert says.lower() in response.text.lower()
