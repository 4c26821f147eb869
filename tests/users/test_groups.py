"""Groups: who may name one, what they keep apart, and what the operator sees of them."""

import secrets
from urllib.parse import quote

import pytest

from toolcrib.calls.events import store as events
from toolcrib.calls.events.notifier import notice_of
from toolcrib.core.caller import Owner

SCOPES = {"scopes": ["org/{group}"], "write": ["org/{group}"]}


def member(agent, user, group):
    agent = agent.as_user(user)
    agent.headers["Toolcrib-Group"] = quote(group)
    return agent


@pytest.fixture
def acme():
    return f"Äcme}} {secrets.token_hex(3)}"


def test_a_groups_scope_is_shared_within_it_and_erased_with_it(site, acme):
    agent = site.agent(per_user=True, memory=SCOPES)
    ann, bob = member(agent, "ann", acme), member(agent, "bob", acme)
    eve = member(agent, "eve", f"{acme}x")
    ann.ok("memory.add", text="Our plan is gold.", scope=f"org/{acme}")
    eve.ok("memory.add", text="Our plan is tin.", scope=f"org/{acme}x")

    assert "gold" in str(bob.ok("memory.search", query="plan"))
    assert "gold" not in str(eve.ok("memory.search", query="plan"))
    assert "Toolcrib-Group" in agent.as_user("ann").fails("memory.search", query="plan")["message"]
    listed = site.get("/operator/memories", group=acme)["items"]
    assert [each["text"] for each in listed] == ["Our plan is gold."]

    def erase(group):
        return site.http.delete("/operator/groups", params={"group": group})

    assert erase(" ").status_code == 422
    assert erase(acme).json() == {"status": "erased", "rows": {"memories": 1, "calls": 2}}
    logged = str(site.get("/operator/calls", profile=agent.id))
    assert ("is gold" in logged, "is tin" in logged) == (False, True)
    assert erase(acme).status_code == 404
    assert "gold" not in str(bob.ok("memory.search", query="plan"))
    assert "tin" in str(eve.ok("memory.search", query="plan"))


def test_a_users_key_fixes_the_group(plain_site, acme):
    site, agent = plain_site, plain_site.agent(per_user=True)
    fixed = site.new_key(profile=agent.id, user="ann", group=acme)
    without = site.new_key(profile=agent.id, user="bob")

    def status(key, group):
        return agent.post("echo", {"message": "hi"}, key | {"Toolcrib-Group": quote(group)})

    assert [status(fixed, each).status_code for each in (acme, "other")] == [200, 403]
    assert status(without, acme).status_code == 403
    call_id = agent.post("echo", {"message": "hi"}, fixed).json()["call_id"]
    assert site.get(f"/operator/calls/{call_id}")["group"] == acme
    assert [key["user"] for key in site.get("/operator/keys", group=acme)["items"]] == ["ann"]
    wide = site.http.post("/operator/keys", json={"profile": agent.id, "group": acme})
    assert wide.status_code == 422


def test_a_held_call_keeps_its_group(site, acme):
    rules = [{"tools": ["memory.add"], "then": "ask"}]
    agent = site.agent(per_user=True, memory=SCOPES, rules=rules)
    note = {"text": "Held.", "scope": "org/{group}"}
    held = member(agent, "ann", acme).call("memory.add", **note)["call_id"]
    assert member(agent, "ann", "other").call("memory.add", **note)["call_id"] != held

    assert [each["call_id"] for each in site.get("/operator/approvals", group=acme)["items"]] == [
        held
    ]
    assert site.http.post(f"/operator/approvals/{held}/approve").json()["ok"] is True
    assert site.get("/operator/memories", group=acme)["items"][0]["scope"] == f"org/{acme}"


def test_the_operators_lists_take_a_group(site, acme):
    agent = site.agent(per_user=True)
    for each in member(agent, f"ann-{agent.id}", acme), member(agent, "eve", "other"):
        each.ok("task_inbox.add", task="Call back.")
        each.ok("creator_inbox.send", subject="Hello", body="A question.")
        site.new_key(profile=agent.id, user=each.headers["Toolcrib-User"])
    for name, count in {"calls": 2, "tasks": 1, "inbox": 1, "users": 1, "audit": 1}.items():
        found = site.get(f"/operator/{name}", group=acme)["items"]
        assert [each["user"] for each in found] == [f"ann-{agent.id}"] * count


def test_a_loop_that_wakes_learns_the_group_and_the_webhook_does_not(plain_site, acme):
    agent = plain_site.agent(per_user=True)
    ann = member(agent, "ann", acme)
    ann.ok("task_inbox.add", task="Call back.")
    asked = ann.ok("creator_inbox.send", subject="Hello", body="A question.")["id"]
    plain_site.http.post(f"/operator/inbox/{asked}/reply", json={"body": "Yes."})
    assert [event["group"] for event in agent.request("GET", "events").json()["items"]] == [
        acme
    ] * 3
    assert ann.ok("task_inbox.next")["task"]["group"] == acme
    with plain_site.database() as db:
        stored = events.after(db, 0, 9, Owner(agent.id))
    assert ["group" in notice_of(event, [event.kind]) for event in stored] == [False] * 3
