from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import create_engine, func, select

from tests.calls.steps import decide, rule, turn, verdict
from tests.harness import in_parallel
from toolcrib.calls.names import unknown_names
from toolcrib.calls.totals import store
from toolcrib.core import times
from toolcrib.core.profile import Profile
from toolcrib.db.tables import totals
from toolcrib.toolkit.schema_tool import SchemaTool

LIMIT = "total('amount', '30d') + double(args.amount) > 200.0"


def pays(agent, *amounts, **more):
    return [verdict(agent.call("pay.send", amount=each, **more)) for each in amounts]


def test_a_total_is_each_users_own_across_chats_and_survives_an_edit_of_its_rule(shop):
    agent = shop.agent(rules=[rule(["pay.send"], LIMIT, "deny")])
    assert pays(agent.as_user("ann", "1"), 150, -500) == ["allow", "allow"]
    assert pays(agent.as_user("ann", "2"), 150, 49.7, 0.1, 0.2) == ["deny", *["allow"] * 3]
    assert pays(agent.as_user("bo", "2"), 150) == ["allow"]
    wider = rule(["pay.send", "b_refund"], LIMIT.replace("200", "210"), "deny")
    agent.change(rules=[rule(["echo"]), wider])
    ann = agent.as_user("ann")
    assert verdict(ann.call("b_refund", customer_id="a", amount=6)) == "allow"
    assert pays(ann, 5, 4) == ["deny", "allow"]


@pytest.mark.parametrize(
    ("per", "expected"),
    [
        ("user", "allow deny deny allow deny"),
        ("conversation", "allow deny allow allow deny"),
        ("profile", "allow deny deny deny deny"),
    ],
)
def test_per_says_whose_calls_count(shop, per, expected):
    agent = shop.agent(rules=[rule(["echo"], "count('1h') >= 1", "deny", per=per)])
    callers = [("ann", "1"), ("ann", "1"), ("ann", "2"), ("bo", "1"), (None, None)]
    replies = [agent.as_user(*each).call("echo", message="x") for each in callers]
    assert [verdict(each) for each in replies] == expected.split()


def test_a_groups_users_share_a_total_and_a_call_with_no_group_is_not_spared(shop):
    when = "group != 'free' && count('1h') >= 1"
    agent = shop.agent(rules=[rule(["echo"], when, "deny", per="group")])

    def echo(user, group):
        headers = {"Toolcrib-User": user} | ({"Toolcrib-Group": group} if group else {})
        return verdict(agent.post("echo", {"message": "x"}, headers).json())

    callers = [("a", "x"), ("b", "x"), ("a", "y"), ("c", None), ("a", "free"), ("a", "free")]
    assert [echo(*each) for each in callers] == ["allow", "deny", "allow", "deny", "allow", "allow"]


@pytest.mark.parametrize("per", ["user", "profile"])
def test_a_total_holds_exactly_with_many_callers_on_two_workers(site, per):
    when = "total('in_seconds', '1h') + args.in_seconds > 1000.0"
    rules = [rule(["task_inbox.add"], when, "deny", per=per), rule(["echo"], "count('1h') >= 7")]
    agent = site.agent(per_user=True, rules=rules).as_user("ann")
    adds = in_parallel(lambda n: agent.call("task_inbox.add", task=f"{n}", in_seconds=90), 32)
    assert Counter(map(verdict, adds)) == {"allow": 11, "deny": 21}
    echoes = in_parallel(lambda n: agent.call("echo", message=f"{n}"), 32)
    assert Counter(map(verdict, echoes)) == {"allow": 7, "ask": 25}


def test_a_repeated_idempotency_key_counts_once(site):
    agent = site.agent(rules=[rule(["task_inbox.add"], "count('1h') >= 2", "deny")])
    replies = in_parallel(lambda _: agent.call("task_inbox.add", key="k", task="x"), 8)
    assert len({each["call_id"] for each in replies}) == 1
    assert [verdict(agent.call("task_inbox.add", task="y")) for _ in "12"] == ["allow", "deny"]


def test_a_held_call_counts_once_approved_and_is_judged_by_the_totals_of_then(shop):
    rules = [rule(["pay.send"], "args.amount > 100"), rule(["pay.send"], LIMIT, "deny")]
    agent = shop.agent(rules=rules)
    first, second = (agent.call("pay.send", amount=n)["call_id"] for n in (150, 140))
    assert pays(agent, 40) == ["allow"]
    assert decide(shop, first).json()["ok"] is True
    assert decide(shop, second, arguments={"amount": 20}).status_code == 403
    assert decide(shop, second).json()["error"] == "PERMISSION_DENIED"
    assert agent.ok("pay.ledger") == [40, 150]


@pytest.mark.parametrize(
    ("failure", "adds", "counts"),
    [
        ({"fails": "TIMEOUT"}, True, True),
        ({"fails": "NOT_FOUND"}, False, True),
        ({"fails": "UNAVAILABLE", "retryable": True}, False, False),
    ],
)
def test_a_failed_call_counts_unless_it_surely_did_nothing(shop, failure, adds, counts):
    for when, applies in (LIMIT, adds), ("count('1h') > 0", counts):
        agent = shop.agent(rules=[rule(["pay.send"], when, "deny")])
        assert pays(agent, 150, to=failure) == [failure["fails"]]
        assert pays(agent, 150) == ["deny" if applies else "allow"]


def test_what_is_no_number_makes_the_rule_apply(shop):
    agent = shop.agent(rules=[rule(["pay.send"], "total('to.sum', '1h') > 10", "deny")])
    given = [{"sum": "NaN"}, {"sum": "1e999"}, {"sum": [1]}, "x", None, {"sum": "11"}, None]
    assert [pays(agent, 1, to=each)[0] for each in given] == [
        *["deny"] * 4,
        "allow",
        "allow",
        "deny",
    ]


def test_a_batch_counts_each_item_and_a_call_counts_once(shop):
    agent = shop.agent(rules=[rule(["memory.add"], "count('1h') >= 3", "deny")])
    notes = [{"text": word} for word in ("Red.", "Tall.", "Old.", "Wet.")]
    assert verdict(agent.call("memory.bulk_add", memories=notes)) == "deny"
    assert verdict(agent.call("memory.bulk_add", memories=notes[:3])) == "allow"
    assert verdict(agent.call("memory.add", text="Far.")) == "deny"
    agent = shop.agent(rules=[rule(["*"], "count('1h') >= 4", "deny")])
    agent.ok("write_file", path="a", content="x")
    agent.ok("edit_file", path="a", old_text="x", new_text="y")
    assert [verdict(agent.call("memory.recall")) for _ in "123"] == ["allow", "allow", "deny"]


def test_a_window_slides_and_erasure_forgets_the_user(shop):
    agent = shop.agent(per_user=True, rules=[rule(["echo"], "count('15m') >= 1", "deny")])
    user = agent.as_user(agent.id)
    theirs = totals.c.user_id == agent.id
    user.ok("echo", message="x")
    for minutes, expected in (14, "deny"), (2, "allow"):
        with shop.database() as db:
            db.execute(
                totals.update().where(theirs).values(at=totals.c.at - minutes * times.MINUTE)
            )
        assert verdict(user.call("echo", message="x")) == expected
    assert shop.http.delete("/operator/users", params={"user": agent.id}).status_code == 200
    with shop.database() as db:
        assert db.scalar(select(func.count()).where(theirs)) == 0


def test_held_is_true_while_such_a_call_waits_in_the_conversation(shop):
    rules = [rule(["pay.send"]), rule(["echo", "pay.send"], "held('pay.send')", "deny")]
    agent = shop.agent(rules=rules)
    held = agent.as_user("ann", "1").call("pay.send", amount=1)["call_id"]

    def echoes():
        callers = [("ann", "1"), ("ann", None), ("ann", "2"), ("bo", "1")]
        return [verdict(agent.as_user(*each).call("echo", message="x")) for each in callers]

    assert echoes() == ["deny", "deny", "allow", "allow"]
    assert decide(shop, held).json()["ok"] is True
    assert echoes() == ["allow"] * 4


def test_ran_is_true_after_a_success_even_in_the_same_turn(shop):
    agent = shop.agent(rules=[rule(["echo"], "!ran('nap') && !ran('fail')", "deny")])
    ann, echo = agent.as_user("ann", "1"), ("echo", {"message": "x"})
    _, early, _, late = turn(ann, ("fail", {}), echo, ("nap", {}), echo)
    assert (early["error"], late) == ("PERMISSION_DENIED", "x")
    others = [agent.as_user(*each) for each in [("ann", None), ("ann", "2"), ("bo", None)]]
    assert [verdict(each.call("echo", message="x")) for each in others] == ["allow", "deny", "deny"]


def test_a_rule_applies_if_the_totals_cannot_be_read(shop):
    agent = shop.agent(rules=[rule(["echo"], "count('1h') > 5", "deny")])
    with shop.database() as db:
        db.exec_driver_sql("ALTER TABLE totals RENAME TO away")
    try:
        assert verdict(agent.call("echo", message="x")) == "deny"
    finally:
        with shop.database() as db:
            db.exec_driver_sql("ALTER TABLE away RENAME TO totals")


@given(st.lists(st.tuples(st.floats(0, 1e300), st.booleans()), max_size=8), st.integers(0, 8))
def test_a_sum_is_that_of_the_amounts_in_the_window(steps, since):
    series, engine = store.Series("key", "a.", "a.", None), create_engine("sqlite://")
    with engine.begin() as db:
        totals.create(db)
        for at, (amount, _) in enumerate(steps, 1):
            store.add(db, series, Fraction(amount), at, keep=10)
        for at, (amount, stays) in enumerate(steps, 1):
            if not stays:
                store.take_back(db, series, Fraction(amount), at)
        store.prune(db, since + 10, limit=5)
        found = sum(store.sums(db, "key", since).values())
    engine.dispose()
    assert found == sum(Fraction(amount) for amount, stays in steps[since:] if stays)


@pytest.mark.parametrize(("path", "faults"), [("payment.amount", 0), ("payment.amuont", 1)])
def test_a_typo_in_a_totals_inner_field_is_a_fault(path, faults):
    payment = {"type": ["object", "null"], "properties": {"amount": {"type": "number"}}}
    tool = SchemaTool("pay", "", {"properties": {"payment": payment}}, print)
    rules = [rule(["pay"], f"total('{path}', '1h') > 1.0")]
    profile = Profile(id="shop", allowed_tools=["pay"], rules=rules)
    assert len(list(unknown_names(profile, {"pay": tool}))) == faults


def test_a_held_batch_counts_as_held_under_each_of_its_names(shop):
    rules = [rule(["memory.add"]), rule(["echo"], "held('memory.add')", "deny")]
    agent = shop.agent(rules=rules)
    assert verdict(agent.call("echo", message="x")) == "allow"
    assert verdict(agent.call("memory.bulk_add", memories=[{"text": "One."}])) == "ask"
    assert verdict(agent.call("echo", message="x")) == "deny"
