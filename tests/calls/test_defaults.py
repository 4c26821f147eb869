"""What a profile with no safety option set does not let happen."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.calls.steps import decide, over_mcp, rule, turn, verdict
from tests.harness import eventually
from toolcrib.auth import erasures

REFUND = ("pay", {"action": "send", "amount": 300})
SMALL = ("pay", {"action": "send", "amount": 1})
LEDGER = ("pay", {"action": "ledger"})
BIG = [rule(["pay.send"], "args.amount > 100")]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("memory.search", {"query": "x"}),
        ("task_inbox.next", {}),
        ("creator_inbox.replies", {}),
        ("continuation_update.append", {"content": "x"}),
        ("read_file", {"path": "x"}),
        ("bash", {"command": "true"}),
    ],
)
def test_users_data_is_not_pooled_unless_the_profile_says_so(shop, tool, arguments):
    message = shop.agent().as_user("ann").fails(tool, **arguments)["message"]
    assert "per_user: true" in message and "per_user: false" in message


def test_without_per_user_a_user_may_call_what_keeps_nothing_and_false_shares(shop):
    unsaid, shared = shop.agent(), shop.agent(per_user=False)
    assert unsaid.as_user("ann").ok("echo", message="x") == "x"
    assert unsaid.as_user("ann").request("PUT", "files/a.txt", content="x").status_code == 403
    shared.as_user("ann").ok("memory.add", text="The gate is green.")
    assert shared.as_user("bo").ok("memory.search", query="gate")["memories"]


def test_a_call_that_was_held_while_data_was_pooled_still_runs(shop):
    agent = shop.agent(per_user=False, require_approval=["task_inbox"])
    call_id = agent.as_user("ann").call("task_inbox.add", task="x")["call_id"]
    del agent.profile["per_user"]
    agent.change()
    assert decide(shop, call_id).json()["ok"] is True


@pytest.mark.parametrize("user", ["", "%20", "{{USER_ID}}"])
def test_an_unfilled_user_may_list_and_not_call(shop, user):
    agent = shop.agent(per_user=False)
    earlier = agent.call("echo", message="x")["call_id"]
    agent.headers = {"Toolcrib-User": user}
    assert "echo" in agent.tools() and over_mcp(agent, "tools/list")["tools"]
    answers = [
        agent.post("task_inbox", {"action": "next"}),
        agent.turn([{"action": "next"}]),
        agent.request("GET", f"calls/{earlier}"),
        agent.request("GET", "files/a.txt"),
    ]
    assert [each.status_code for each in answers] == [400] * 4
    assert over_mcp(agent, "tools/call", name="echo", arguments={"message": "x"})["isError"]


def test_an_unfilled_user_in_meta_is_refused_too(shop):
    call = {"name": "echo", "arguments": {"message": "x"}, "_meta": {"toolcrib/user": "{{ID}}"}}
    assert over_mcp(shop.agent(per_user=False), "tools/call", **call)["isError"]


@pytest.mark.parametrize(
    "failing",
    [
        ("pay", {"action": "send", "amount": 5000}),
        ("pay", {"action": "send", "amount": "lots"}),
        ("pay", {"action": "wire", "amount": 5}),
        ("pay", ["no object"]),
        ("b_refnud", {"customer_id": "a", "amount": 5}),
    ],
    ids=["refused by the tool", "invalid", "wrong action", "unreadable", "misspelt"],
)
def test_a_failed_external_call_stops_the_turns_later_changes(shop, failing):
    _, skipped, ledger = turn(shop.agent(), failing, SMALL, LEDGER)
    assert (skipped["error"], ledger) == ("SKIPPED", []) and "failed" in skipped["message"]


def test_a_failed_read_stops_nothing(shop):
    reads = [("fail", {}), ("fial", {}), ("pay", {"action": "ledger", "of": "x"})]
    assert turn(shop.agent(), *reads, SMALL, LEDGER)[-1] == [1]


@pytest.mark.parametrize(
    ("first", "told"),
    [
        (REFUND, "Nothing has been done yet"),
        (("run_script", {"code": "pay(action='send', amount=500)"}), "The script is paused"),
    ],
)
def test_an_approvers_edit_stops_the_turns_later_changes(shop, first, told):
    agent = shop.agent(rules=BIG)
    assert turn(agent, first, SMALL, key="k")[0]["message"].startswith(told)
    (held,) = shop.get("/operator/approvals", profile=agent.id)["items"]
    decide(shop, held["call_id"], arguments={"amount": 150})
    _, skipped = turn(agent, first, SMALL, key="k", wait=30)
    assert "approver" in skipped["message"] and agent.ok("pay.ledger") == [150]


def test_a_call_that_only_waits_holds_no_slot(shop):
    agent = shop.agent(policy={"calls_at_once": 1})
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(agent.ok, "task_inbox.next", wait_seconds=30) for _ in "ab"]
        for text in "ab":
            agent.ok("nap")
            agent.ok("task_inbox.add", task=text)
        assert {each.result()["task"]["task"] for each in waiting} == {"a", "b"}


def test_a_call_is_not_approved_while_its_user_is_being_erased(shop):
    ann = shop.agent(per_user=True, rules=BIG).as_user("ann, who is leaving")
    reply = ann.post(*REFUND).json()
    assert verdict(reply) == "ask"
    with shop.database() as db:
        erasures.begin(db, "ann, who is leaving")
    assert decide(shop, reply["call_id"]).status_code == 409
    assert ann.as_user("bo").ok("pay.ledger") == []


@pytest.mark.slow
def test_a_locked_database_does_not_lift_the_rate_limit(new_site):
    site = new_site().start()
    agent = site.agent(policy={"calls_per_minute": 1})
    agent.ok("echo", message="x")
    with closing(sqlite3.connect(site.home.database, isolation_level=None, timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert agent.post("echo", {"message": "x"}).status_code == 503
    eventually(lambda: agent.post("echo", {"message": "x"}).status_code == 429)
