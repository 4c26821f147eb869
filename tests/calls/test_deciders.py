"""Whose decision a held call waits for: a role's, its user's, or several."""

import re

import httpx
import pytest

from tests.calls.steps import decide, rule
from tests.harness import in_parallel


def hold(agent, message="hi"):
    return agent.ok("echo", message=message)["call_id"]


def answer(agent, call_id, how="approve", **options):
    return agent.request("POST", f"calls/{call_id}/{how}", **options)


def approver(site, name, *roles):
    return site.new_key(approver=name, roles=roles)


def test_only_the_role_or_the_operator_decides(plain_site):
    site, agent = plain_site, plain_site.agent(rules=[rule(["echo"], by="leads")])
    ann = agent.as_user("ann", own_key=True)
    first, second = hold(ann), hold(ann, "again")
    for how in ("approve", "reject"):
        refused = decide(site, first, how, approver(site, "Cy", "finance"))
        assert (refused.status_code, "leads" in refused.text) == (403, True)
        assert answer(ann, first, how).status_code == 403
    ran = decide(site, first, headers=approver(site, "Bo", "leads")).json()
    assert (ran["ok"], ran["decided_by"]) == (True, "Bo")
    assert decide(site, second).json()["ok"] is True


def test_only_the_user_confirms_their_call(plain_site):
    site, agent = plain_site, plain_site.agent(rules=[rule(["echo"], by="User")])
    ann, application = agent.as_user("ann", own_key=True), site.new_key(profile=agent.id)
    call_id = hold(ann)
    asked = ann.state(call_id)["confirm"]
    assert (asked["tool"], asked["arguments"]) == ("echo", {"message": "hi"})
    refusals = [
        decide(site, call_id),
        decide(site, call_id, headers=approver(site, "Bo", "leads")),
        answer(agent.as_user("ann"), call_id),  # the operator's key
        answer(agent, call_id, headers=application),
        answer(agent.as_user("bob", own_key=True), call_id),
        answer(agent.as_user("bob"), call_id, headers=application),
        answer(site.agent().as_user("ann", own_key=True), call_id),
        answer(ann, call_id, json={"arguments": {"message": "other"}}),
        answer(ann, call_id, params={"approved": "false"}),
        answer(ann, call_id, params={"shown": "other"}),
    ]
    assert [each.status_code for each in refusals] == [403] * 4 + [404] * 3 + [422, 422, 409]
    ran = answer(ann, call_id, params={"shown": asked["shown"]}).json()
    assert ran == ann.state(call_id) and ran["ok"] is True
    assert answer(ann, call_id).status_code == 409

    assert answer(agent.as_user("ann"), hold(ann), headers=application).json()["ok"] is True
    assert answer(ann, hold(ann), "reject").json()["result"]["error"] == "REJECTED"
    assert decide(site, hold(ann), "reject", approver(site, "Bo")).json()["state"] == "rejected"
    assert "names no user" in agent.fails("echo", message="hi")["message"]


def test_each_decider_must_approve_and_an_edit_voids_the_others(site):
    rules = [rule(["echo"], by=decider) for decider in ("user", "leads", "finance")]
    ann = site.agent(rules=rules).as_user("ann", own_key=True)
    lead, finance = approver(site, "Bo", "leads"), approver(site, "Cy", "finance")
    call_id = hold(ann)
    assert answer(ann, call_id).json()["state"] == "pending_approval"
    held = decide(site, call_id, headers=lead).json()
    assert (held["awaits"], held["approved"]) == (["finance"], {"user": "user", "leads": "Bo"})
    assert decide(site, call_id, headers=lead).status_code == 409

    edited = decide(site, call_id, headers=finance, arguments={"message": "less"}).json()
    assert (edited["awaits"], edited["approved"]) == (["leads", "user"], {"finance": "Cy"})
    # Until they show that they have seen the edit, neither can approve it.
    assert decide(site, call_id, headers=lead).status_code == 409
    path, seen = f"/operator/approvals/{call_id}/approve", {"shown": edited["shown"]}
    assert site.http.post(path, params=seen, headers=lead).json()["awaits"] == ["user"]
    assert answer(ann, call_id).status_code == 409
    assert answer(ann, call_id, params=seen).json()["ok"] is True
    ran = site.get(f"/operator/calls/{call_id}")
    assert (ran["arguments"], ran["decided_by"]) == ({"message": "less"}, "Cy, Bo, user")


def test_a_decider_counts_only_their_own_calls_and_a_trial_names_them(plain_site):
    rules = [rule(["echo"], f"args.message.contains('{by}')", by=by) for by in ("user", "a", "b")]
    site, agent = plain_site, plain_site.agent(rules=[*rules, rule(["echo"], "args.message == ''")])
    held = {text: hold(agent.as_user("ann"), text) for text in ("", "user", "a", "b", "a b")}
    decide(site, held["a b"], headers=approver(site, "Bo", "a"))

    def count(*roles):
        key = site.new_key(approver="Cy", profiles=[agent.id], roles=roles)["Authorization"]
        with httpx.Client(base_url=site.url, trust_env=False) as browser:
            browser.post("/console/login", data={"key": key.split()[1]})
            return int(re.search(r'count-approvals">(\d+)', browser.get("/console/pulse").text)[1])

    assert [count(), count("a"), count("b"), count("a", "b")] == [1, 2, 3, 4]
    trial = {"tool": "echo", "arguments": {"message": "user b"}, "user": "ann"}
    checked = site.http.post(f"/operator/profiles/{agent.id}/check", json=trial).json()
    assert checked["awaits"] == ["b", "user"]


def test_approvals_at_once_each_count_once(site):
    roles = ["a", "b", "c", "d"]
    agent = site.agent(rules=[rule(["task_inbox.add"], by=role) for role in roles])
    keys = [approver(site, role, role) for role in roles]
    call_id = agent.ok("task_inbox.add", task="once")["call_id"]
    replies = in_parallel(lambda n: decide(site, call_id, headers=keys[n % 4]), 8)
    assert sorted(each.status_code for each in replies) == [200] * 4 + [409] * 4
    assert len(site.get("/operator/tasks", profile=agent.id)["items"]) == 1
    entries = site.get("/operator/audit", target=call_id)["items"]
    assert sorted(entry["by"] for entry in entries) == roles


def test_a_decider_who_is_newly_needed_holds_the_call_again(plain_site):
    rules = [
        rule(["echo"]),
        rule(["echo"], "count('1h') >= 1 || args.message == 'big'", by="leads"),
    ]
    site, agent, plain = plain_site, plain_site.agent(rules=rules), approver(plain_site, "Cy")
    first, second, third = hold(agent, "1"), hold(agent, "2"), hold(agent, "3")
    edited = decide(site, third, headers=plain, arguments={"message": "big"}).json()
    assert edited["awaits"] == ["leads"]
    assert decide(site, first, headers=plain).json()["ok"] is True
    again = decide(site, second, headers=plain).json()
    assert (again["awaits"], again["held_again"]) == (["leads"], True)
    assert decide(site, second, headers=approver(site, "Bo", "leads")).json()["ok"] is True


def test_an_edit_that_no_rule_holds_needs_nobody_else(plain_site):
    rules = [rule(["echo"], "args.message == 'big'", by=role) for role in ("leads", "finance")]
    call_id, lead = hold(plain_site.agent(rules=rules), "big"), approver(plain_site, "Bo", "leads")
    assert decide(plain_site, call_id, headers=lead, arguments={"message": "hi"}).json()["ok"]


def test_the_user_is_not_shown_fixed_arguments(plain_site):
    profile = {"rules": [rule(["echo"], by="user")], "arguments": {"echo": {"message": "ours"}}}
    ann = plain_site.agent(**profile).as_user("ann", own_key=True)
    assert ann.state(hold(ann))["confirm"]["arguments"] == {}


@pytest.mark.parametrize("roles", [["user"], ["approver"], [""], ["a b"], None])
def test_a_role_is_a_plain_name(plain_site, roles):
    body = {"approver": "Bo", "roles": roles}
    assert plain_site.http.post("/operator/keys", json=body).status_code == 422


def test_a_call_has_the_digest_under_which_0_2_0_held_it(plain_site):
    agent = plain_site.agent(rules=[rule(["task_inbox", "read_file"])])
    held = agent.ok("task_inbox.add", task="x"), agent.ok("read_file", path="a.txt")
    shown = [plain_site.get(f"/operator/calls/{each['call_id']}")["shown"] for each in held]
    assert shown == ["02c70b9e4f59ec91a9cd6c9c", "e5b7e40d0971eefd82d8e95c"]
