from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import in_parallel


@pytest.fixture
def agent(site):
    return site.agent(require_approval=["task_inbox.add", "echo"])


def decide(agent, call_id, how, **body):
    return agent.site.http.post(f"/operator/approvals/{call_id}/{how}", json=body or None)


def test_a_held_call_runs_once_when_approved_and_the_agent_hears_of_it(site, agent):
    reply = agent.call("task_inbox.add", task="x" * 9000)
    call_id = reply["call_id"]
    assert (reply["ok"], reply["result"]["call_id"]) == (True, call_id)
    assert set(reply["result"]) == {"status", "call_id", "expires_at", "message"}
    assert agent.state(call_id) == {"state": "pending_approval", "ok": None, "result": None}
    assert agent.ok("task_inbox.list")["count"] == 0
    (held,) = site.get("/operator/approvals", profile=agent.id)["items"]
    assert held["arguments"] == {"action": "add", "task": "x" * 9000}

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(agent.state, call_id, wait=60)
        statuses = in_parallel(lambda _: decide(agent, call_id, "approve").status_code, 8)
        ended = waiting.result()
    assert sorted(statuses) == [200] + [409] * 7
    assert (ended["state"], ended["ok"], ended["result"]["status"]) == ("done", True, "added")
    assert [task["task"] for task in agent.ok("task_inbox.list")["tasks"]] == ["x" * 9000]
    (told,) = agent.ok("creator_inbox.replies")["replies"]
    assert (told["call_id"], told["state"], told["result"]) == (call_id, "done", ended["result"])
    assert site.get(f"/operator/calls/{call_id}")["decided_by"] == "operator"
    assert site.get("/operator/approvals", profile=agent.id)["items"] == []


def test_the_same_call_is_held_once_under_any_key(site, agent):
    replies = in_parallel(lambda n: agent.call("task_inbox.add", key=f"k{n % 5}", task="x"), 10)
    (call_id,) = {reply["call_id"] for reply in replies}
    decide(agent, call_id, "approve")
    for n in range(5):
        assert agent.call("task_inbox.add", key=f"k{n}", task="x")["call_id"] == call_id
    assert site.get("/operator/approvals", profile=agent.id)["items"] == []
    assert agent.call("task_inbox.add", task="x")["call_id"] != call_id


def test_a_rejected_call_never_runs_and_gives_the_reason(agent):
    call_id = agent.call("task_inbox.add", task="x")["call_id"]
    assert decide(agent, call_id, "reject", reason="Not today.").status_code == 200
    ended = agent.state(call_id)
    assert (ended["state"], ended["ok"], ended["result"]["error"]) == (
        "rejected",
        False,
        "REJECTED",
    )
    assert "Not today." in ended["result"]["message"]
    assert decide(agent, call_id, "approve").status_code == 409
    assert decide(agent, "nonsense", "reject").status_code == 404
    assert agent.ok("task_inbox.list")["count"] == 0


def test_an_invalid_call_is_refused_and_not_held(agent):
    assert agent.fails("task_inbox.add")["error"] == "INVALID_ARGUMENTS"


@pytest.mark.parametrize(
    ("change", "error"),
    [({"allowed_tools": []}, "TOOL_NOT_ALLOWED"), ({"policy": {"stasis_mode": True}}, "STASIS")],
)
def test_approval_checks_the_profile_again(agent, change, error):
    call_id = agent.call("echo", message="x")["call_id"]
    agent.change(**change)
    assert decide(agent, call_id, "approve").json()["result"]["error"] == error


def test_a_call_that_nobody_decides_expires(site):
    agent = site.agent(require_approval=["echo"], policy={"approval_ttl_seconds": 0.2})
    call_id = agent.call("echo", message="x")["call_id"]
    assert agent.state(call_id, wait=60)["state"] == "expired"
    assert decide(agent, call_id, "approve").status_code == 409
    assert agent.ok("creator_inbox.replies")["replies"][0]["state"] == "expired"


def test_a_mail_that_may_never_be_sent_is_refused_and_not_held(plain_site):
    rules = {"allowed_recipients": ["*@example.com"]}
    agent = plain_site.agent(require_approval=["email"], email=rules)
    mail = {"subject": "Hi", "body": "Hello", "recipients": ["ann@example.com"]}
    assert agent.ok("email.send", **mail)["status"] == "pending_approval"
    assert agent.fails("email.send", **mail, cc=["bo@example.org"])["error"] == "PERMISSION_DENIED"
