"""What one sender's large bodies may take, and whom that delays."""

import json
import select

import pytest

from tests.harness import Site
from tests.wire import answer, head

MANY = {"message": "hello", "more": [0] * 200_000}
COUNT = """
class Count:
    def definition(self):
        return {"name": "count", "description": "Counts.", "parameters": {"type": "object"}}

    def execute(self, arguments):
        return str(len(arguments["more"]))
"""


@pytest.fixture(scope="module")
def own_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("bodies") / "home")
    site.write("tools/count.py", COUNT)
    yield site.start()
    site.stop()


def is_answered(client, seconds=0.5):
    return bool(select.select([client], [], [], seconds)[0])


@pytest.mark.parametrize("length", ["Content-Length: 10485760", "Transfer-Encoding: chunked"])
def test_a_large_body_waits_while_its_sender_has_30_mb_under_way(own_site, connect, length):
    agent, body = own_site.agent(per_user=True), json.dumps({"message": "x" * 100_000}).encode()
    part = b"100000\r\n" + b" " * 500_000

    def start(user, length, body):
        return connect(
            own_site, head(agent, "tools/echo", f"Toolcrib-User: {user}\r\n{length}") + body
        )

    unfinished = [start("ann", length, part) for _ in range(3)]
    assert not is_answered(unfinished[-1])
    waiting = start("ann", f"Content-Length: {len(body)}", body)
    assert answer(start("bo", f"Content-Length: {len(body)}", body))[0] == 200
    assert agent.as_user("ann").ok("echo", message="small") == "small"
    assert not is_answered(waiting)
    unfinished[0].close()
    assert answer(waiting)[0] == 200


@pytest.mark.parametrize("path", ["/operator/tasks", "/operator/keys", "/profiles/any/said"])
def test_a_body_is_not_read_before_its_key_is_checked(own_site, connect, path):
    request = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n"
    client = connect(own_site, request.encode())
    assert is_answered(client, 20)
    assert answer(client)[0] == 401


def test_too_many_values_are_refused_on_every_route(own_site):
    agent = own_site.agent(per_user=True).as_user("ann")
    assert "200,000 JSON values" in agent.fails("count", **MANY)["message"]
    assert "200,000 JSON values" in agent.turn([MANY], tool="count").text
    turn = [{"type": "tool_use", "id": "1", "name": "count", "input": MANY}]
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    call["params"] = {"name": "count", "arguments": MANY}
    for path, body in [("tool_calls?format=anthropic", turn), ("mcp", call)]:
        refused = agent.request("POST", path, json=body)
        assert (refused.status_code, refused.json()["error"]) == (413, "TOO_LARGE")
    assert agent.ok("echo", message="1,[{" * 200_000).startswith("1,[{")


def test_an_own_tool_takes_as_many_values_as_the_profile_allows(own_site):
    assert "200,000 JSON values" in own_site.agent().fails("count", **MANY)["message"]
    agent = own_site.agent(policy={"max_json_values": 300_000})
    assert agent.ok("count", **MANY) == "200000"
    turn = [{"type": "tool_use", "id": "1", "name": "count", "input": MANY}]
    assert '"200000"' in agent.request("POST", "tool_calls?format=anthropic", json=turn).text
    limited = own_site.agent(policy={"max_json_values": 1000})
    assert "1,000 JSON values" in limited.fails("count", more=[0] * 1000)["message"]


def test_a_user_cannot_send_said_thousands_of_fields(own_site):
    ann = own_site.agent(per_user=True).as_user("ann", "chat", own_key=True)
    refused = ann.request("POST", "said", json=dict.fromkeys(map(str, range(5000))))
    assert refused.status_code == 413
    assert "1,000 JSON values" in refused.json()["message"]
