"""What people do beside the calls: the audit, connections, secrets, Slack and confirmations."""

import json
import time

from benchmarks.neighbours import ROOM
from benchmarks.neighbours.gateway import requesting
from benchmarks.neighbours.operator import getting
from tests.mcp.peers import modern
from toolcrib.auth import audit, grants, keys
from toolcrib.auth.identity import OPERATOR
from toolcrib.calls import store as calls
from toolcrib.calls.record import HELD, CallRecord
from toolcrib.core import times


def case_largest_page_of_the_audit(bench):
    with bench.site.database() as db:
        for n in range(1000):
            audit.record(db, OPERATOR, "call.rejected", f"{n}", reason="No. " * 2000)
    return getting(bench.site, "/operator/audit?limit=1000", b"call.rejected")


def case_largest_page_of_connections(bench):
    with bench.site.database() as db:
        for n in range(1000):
            grants.add_client(db, f"c{n}", {"client_name": "Desk", "contacts": ["a" * 15_000]})
            grant = grants.Grant(f"{n:x}", f"c{n}", "a", f"u{n}", keys.hashed(bench.site.key), {})
            grants.add_secret(db, grant, "refresh")
    return getting(bench.site, "/operator/connections?limit=1000", b"Desk")


def case_count_of_20000_held_calls(bench):
    until = times.after(3600)
    held = {"state": HELD, "held_until": until, "due_at": until}
    approvals = ({"shown": f"{n}", "by": [by]} for n in range(10_000) for by in ("user", "leads"))
    with bench.site.database() as db:
        rows = [
            CallRecord("a", "echo", {}, approval=each, **held).as_stored() for each in approvals
        ]
        calls.add_all(db, rows)
    return getting(bench.site, "/console/pulse", b">10000<")


def case_longest_secret(bench):
    server = {"command": "none", "env": {"TOKEN": "{secret.TOKEN}"}}
    bench.site.write_settings({"mcp_servers": {"shop": server}})
    ann = bench.site.agent(allowed_tools=["shop__*"]).as_user("ann")
    return requesting(ann, "PUT", "secrets/TOKEN", {"value": "é" * 16_384}, "stored")


def case_unsigned_press_in_slack(bench):
    slack = {"signing_secret": "secret", "approvers": {"U1": {"name": "Bo"}}}
    bench.site.write_settings({"notify": {"webhook_url": bench.site.url, "slack": slack}})

    def send(_):
        headers = {"X-Slack-Request-Timestamp": str(int(time.time()))}
        reply = bench.site.http.post("/slack/actions", content=b"a" * 10**6, headers=headers)
        assert reply.status_code == 401, reply.text

    return send


def case_long_call_confirmed_over_mcp(bench):
    rule = {"tools": ["echo"], "then": "ask", "by": "user"}
    ann = bench.site.agent(rules=[rule]).as_user("ann", own_key=True)

    def send(round):
        call = {"name": "echo", "arguments": {"message": f"{round} {'word ' * (ROOM // 5 - 200)}"}}
        asked = modern(ann, "tools/call", call, {"elicitation": {}})["result"]
        call["requestState"] = asked["requestState"]
        call["inputResponses"] = {"confirm": {"action": "accept"}}
        assert "word" in json.dumps(modern(ann, "tools/call", call, {"elicitation": {}})["result"])

    return send
