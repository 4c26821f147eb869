"""What people did, the key that only reads it, and the log's uncut arguments."""

import json
import re
import secrets
from contextlib import closing

import httpx
import pytest

from tests.calls.steps import decide, rule
from toolcrib import create_app

TOKEN = "ghp_" + "a1" * 18


def audit(site, **filters):
    return site.get("/operator/audit", **filters)["items"][::-1]


def console_of(site, headers):
    visitor = httpx.Client(base_url=f"{site.url}/console", trust_env=False, timeout=120)
    visitor.post("/login", data={"key": headers["Authorization"].split()[1]})
    return closing(visitor)


@pytest.mark.slow
def test_keys_settings_memories_and_logins_are_on_record(new_site):
    site = new_site().start()
    made = site.run("keys", "create", "--approver", "Bo", "--role", "leads").stdout.strip()
    ann = site.new_key(operator="Ann")
    with console_of(site, ann) as visitor:
        assert "key.created" in visitor.get("/audit").text
    site.http.delete(f"/operator/keys/{made.split('_')[1]}", headers=ann)
    notify = {"slack": {"signing_secret": "hunter2"}}
    for patch in ({"notify": notify}, {"notify": notify}, {"retention": {"calls_days": -1}}):
        site.http.patch("/operator/settings", json=patch, headers=ann)
    note = site.agent().ok("memory.add", text="Likes tea", scope="shared", category="fact")["id"]
    site.http.patch(f"/operator/memories/{note}", json={"text": "Likes coffee"}, headers=ann)
    site.http.delete(f"/operator/memories/{note}", headers=ann)

    first, *rest = entries = audit(site)
    assert (first["key"], first["details"]["roles"]) == ("command line", ["leads"])
    acts = ["login.began", "key.revoked", "settings.changed", "memory.edited", "memory.erased"]
    assert [(e["by"], e["act"]) for e in rest] == [("operator", "key.created")] + [
        ("Ann", act) for act in acts
    ]
    assert rest[3]["details"] == {"to": {"notify": {"slack": {"signing_secret": "[redacted]"}}}}
    assert not re.search(f"{made}|Likes", json.dumps(entries))
    assert len(audit(site, act="key")) == 3 and len(audit(site, act="key.revoked", by="Ann")) == 1
    assert len(audit(site, act="Revoked ", by="ann ")) == 1
    page = site.get("/operator/audit", limit=4)
    assert audit(site, cursor=page["next"]) + page["items"][::-1] == entries


def test_an_erasure_leaves_the_act_and_who_did_it(site):
    user = f"ann-{secrets.token_hex(4)}"
    agent = site.agent(rules=[rule(["echo"])]).as_user(user, own_key=True)
    call_id = agent.ok("echo", message="hi")["call_id"]
    decide(site, call_id, "reject", site.new_key(approver="Bo"), reason=f"{user} is in debt")
    assert [entry["act"] for entry in audit(site, user=user)] == ["key.created", "call.rejected"]
    eraser = site.new_key(operator=(name := secrets.token_hex(4)))
    for status in (200, 404):
        erased = site.http.delete("/operator/users", params={"user": user}, headers=eraser)
        assert erased.status_code == status
    [entry] = audit(site, target=call_id)
    assert (entry["by"], entry["act"], entry["details"]) == ("Bo", "call.rejected", None)
    assert [entry["act"] for entry in audit(site, by=name)] == ["user.erased"]
    assert user not in json.dumps(audit(site))


def test_an_auditor_reads_the_calls_and_the_audit_and_nothing_else(plain_site, tmp_path):
    site, auditor, app = plain_site, plain_site.new_key(auditor="Al"), create_app(tmp_path)
    call_id = site.agent(rules=[rule(["echo"], by="leads")]).ok("echo", message="hi")["call_id"]
    allowed = {
        (method, path)
        for path, methods in app.openapi()["paths"].items()
        if path.startswith(("/operator", "/profiles/"))
        for method in methods
        if site.http.request(method, path, headers=auditor).status_code != 403
    }
    paths = ["calls", "calls/{call_id}", "audit"]
    assert allowed == {("get", f"/operator/{path}") for path in paths}

    with console_of(site, auditor) as visitor:
        page = visitor.get(f"/calls/{call_id}").text
        assert "Waits for leads" in page and "/approvals/approve" not in page
        assert "Al" in visitor.get("/audit", params={"act": "login"}).text
        form = {"token": re.search(r'name="token" value="(\w+)"', page)[1], "id": call_id}
        routes = [route for pages in app.state.pages for route in pages.router.routes]
        opened = {
            route.path
            for route in routes
            if not route.path.startswith(("/log", "/static", "/calls", "/conversation"))
            and visitor.request(*route.methods, route.path, data=form).status_code != 403
        }
    assert opened == {"", "/", "/pulse", "/audit"}


def test_a_changes_arguments_are_logged_uncut_and_take_room(site):
    agent = site.agent(per_user=True, policy={"max_stored_mb": 0.3})
    ann, content = agent.as_user("ann"), f"{'word ' * 20_000} {TOKEN} last-id"
    call_id = ann.call("write_file", key="once", path="a.txt", content=content)["call_id"]
    logged = site.get(f"/operator/calls/{call_id}")
    assert logged["arguments"]["content"] == content.replace(TOKEN, "[redacted]")
    assert logged["truncated"] is False
    [found] = site.get("/operator/calls", profile=agent.id, query="last-id")["items"]
    assert (found["call_id"], found["truncated"]) == (call_id, True)  # too long for a list
    assert site.get("/operator/calls", profile=agent.id, query=TOKEN)["items"] == []

    more = {"path": "b.txt", "content": "word " * 50_000}
    assert ann.fails("write_file", **more)["error"] == "TOO_LARGE"
    agent.as_user("bob").ok("write_file", **more)


def test_an_approved_change_is_uncut_and_what_is_cut_says_so(plain_site):
    site, agent = plain_site, plain_site.agent(rules=[rule(["write_file"])])
    text = "word " * 2000
    ran, rejected = (agent.ok("write_file", path=path, content=text)["call_id"] for path in "ab")
    decide(site, ran)
    decide(site, rejected, "reject")
    read = agent.call("echo", message=text)["call_id"]
    views = [site.get(f"/operator/calls/{call_id}") for call_id in (ran, rejected, read)]
    assert views[0]["arguments"]["content"] == text
    assert [view["truncated"] for view in views] == [False, True, True]


def test_only_who_decides_a_held_call_sees_its_secrets(plain_site):
    site, agent = plain_site, plain_site.agent(rules=[rule(["write_file"])])
    call_id = agent.ok("write_file", path="a", content=TOKEN)["call_id"]
    auditor, only = site.new_key(auditor="Al"), {"profile": agent.id, "query": TOKEN[:10]}
    assert TOKEN not in site.http.get(f"/operator/calls/{call_id}", headers=auditor).text
    assert site.get("/operator/calls", **only)["items"] == []
    assert site.get("/operator/approvals", **only)["items"][0]["arguments"]["content"] == TOKEN
    for key, sees in (auditor, False), (site.new_key(operator="Bo"), True):
        with console_of(site, key) as visitor:
            assert (TOKEN in visitor.get(f"/calls/{call_id}").text) is sees


def test_the_operators_work_on_tasks_is_on_record(plain_site):
    body = {"profile": plain_site.agent().id, "task": "Sweep."}
    task_id = plain_site.http.post("/operator/tasks", json=body).json()["id"]
    plain_site.http.post(f"/operator/tasks/{task_id}/cancel")
    acts = [entry["act"] for entry in audit(plain_site, target=task_id)]
    assert acts == ["task.added", "task.cancelled"]
