"""What the tests of rules and approval all do."""

import json


def rule(tools, when=None, then="ask", **more):
    return {"tools": tools, "when": when, "then": then, **more}


def verdict(reply):
    result = reply["result"] if isinstance(reply["result"], dict) else {}
    if result.get("status") == "pending_approval":
        return "ask"
    if reply["ok"]:
        return "allow"
    return "deny" if result["error"] == "PERMISSION_DENIED" else result["error"]


def decide(site, call_id, how="approve", headers=None, **body):
    path = f"/operator/approvals/{call_id}/{how}"
    return site.http.post(path, json=body or None, headers=headers)


def turn(agent, *calls, key=None, **params):
    """The results of one turn of (tool, arguments)."""
    named = ({"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls)
    body = [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(named)]
    headers = {"Idempotency-Key": key} if key else None
    response = agent.request("POST", "tool_calls", headers, json=body, params=params)
    assert response.status_code == 200, response.text
    texts = (each["content"] for each in response.json())
    return [json.loads(text) if text.startswith(("{", "[")) else text for text in texts]


def over_mcp(agent, method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"Accept": "application/json, text/event-stream"}
    text = agent.request("POST", "mcp", headers, json=body).text
    return json.loads(text.rpartition("data: ")[2])["result"]
