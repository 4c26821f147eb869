"""Waiting for a decision, and what an approver's decision does."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.calls.steps import decide, over_mcp, rule, turn, verdict
from tests.harness import eventually, in_parallel
from toolcrib.calls.call import Call
from toolcrib.calls.deadlines import Deadlines
from toolcrib.calls.limits import QUEUED, Limits
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Profile

BIG = [rule(["pay.send"], "args.amount > 100")]
REFUND = ("pay", {"action": "send", "amount": 300})
SMALL = ("pay", {"action": "send", "amount": 1})
LEDGER = ("pay", {"action": "ledger"})


def held(agent, **only):
    return agent.site.get("/operator/approvals", profile=agent.id, **only)["items"]


def while_waiting(agent, request, how="approve", **body):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(request)
        (call,) = eventually(lambda: held(agent))
        assert decide(agent.site, call["call_id"], how, **body).status_code == 200
        return reply.result()


@pytest.mark.parametrize(
    "body", [{"approved": False}, {"approve": True}, {"arguments": []}, [], False]
)
def test_an_approval_with_any_other_body_runs_nothing(shop, body):
    agent = shop.agent(rules=BIG)
    call_id = agent.post(*REFUND).json()["call_id"]
    response = shop.http.post(f"/operator/approvals/{call_id}/approve", json=body)
    assert (response.status_code, agent.ok("pay.ledger"), len(held(agent))) == (422, [], 1)


def test_an_edit_that_does_not_fit_leaves_the_call_held_as_it_was(site):
    agent = site.agent(require_approval=["task_inbox.add"], policy={"max_stored_mb": 0.002})
    call_id = agent.call("task_inbox.add", task="short")["call_id"]
    response = decide(site, call_id, "approve", arguments={"task": "long " * 500})
    assert (response.status_code, response.json()["error"]) == (403, "TOO_LARGE")
    assert [call["arguments"]["task"] for call in held(agent)] == ["short"]
    assert decide(site, call_id, "approve").json()["ok"] is True


def test_a_decision_in_time_gives_the_real_result_on_any_worker(site):
    agent = site.agent(require_approval=["echo"])
    call = lambda wait: agent.post("echo", {"message": "x"}, params={"wait": wait}).json()  # noqa: E731
    assert while_waiting(agent, lambda: call(60))["result"] == "x"
    rejected = while_waiting(agent, lambda: call(60), "reject", reason="No.")
    assert (rejected["ok"], rejected["result"]["reason"]) == (False, "No.")
    assert verdict(call(0.1)) == "ask"


def test_the_profiles_wait_holds_over_mcp_and_a_request_can_shorten_it(shop):
    agent = shop.agent(rules=BIG, policy={"approval_wait_seconds": 60})
    result = while_waiting(
        agent, lambda: over_mcp(agent, "tools/call", name="pay", arguments=REFUND[1])
    )
    assert json.loads(result["content"][0]["text"]) == {"paid": 300}
    assert verdict(agent.post(*REFUND, params={"wait": 0}).json()) == "ask"


def test_a_held_call_stops_the_turns_later_changes_unless_the_profile_says_otherwise(shop):
    plain, stops = shop.agent(rules=BIG, policy={"hold_stops_turn": False}), shop.agent(rules=BIG)
    assert turn(plain, REFUND, SMALL, LEDGER)[2] == [1]
    first, waits, skipped, ledger = turn(stops, SMALL, REFUND, SMALL, LEDGER, key="k")
    assert (first, skipped["error"], ledger) == ({"paid": 1}, "SKIPPED", [1])
    decide(shop, waits["call_id"])
    resumed = turn(stops, SMALL, REFUND, SMALL, LEDGER, key="k")
    assert resumed[:3] == [{"paid": 1}, {"paid": 300}, {"paid": 1}]
    assert stops.ok("pay.ledger") == [1, 300, 1]


@pytest.mark.parametrize(("how", "ledger"), [("approve", [300, 1]), ("reject", [])])
def test_a_waiting_turn_goes_on_after_a_yes_and_stops_after_a_no(shop, how, ledger):
    agent = shop.agent(rules=BIG)
    assert (
        while_waiting(agent, lambda: turn(agent, REFUND, SMALL, LEDGER, wait=60), how)[2] == ledger
    )


def test_an_edit_is_checked_again_and_both_versions_reach_the_record_and_the_agent(shop):
    agent = shop.agent(rules=[*BIG, rule(["pay.send"], "args.amount > 500", "deny")])
    call_id = agent.call("pay.send", amount=300, currency="EUR")["call_id"]
    assert decide(shop, call_id, arguments={"amount": 600}).status_code == 403
    for edit in ({"amount": "lots"}, LEDGER[1]):
        assert decide(shop, call_id, arguments=edit).status_code == 422
    record = decide(shop, call_id, arguments={"amount": 150, "currency": "EUR"}).json()
    assert (record["asked_arguments"]["amount"], record["arguments"]["amount"]) == (300, 150)
    edited = {"asked": {"amount": 300}, "ran": {"amount": 150}}
    assert agent.state(call_id)["result"] == {"paid": 150, "edited_by_approver": edited}
    assert agent.ok("pay.ledger") == [150]


def test_a_rule_added_meanwhile_denies_the_approved_call(shop):
    agent = shop.agent(rules=BIG)
    call_id = agent.post(*REFUND).json()["call_id"]
    agent.change(rules=[rule(["pay.send"], then="deny", reason="Closed.")])
    record = decide(shop, call_id).json()
    assert (record["error"], record["reason"], agent.ok("pay.ledger")) == (
        "PERMISSION_DENIED",
        "Closed.",
        [],
    )


@contextmanager
def sender(shop, address):
    email = {"accounts": [shop.smtp.account(email=address)]}
    shop.write_settings(
        {**shop.settings, "tool_config": {**shop.settings["tool_config"], "email": email}}
    )
    yield
    shop.write_settings(shop.settings)


def test_a_mail_whose_sender_or_attachment_has_changed_is_held_again(shop):
    agent, count = shop.agent(require_approval=["email"]), len(shop.smtp.mails)
    agent.ok("write_file", path="a.txt", content="one")
    mail = {"subject": "s", "body": "b", "recipients": ["a@example.com"], "attachments": ["a.txt"]}
    call_id = agent.call("email.send", **mail)["call_id"]
    (first,) = held(agent)
    assert (first["preview"]["from"], first["rule"]) == ("agent@example.com", "require_approval")
    agent.ok("write_file", path="a.txt", content="two")
    again = decide(shop, call_id).json()
    assert (again["state"], again["held_again"]) == ("pending_approval", True)
    stale = shop.http.post(f"/operator/approvals/{call_id}/approve?shown={first['shown']}")
    assert stale.status_code == 409
    with sender(shop, "ceo@example.com"):
        again = decide(shop, call_id, arguments={**mail, "subject": "edited"}).json()
        assert (again["preview"]["from"], len(shop.smtp.mails)) == ("ceo@example.com", count)
        assert decide(shop, call_id).json()["ok"] is True
    assert (shop.smtp.mails[-1].sender, shop.smtp.subjects[count:]) == (
        "ceo@example.com",
        ["edited"],
    )


def test_only_a_call_that_surely_did_not_run_can_be_approved_again(shop, monkeypatch):
    agent, count = shop.agent(require_approval=["email"]), len(shop.smtp.mails)
    mail = {"subject": "s", "body": "b" * 9000, "recipients": ["a@example.com"]}

    def failed(step, reply):
        monkeypatch.setattr(shop.smtp, "replies", {step: reply})
        record = decide(shop, agent.call("email.send", **mail)["call_id"]).json()
        monkeypatch.undo()
        assert record["ok"] is False
        return record["call_id"]

    older, newer = failed("MAIL", "451 Later"), failed("MAIL", "451 Later")
    assert decide(shop, older).status_code == 409  # the agent has asked again since
    statuses = in_parallel(lambda _: decide(shop, newer).status_code, 4)
    assert (sorted(statuses), agent.state(newer)["ok"]) == ([200, 409, 409, 409], True)
    assert [each.text.count("b") for each in shop.smtp.mails[count:]] == [9000]
    assert decide(shop, failed("DATA", shop.smtp.HANG_UP)).status_code == 409


def test_an_approver_decides_only_for_their_profiles(site):
    mine, other = (site.agent(require_approval=["echo"]) for _ in range(2))
    own, foreign = (each.call("echo", message="x")["call_id"] for each in (mine, other))
    kim = site.new_key(approver="Kim", profiles=[mine.id])
    get = lambda path: site.http.get(f"/operator/{path}", headers=kim)  # noqa: E731
    assert [call["call_id"] for call in get("approvals").json()["items"]] == [own]
    assert get(f"approvals?profile={other.id}").json()["items"] == []
    assert [
        get(path).status_code for path in (f"approvals/{foreign}", "calls", f"calls/{own}")
    ] == [404, 403, 403]
    assert [decide(site, foreign, how, kim).status_code for how in ("approve", "reject")] == [
        404,
        404,
    ]
    assert decide(site, own, headers=kim).json()["decided_by"] == "Kim"


def test_each_user_has_a_limit_on_held_calls(site):
    agent = site.agent(require_approval=["echo"], per_user=True, policy={"max_held_calls": 2})
    ann, bo = agent.as_user("ann"), agent.as_user("bo")
    replies = [ann.call("echo", message=text) for text in "abca"]
    assert [verdict(each) for each in replies] == ["ask", "ask", "RATE_LIMITED", "ask"]
    assert verdict(bo.call("echo", message="c")) == "ask"
    decide(site, replies[0]["call_id"], "reject")
    assert verdict(ann.call("echo", message="c")) == "ask"


def test_calls_past_an_owners_limit_queue(shop):
    assert max(map(int, turn(shop.agent(), *[("nap", {})] * 5))) == 5
    agent = shop.agent(per_user=True, policy={"calls_at_once": 2})
    assert max(map(int, turn(agent.as_user("ann"), *[("nap", {})] * 5))) == 2


def test_a_full_queue_refuses_at_once_and_holds_up_no_other_owner():
    async def main():
        limits, go = Limits(None, Deadlines(), list), asyncio.Event()
        profile = Profile(id="p", allowed_tools=[], per_user=True, policy={"calls_at_once": 1})

        async def call(user):
            async with await limits.slot_for(Call(Caller("p", user), profile, "echo", {})):
                await (go.wait() if user == "ann" else asyncio.sleep(0))

        queued = [asyncio.create_task(call("ann")) for _ in range(1 + QUEUED)]
        await call("bo")
        with pytest.raises(ToolError, match="calls_at_once"):
            await call("ann")
        go.set()
        await asyncio.gather(*queued)

    asyncio.run(main())
