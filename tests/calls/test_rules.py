import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.calls.steps import decide, over_mcp, rule, turn, verdict
from tests.harness import ROOT
from toolcrib.core.rules import Condition


def check(agent, tool, user=None, **arguments):
    body = {"tool": tool, "arguments": arguments, "user": user}
    return agent.site.http.post(f"/operator/profiles/{agent.id}/check", json=body).json()


def test_the_strictest_rule_wins_in_any_order_and_goes_on_record(shop):
    rules = [
        rule(["pay.send"], "args.amount > 100", reason="Above $100 needs a person."),
        rule(["pay.send"], "args.amount > 500", "deny", reason="Never above $500."),
    ]
    for order in (rules, rules[::-1]):
        agent = shop.agent(rules=order)
        replies = [agent.call("pay.send", amount=n) for n in (100, "100.5", 501)]
        assert [verdict(each) for each in replies] == ["allow", "ask", "deny"]
        assert replies[1]["result"]["reason"] == "Above $100 needs a person."
        assert replies[2]["result"]["message"] == "Never above $500."
        assert agent.ok("pay.ledger") == [100]
        denied, held, _ = shop.get("/operator/calls", profile=agent.id)["items"][1:]
        assert (held["rule"], held["when"]) == (f"rules.{order.index(rules[0])}", rules[0]["when"])
        assert (denied["reason"], denied["error"]) == ("Never above $500.", "PERMISSION_DENIED")


@pytest.mark.parametrize(
    ("when", "arguments", "decision", "fault"),
    [
        ("args.currency == 'USD'", {}, "ask", None),
        ("args['currency'].lowerAscii() == 'eur'", {"currency": "EUR"}, "ask", None),
        ("tool == 'pay' && action == 'send' && user == null && size(claims) == 0", {}, "ask", None),
        ("args.items.exists(n, n > 5)", {"items": list(range(6)) * 500}, "allow", None),
        ("args.to == 'args.nothing' // args.more", {}, "allow", None),
        ("args.to > 1", {"to": "x"}, "ask", "failed"),
        ("args.to.city == 'Oslo'", {"to": {}}, "ask", "absent"),
        ("claims.role != 'admin'", {}, "ask", "absent"),
        ("args.currency", {}, "ask", "neither true nor false"),
        ("args.items.all(a, args.items.all(b, a < b))", {"items": [0] * 400}, "ask", "cost"),
        ("size(args.items.map(n, n)) == 0", {"items": [0] * 20_000}, "ask", "cost"),
        ("args.items.all(n, n in args.items)", {"items": [0] * 900}, "ask", None),
        ("args.items.all(n, n in args.items)", {"items": [0] * 20_000}, "ask", "cost"),
        ("args.items.all(n, n in [1] || n > args.amount)", {"items": [0] * 9000}, "allow", None),
        ("args.to.exists(to, to.matches('@'))", {"to": ["a"] * 1000}, "allow", None),
        ("args.to.exists(to, to.matches('@'))", {"to": ["a"] * 12_000}, "ask", "cost"),
        ("size(args.to) > 5", {"to": "東京です"}, "allow", None),
        ("duration('1m 9h') < duration('1h')", {}, "ask", "failed"),
        ("duration('1m9h') > duration('1h')", {}, "ask", None),
        ("timestamp('2027-01-01T10:00:00+02:00').getHours() == 8", {}, "ask", None),
        ("timestamp('2027-01-01T10:00:00Z').getHours('Europe/Oslo') == 11", {}, "ask", None),
        ("double(args.amount) > 100 || total('amount', '1d') > 100", {}, "allow", None),
        ("!args.to.endsWith('@example.com')", {"to": "a@example.com\0.org"}, "ask", "cannot hold"),
        ("'a' in args.to", {"to": {"a\0": 1}}, "ask", "cannot hold"),
        ("args.to < 5", {"to": 2**70}, "ask", "failed"),
        ("args.to.trim().upperAscii() == 'CAFé'", {"to": " café "}, "ask", None),
        ("args.to.lowerAscii() == ''", {"to": 7}, "ask", "failed"),
        ("args.amount > 5", {"items": [0] * 120_000}, "allow", None),
    ],
)
def test_a_condition_sees_the_final_arguments_and_applies_if_it_fails(
    shop, when, arguments, decision, fault
):
    agent = shop.agent(rules=[rule(["pay.send"], when)])
    answer = check(agent, "pay", action="send", amount=1, **arguments)
    assert answer["decision"] == decision
    assert fault in answer["fault"] if fault else answer["fault"] is None
    assert shop.get("/operator/calls", profile=agent.id)["items"] == []


@pytest.mark.parametrize(
    ("text", "fields", "reads_all", "degree"),
    [
        ("""args.a == "args.b" && args["c"] == r'\\d' && has(args . d)""", "acd", False, 0),
        ("args.a.all(x, x > 0) && args.b.exists(y, (y > 0))", "ab", False, 1),
        ("args.a.all(x, ')' != x && args.a.exists(y, y == x))", "a", False, 2),
        ("size(args.a.filter(x, [1].exists(y, y == x))) > 0", "a", False, 2),
        ("'a' in args || args.size() > 1 || args['b' + 'c']", "", True, 0),
    ],
)
def test_what_a_condition_reads_is_known_beforehand(text, fields, reads_all, degree):
    found = Condition(text)
    assert (found.fields, found.reads_all, found.degree) == (set(fields), reads_all, degree)


SCRAPS = [*"()[].,'\"\\r\n", "'''", "//", "args", ".all(x, ", ".map(", "x", " in ", "b'('"]


@given(st.lists(st.sampled_from(SCRAPS), max_size=6).map("".join), st.integers(0, 40))
def test_a_garbled_condition_compiles_or_says_what_is_wrong(scrap, at):
    text = """args.a.all(x, x in args["b"]) && ')' != r''"""
    try:
        found = Condition(garbled := text[:at] + scrap + text[at:])
    except ValueError as error:
        assert re.match("This does not compile|There is no", str(error))
    else:
        assert bool(found.fields or found.reads_all) >= ("args" in found.names), garbled


def test_a_batch_cannot_set_a_fixed_argument(shop):
    agent = shop.agent()
    own, team = agent.id, f"{agent.id}-team"
    fixed = {"memory": {"scope": own}, "edit_file": {"replace_all": False}}
    agent.change(memory={"scopes": [own, team]}, arguments=fixed | {"bash": {"background": False}})
    agent.ok("memory.bulk_add", memories=[{"text": "The gate is red.", "scope": team}])
    assert [each["scope"] for each in agent.ok("memory.recall")["memories"]] == [own]
    agent.ok("write_file", path="a.txt", content="x x")
    edit = {"old_text": "x", "new_text": "y", "replace_all": True}
    agent.fails("edit_file", path="a.txt", edits=[edit])
    assert "background job" in agent.fails("bash", command="true", tty=True)["message"]


def test_a_rule_sees_each_scope_that_a_call_changes(shop):
    agent = shop.agent()
    team = f"{agent.id}-team"
    agent.change(memory={"scopes": [agent.id, team]})
    note = agent.ok("memory.add", text="The gate is red.", scope=team)["id"]
    agent.change(rules=[rule(["memory"], f"args.scope == '{team}'", "deny")])
    own = agent.ok("memory.add", text="The shed is blue.", scope=agent.id)["id"]
    notes = [{"text": "One.", "scope": agent.id}, {"text": "Two.", "scope": team}]
    for action, arguments in [
        ("bulk_add", {"memories": notes}),
        ("delete", {"memory_id": note}),
        ("bulk_delete", {"memory_ids": [own, note]}),
    ]:
        assert agent.fails(f"memory.{action}", **arguments)["error"] == "PERMISSION_DENIED"
    agent.ok("memory.delete", memory_id=own)


def test_a_built_in_tool_is_judged_by_its_resolved_arguments_and_under_all_its_names(shop):
    rules = [
        rule(["read_file"], "args.path.startsWith('private/')", "deny"),
        rule(["email"], "'ceo@example.com' in args.recipients + args.cc"),
        rule(["memory.update"]),
        rule(["bash"], "args.command.contains('rm ')", "deny"),
    ]
    agent = shop.agent(rules=rules)
    agent.ok("write_file", path="private/a.txt", content="x")
    mail = {"action": "send", "subject": "s", "body": "b", "recipients": ["a@example.com"]}
    note = agent.ok("memory.add", text="The sky is blue.")["id"]
    for tool, arguments, decision in [
        ("read_file", {"path": "./other/../private/a.txt"}, "deny"),
        ("email", {**mail, "attachments": ["private/a.txt"]}, "deny"),
        ("email", {**mail, "cc": "The Boss <CEO@example.com>"}, "ask"),
        ("email", mail, "allow"),
        ("email", {"action": "accounts"}, "allow"),
        ("memory", {"action": "add", "text": "The sky is grey.", "replaces": note}, "ask"),
        ("bash_job", {"action": "input", "job_id": "j", "text": "rm x"}, "deny"),
    ]:
        assert check(agent, tool, **arguments)["decision"] == decision, arguments
    no_bash = shop.agent(allowed_tools=["*", "!bash"])
    assert no_bash.fails("bash_job.input", job_id="j", text="ls")["error"] == "TOOL_NOT_ALLOWED"


def test_check_says_why_a_call_would_be_refused(shop):
    agent = shop.agent(allowed_tools=["echo"], per_user=True)
    assert "allowed_tools" in check(agent, "bash", "ann", command="ls")["reason"]
    assert check(agent, "echo", "ann")["error"] == "INVALID_ARGUMENTS"
    assert check(agent, "echo", "ann", message="x")["decision"] == "allow"
    assert check(agent, "echo", message="x")["error"] == "BAD_REQUEST"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("task_inbox", {"action": "add", "task": "x", "profile": "other"}),
        ("task_inbox", {"action": "next", "profile": "other"}),
        ("continuation_update", {"mode": "read", "profile": "other"}),
        ("directives", {"action": "list", "scope": "other"}),
    ],
)
def test_check_denies_what_is_another_profiles(shop, tool, arguments):
    agent = shop.agent(per_user=True)
    assert check(agent, tool, "ann", **arguments)["error"] == "PERMISSION_DENIED"
    assert agent.as_user("ann").fails(tool, **arguments)["error"] == "PERMISSION_DENIED"


@pytest.mark.parametrize(
    ("profile", "fault"),
    [
        ({"rules": [rule(["pay.sned"])]}, "Did you mean 'pay.send'?"),
        ({"rules": [rule(["pay.send"], "args.amuont > 1")]}, "Did you mean 'amount'?"),
        ({"rules": [rule(["echo"], "has(args.zzz)")]}, "There are: message."),
        ({"rules": [rule(["pay.send"], "total('amuont', '1d') > 1")]}, "Did you mean 'amount'?"),
        ({"rules": [rule(["echo"], "held('pay.sned')")]}, "Did you mean 'pay.send'?"),
        ({"rules": [rule(["!echo"])]}, "exclusions alone"),
        ({"allowed_tools": ["*", "!bsah"]}, "Did you mean 'bash'?"),
        ({"burst": {"allowed_tools": ["*", "!bsah"]}}, "Did you mean 'bash'?"),
        ({"arguments": {"ecoh": {"message": "x"}}}, "Did you mean 'echo'?"),
        ({"arguments": {"echo": {"mesage": "x"}}}, "Did you mean 'message'?"),
    ],
)
def test_a_restriction_that_names_nothing_breaks_the_profile(shop, profile, fault):
    agent = shop.agent(**profile)
    response = agent.post("echo", {"message": "x"})
    assert response.status_code == 503
    assert response.json()["message"].startswith(f"profiles/{agent.id}.yaml:")
    assert fault in response.json()["message"]


@pytest.mark.parametrize(
    "profile",
    [
        {"allowed_tools": ["*", "!billing__delte*"]},
        {"allowed_tools": ["*", "!b_delte*"]},
        {"rules": [rule(["billing__refnd"])]},
        {"require_approval": ["b_long_gone"]},
        {"rules": [rule(["b_refund"], "args.amuont > 1")]},
        {"arguments": {"b_*": {"customer": "x"}}},
    ],
)
def test_such_a_slip_under_a_mounted_server_refuses_only_that_servers_calls(shop, profile):
    agent = shop.agent(**profile)
    refused = agent.fails("b_invoices", customer_id="x")
    assert (refused["error"], "no tool" in refused["message"]) == ("UNAVAILABLE", True)
    assert agent.ok("echo", message="x") == "x"


def test_a_mounted_tool_has_one_name(shop):
    agent = shop.agent(
        allowed_tools=["!b_delete*", "b_*"],
        rules=[rule(["*"], "tool == 'b_refund' && args.amount > 100")],
        burst={"allowed_tools": ["*", "!b_invoices"]},
    )
    assert list(agent.tools()) == ["b_refund", "b_invoices"]
    assert list(agent.tools({"Burst-Tick": "0"})) == ["b_refund"]
    assert verdict(agent.call("b_delete_customer", customer_id=1)) == "TOOL_NOT_ALLOWED"
    assert verdict(agent.call("b_refund", customer_id="a", amount=101)) == "ask"
    assert verdict(shop.agent().call("billing__invoices", customer_id="a")) == "TOOL_NOT_ALLOWED"


@pytest.mark.parametrize(
    "profile",
    [
        {"allowed_tools": ["*", "!billing__*"]},
        {"allowed_tools": ["*", "!*__delete*"]},
        {"require_approval": ["billing__refund"]},
        {"rules": [rule(["*"], "tool == 'billing__refund'")]},
        {"arguments": {"billing__*": {"customer_id": "x"}}},
    ],
)
def test_a_restriction_that_ignores_a_mounts_prefix_stops_that_mount(shop, profile):
    refused = shop.agent(**profile).fails("b_invoices", customer_id="x")
    assert refused["error"] == "UNAVAILABLE"
    assert "Write its mount's prefix" in refused["message"]


def test_a_fixed_argument_leaves_the_definition_and_cannot_be_set(shop):
    agent = shop.agent(
        arguments={"b_*": {"customer_id": "{user}"}, "echo": {"message": "{conversation}!"}},
        rules=[rule(["b_refund"], "args.customer_id == '7'")],
    )
    assert list(agent.tools()["b_refund"]["parameters"]["properties"]) == ["amount"]
    tricky = agent.as_user("a,{conversation}", "c")
    reply = tricky.call("b_invoices", customer_id="bo")
    assert json.loads(reply["result"]) == {"customer_id": "a,{conversation}"}
    assert reply["repairs"] == ["customer_id: ignored, as the profile sets it"]
    assert tricky.ok("echo") == "c!"
    assert "Toolcrib-User" in agent.fails("b_invoices", customer_id="bo")["message"]
    assert "Toolcrib-Conversation" in agent.as_user("a").fails("echo")["message"]

    seven = agent.as_user("7")
    assert json.loads(seven.ok("b_delete_customer")) == {"customer_id": 7}
    assert verdict(agent.as_user("007").call("b_delete_customer")) == "deny"
    held = seven.call("b_refund", amount=5)["call_id"]
    record = decide(shop, held, arguments={"customer_id": "bo", "amount": 4}).json()
    assert json.loads(record["result"]["result"]) == {"customer_id": "7", "amount": 4}


def test_screen_runs_on_every_call_and_on_an_edit(shop):
    assert shop.agent().fails("pay.send", amount=5000)["message"] == "Too much."
    agent = shop.agent(require_approval=["pay.send"])
    assert agent.fails("pay.send", amount=5000)["message"] == "Too much."
    held = agent.call("pay.send", amount=5)["call_id"]
    assert decide(shop, held, arguments={"amount": 5000}).status_code == 403
    assert agent.ok("pay.ledger") == []


@pytest.mark.parametrize(("code", "error"), [("b", "KeyError"), ("a", "ZeroDivisionError")])
def test_a_fault_in_a_tools_checks_costs_that_call_alone_on_every_route(shop, code, error):
    agent = shop.agent(allowed_tools=["brittle", "echo"])
    assert error in agent.fails("brittle", code=code)["message"]
    failed, echoed = turn(agent, ("brittle", {"code": code}), ("echo", {"message": "x"}))
    assert (failed["error"], echoed) == ("INTERNAL", "x")
    assert over_mcp(agent, "tools/call", name="brittle", arguments={"code": code})["isError"]
    rows = shop.get("/operator/calls", profile=agent.id, ok=False)["items"]
    assert [(row["tool"], row["error"]) for row in rows] == [("brittle", "INTERNAL")] * 3


def test_a_tool_that_cannot_describe_itself_costs_no_list(shop):
    agent = shop.agent(allowed_tools=["brittle", "echo"])
    assert list(agent.tools()) == ["echo"]
    assert [tool["name"] for tool in over_mcp(agent, "tools/list")["tools"]] == ["echo"]
    assert list(agent.request("GET", "openapi.json").json()["paths"]) == ["/tools/echo"]
    assert "no description" in shop.log()


def test_the_manuals_rules_work_as_they_stand(shop):
    page = (ROOT / "docs/rules.md").read_text("utf-8")
    agent = shop.agent(
        **yaml.safe_load(re.search(r"to copy\s+```yaml(.*?)```", page, re.DOTALL)[1])
    )
    mail = {"action": "send", "subject": "s", "body": "b", "recipients": ["a@example.org"]}
    for tool, arguments, place in [
        ("email", mail, "rules.0"),
        ("read_file", {"path": "app/.env"}, "rules.1"),
        ("email", {**mail, "recipients": ["a@example.com"]}, None),
        ("read_file", {"path": "a.envelope"}, None),
    ]:
        answer = check(agent, tool, **arguments)
        assert (answer["rule"], answer["fault"]) == (place, None)


def test_a_search_reads_no_page_that_a_rule_keeps_from_scrape(shop):
    texts = {name: f"The {name} page." for name in ("open", "barred", "asked")}
    shop.web.finds(
        *(shop.web.serve(f"/{name}", text, "text/plain") for name, text in texts.items())
    )
    rules = [
        rule(["web_search.scrape"], "args.url.endsWith('/barred')", "deny"),
        rule(["web_search.scrape"], "args.url.endsWith('/asked')"),
        rule(["web_search.scrape"], "!seen(args.url)"),
    ]
    found = shop.agent(rules=rules).ok("web_search.search", query="pages", reason="They change.")
    assert [each["content"] for each in found["results"]] == [texts["open"], "", ""]
    assert ["rules" in each.get("error", "") for each in found["results"]] == [False, True, True]
