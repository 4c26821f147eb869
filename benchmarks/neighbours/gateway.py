"""MCP, turns, OAuth, and tools from elsewhere: mounted servers, REST APIs and their schemas."""

import json
import sys
import time

from benchmarks.neighbours import ROOM, posting
from tests.harness import eventually
from tests.mcp.peers import notes
from tests.sources.openapi.server import Recorder, document, fields, operation
from toolcrib.core.jsontext import MAX_VALUES
from toolcrib.sources.mcp.transports import MESSAGE_VALUES

VALUES = MAX_VALUES - 100
REPLY_BYTES = 20_000_000
LONG_TEXT = "word " * (ROOM // 5)

# It answers each call with the file that it was given.
SERVER = """
import json, sys
hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
         "serverInfo": {"name": "canned", "version": "1"}}
tools = {"tools": [{"name": "get", "inputSchema": {"type": "object"}}]}
results = {"initialize": json.dumps(hello), "tools/list": json.dumps(tools),
           "tools/call": open(sys.argv[1]).read()}
for message in map(json.loads, sys.stdin):
    if "id" in message:
        id, result = json.dumps(message["id"]), results[message["method"]]
        print('{"jsonrpc": "2.0", "id": %s, "result": %s}' % (id, result), flush=True)
"""


def requesting(agent, method, path, body, expect):
    content = body if isinstance(body, bytes | None) else json.dumps(body).encode()

    def send(_):
        headers = {"Content-Type": "application/json"}
        reply = agent.request(method, path, headers, content=content).content
        assert expect.encode() in reply, reply[:500]

    return send


def over_mcp(agent, method, params, expect):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return requesting(agent, "POST", "mcp", json.dumps(message, separators=",:").encode(), expect)


def with_server(bench, result):
    """An agent whose tool `canned__get` has this result."""
    (path := bench.folder / "result.json").write_text(json.dumps(result))
    entry = {"command": sys.executable, "args": ["-c", SERVER, str(path)], "protocol": "legacy"}
    bench.site.write_settings({"mcp_servers": {"canned": entry}})
    return bench.site.agent(allowed_tools=["canned__*"])


def with_api(bench, paths, reply=b"{}", **profile):
    """An agent with an API of these paths. It answers `/items` with `reply`."""
    server = bench.stack.enter_context(Recorder())
    server.replies["/items"] = 200, {}, reply
    bench.site.write("config/shop.json", json.dumps(document(paths)), wait=False)
    entry = {"openapi": "config/shop.json", "base_url": server.url}
    bench.site.write_settings({"apis": {"shop": {**entry, "headers": {"X-Key": "k3y" * 8}}}})
    return bench.site.agent(allowed_tools=["shop__*"], **profile)


def with_schema(bench, schema):
    """An agent whose tool `shop__add` takes one `value` of this schema."""
    return with_api(bench, {"/items": {"post": operation("add", body=fields(value=schema))}})


def with_many_tools(bench, **profile):
    body = fields(**{f"field_{n}": {"type": "string", "description": "Text."} for n in range(10)})
    paths = {
        f"/things{n}": {"post": operation(f"add_{n}", body=body, summary=f"Add a thing {n}. " * 9)}
        for n in range(2000)
    }
    return with_api(bench, paths, **profile)


def records(count):
    return [{"id": n, "name": f"Item {n}", "tags": ["new"], "note": "n" * 40} for n in range(count)]


def case_mcp_long_text(bench):
    params = {"name": "echo", "arguments": {"message": LONG_TEXT}}
    return over_mcp(bench.site.agent(), "tools/call", params, '"isError":false')


def case_mcp_many_values(bench):
    params = {"name": "echo", "arguments": {"message": "hello", "more": [[]] * (VALUES // 2)}}
    return over_mcp(bench.site.agent(), "tools/call", params, "INVALID_ARGUMENTS")


def case_mcp_too_many_values(bench):
    params = {"name": "echo", "arguments": {"message": "hello", "more": [[]] * (ROOM // 3)}}
    return over_mcp(bench.site.agent(), "tools/call", params, "TOO_LARGE")


def case_mcp_many_faults(bench):
    params = {"name": "greet", "arguments": {str(n): n for n in range(VALUES // 2)}}
    return over_mcp(bench.site.agent(), "prompts/get", params, '"error"')


def case_turn_of_many_calls(bench):
    function = {"name": "echo", "arguments": json.dumps({"message": "word " * 3900})}
    turn = [{"id": f"call_{n}", "function": function} for n in range(128)]
    return requesting(bench.site.agent(), "POST", "tool_calls", turn, "call_127")


def case_turn_of_text(bench):
    turn = {"role": "assistant", "content": "<a `b` " * (ROOM // 7)}
    return requesting(bench.site.agent(), "POST", "tool_calls", turn, "[]")


def case_server_long_text(bench):
    agent = with_server(bench, {"content": [{"type": "text", "text": "x" * REPLY_BYTES}]})
    return posting(agent, "canned__get", {}, '"ok":true')


def as_blocks(items):
    """As the Python SDK sends a list: a block for each item, and the whole again."""
    blocks = [{"type": "text", "text": json.dumps(item)} for item in items]
    return {"content": blocks, "structuredContent": {"result": items}}


def case_server_many_blocks(bench):
    agent = with_server(bench, as_blocks(records(MESSAGE_VALUES // 10)))
    return over_mcp(agent, "tools/call", {"name": "canned__get"}, '"isError":false')


def case_server_too_many_values(bench):
    agent = with_server(bench, as_blocks(records(REPLY_BYTES // 250)))
    return over_mcp(agent, "tools/call", {"name": "canned__get"}, "TOO_LARGE")


def case_users_start_servers(bench):
    """Each call starts a process in the sandbox, with its user's secret, and ends another."""
    entry = notes(env={"TOKEN": "{secret.NOTES}"}, max_instances=2)
    bench.site.write_settings({"mcp_servers": {"notes": entry}})
    agent = bench.site.agent(per_user=True, allowed_tools=["notes__*"])

    def send(round):
        user = agent.as_user(f"user {round}")
        user.request("PUT", "secrets/NOTES", json={"value": f"secret-{round}"})
        user.ok("notes__show")

    return send


def case_api_long_list(bench):
    reply = json.dumps(records(REPLY_BYTES // 110)).encode()
    agent = with_api(bench, {"/items": {"get": operation("list")}}, reply)
    return posting(agent, "shop__list", {}, "TOO_LARGE")


def case_schema_slow_pattern(bench):
    agent = with_schema(bench, {"type": "string", "pattern": "^(a|a)*$"})
    return posting(agent, "shop__add", {"value": "a" * 60 + "!"}, "too long to check")


def case_schema_unique_items(bench):
    agent = with_schema(bench, {"type": "array", "uniqueItems": True})
    count = VALUES // 3
    value = [{"id": n % (count - 1), "note": "n" * 80} for n in range(count)]
    return posting(agent, "shop__add", {"value": value}, "uniqueItems")


def case_schema_nested_unions(bench):
    schema = {"type": "array", "items": {"type": "object", "required": ["id"]}}
    for depth in range(3):
        schema = {"anyOf": [{**schema, "minItems": depth + n} for n in range(2)]}
    return posting(with_schema(bench, schema), "shop__add", {"value": [{}] * 20_000}, "INVALID")


def case_list_of_many_tools(bench):
    return requesting(with_many_tools(bench), "GET", "tools?format=gemini", None, "add_1999")


def case_document_of_many_tools_changes(bench):
    agent, path = with_many_tools(bench), bench.site.home.root / "config/shop.json"
    text = path.read_text()

    def send(round):
        changed = text.replace('"add_0"', f'"new_{round}"')
        bench.site.write("config/shop.json", changed, wait=False)
        eventually(lambda: agent.call(f"shop__new_{round}")["ok"])

    return send


def case_mcp_list_of_many_tools(bench):
    return over_mcp(with_many_tools(bench), "tools/list", {}, "nextCursor")


def case_search_of_many_tools(bench):
    agent = with_many_tools(bench, deferred_tools=["shop__*"])
    query = "add_1999 " + " ".join(f"thing {n}" for n in range(800))
    return posting(agent, "tools", {"action": "search", "query": query, "limit": 50}, "add_1999")


def case_oauth_with_no_key(bench):
    site = bench.site
    site.write_settings({"public_url": site.url})
    uris = [f"https://app.example.com/{n}" for n in range(500)]
    asked = {"response_type": "code", "code_challenge": "c" * 43, "redirect_uri": uris[-1]}
    anyone = {"Authorization": ""}

    def send(_):
        client = site.http.post("/oauth/register", json={"redirect_uris": uris}, headers=anyone)
        id = {"client_id": client.json()["client_id"]}
        assert site.http.get("/oauth/authorize", params=asked | id, headers=anyone).is_success
        form = id | {f"f{n}": "v" for n in range(900)}
        assert site.http.post("/oauth/token", data=form, headers=anyone).status_code == 401

    return send


def case_mounts_change_with_many_profiles(bench):
    """Each profile is read again, since other names are now those of tools."""
    site = bench.site
    with_api(bench, {"/items": {"get": operation("list")}})
    entry = json.loads(site.home.settings.read_text())["apis"]["shop"]
    for n in range(2000):
        (site.home.profiles / f"p{n}.yaml").write_text("allowed_tools: [echo, shop__list]")

    def send(round):
        site.write_settings({"apis": {"shop": entry, f"other{round}": entry}})
        time.sleep(0.5)
        assert len(site.get("/profiles")) > 2000

    return send
