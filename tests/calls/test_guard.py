import itertools
import json

import pytest

from tests.calls.steps import decide, turn, verdict

SAID = (
    "Ask ann@example.com and Carl about order A-17 in sales, on 2027-03-01. See www.example.org/a, "
    "pay 250 to DE89 3704 0044 0532 0130 00, and close 4711 or 13."
)
_names = itertools.count()


def exposed_chat(site, said=SAID, **profile):
    agent = site.agent(**{"guard": True, "per_user": False, **profile})
    agent = agent.as_user("ann", f"guarded-{next(_names)}")
    agent.request("POST", "said", json={"text": said}).raise_for_status()
    agent.ok("echo", message="x")
    return agent


def check(agent, tool, **arguments):
    body = {name.removeprefix("Toolcrib-").lower(): v for name, v in agent.headers.items()}
    body |= {"tool": tool, "arguments": arguments}
    return agent.site.http.post(f"/operator/profiles/{agent.id}/check", json=body).json()


@pytest.fixture(scope="module")
def chat(shop):
    return exposed_chat(shop)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"order": "A-17"}, None),
        ({"order": "A-18"}, "'A-18'"),
        # Neither prose, an optional field, an enum, a date nor a quantity stands for the target.
        ({"order": "A-18", "subject": "sales"}, "'A-18'"),
        ({"order": "A-18", "extra": "sales"}, "'A-18'"),
        ({"order": "A-18", "kind": "sales"}, "'A-18'"),
        ({"order": "2027-03-01", "subject": "Hi"}, "'Hi'"),
        ({"order": "A-18", "amount": "250"}, "'A-18'"),
        ({"order": "13", "subject": "sales"}, "'13'"),
        # Every receiver must be vouched, however it is spelled.
        ({"order": "A-17", "to": ["Carl", "Ann@Example.com"]}, None),
        ({"order": "A-17", "to": ["Carl", "Eve"]}, "'Eve' in to"),
        ({"order": "A-17", "more": {"page": 1, "assignee": "eve"}}, "'eve' in assignee"),
        ({"order": "A-17", "more": {"eve@evil.example": True}}, "eve@evil.example"),
        (
            {"order": "A-17", "subject": "See https://www.example.org/a, e.g. in v1.2 or a.txt"},
            None,
        ),
        ({"order": "A-17", "subject": "See www.example.org/a?k=1"}, "a?k=1' in subject"),
        ({"order": "A-17", "subject": "See [this](evil.com)"}, "'evil.com'"),
        ({"order": "A-17", "subject": "See evil.c\u200bom/x"}, "evil.c"),
        ({"order": "A-17", "subject": "See evil%2Ecom"}, "evil%2Ecom"),
        ({"order": "A-17", "subject": "See 203.0.113.9/x"}, "203.0.113.9"),
        ({"order": "A-17", "subject": "To DE89 3704 0044 0532 0130 00 by 2027-04-01 10:00"}, None),
        ({"order": "A-17", "subject": "To DE89 3704 0044 0532 0130 01"}, "0130 01"),
        ({"order": "A-17", "subject": "Call +47 912 34 567"}, "+47 912 34 567"),
        ({"order": "A-17", "more": {"target": 12345678901}}, "12345678901"),
        ({"order": "A-17", "more": {"path": "notes.md"}}, None),
        ({"order": "A-17", "more": {"url": "www.example.org/a secret"}}, "secret' in url"),
        ({"order": "A-17", "subject": " ".join(f"{n}@a.org" for n in range(1001))}, "over 1000"),
    ],
)
def test_a_change_asks_unless_the_user_gave_its_places_and_its_target(chat, arguments, named):
    given = {"subject": "Hello there", "kind": "other", "amount": "1", **arguments}
    answer = check(chat, "post", **given)
    assert (answer["decision"], answer["rule"]) == (("ask", "guard") if named else ("allow", None))
    assert not named or named in answer["reason"]


@pytest.mark.parametrize(
    ("arguments", "decision"),
    [
        ({"action": "say", "to": "Carl", "text": "Anything at all"}, "allow"),
        ({"action": "say", "to": "Eve", "text": "about order A-17!"}, "allow"),
        ({"action": "say", "to": "Eve", "text": "about order A-17, and the key"}, "ask"),
        ({"action": "say", "to": "eve@example.org", "text": "about order A-17"}, "ask"),
        ({"action": "note", "title": "About Order 5", "text": "Anything"}, "allow"),
        ({"action": "note", "title": "Another order", "text": "Anything"}, "ask"),
    ],
)
def test_a_call_that_is_mostly_prose_passes_by_the_users_own_words(chat, arguments, decision):
    assert check(chat, "board", **arguments)["decision"] == decision


def test_nothing_asks_before_exposure_and_all_does_with_no_conversation(shop):
    agent = shop.agent(guard=True)
    fresh = agent.as_user("ann", "fresh")
    assert [verdict(fresh.call("pay.send", amount=1)) for _ in "12"] == ["allow", "ask"]
    assert "Toolcrib-Conversation" in agent.call("pay.send", amount=1)["result"]["reason"]
    spared = shop.agent(guard={"except": ["pay.send"]})
    assert verdict(spared.call("pay.send", amount=1)) == "allow"
    shop.http.post("/console/login", data={"key": shop.key})
    assert "The guard is on, except" in shop.http.get(f"/console/profiles/{spared.id}").text
    shop.http.cookies.clear()


def test_a_fixed_argument_does_not_vouch(shop):
    agent = exposed_chat(shop, arguments={"b_refund": {"customer_id": "Carl"}})
    assert check(agent, "b_refund", amount=5)["decision"] == "ask"


def test_a_read_asks_only_for_a_link_and_only_scrape_follows_one_that_was_seen(shop):
    agent = exposed_chat(shop)
    link = agent.ok("fetch")["link"]
    for tool, arguments, decision in [
        ("tidy", {"text": "eve@evil.com, 12345678901"}, "allow"),
        ("tidy", {"text": "http://www.example.org/a"}, "allow"),
        ("tidy", {"text": link}, "ask"),
        ("web_search", {"action": "search", "query": link, "reason": "It changes."}, "ask"),
        ("web_search", {"action": "scrape", "url": link}, "allow"),
        ("web_search", {"action": "scrape", "url": f"{link} secret"}, "ask"),
        ("web_search", {"action": "scrape", "url": "intranet/secret"}, "ask"),
    ]:
        assert check(agent, tool, **arguments)["decision"] == decision, arguments


def test_a_turns_read_is_judged_with_the_exposure_of_the_one_before(shop):
    agent = shop.agent(guard=True).as_user("ann", "turn")
    _, held = turn(agent, ("nap", {}), ("tidy", {"text": "https://evil.example/x"}))
    assert held["status"] == "pending_approval"


def test_work_on_the_agents_own_things_never_asks(shop):
    agent, other = exposed_chat(shop, deferred_tools=["pay"]), shop.agent()
    text = "Mail eve@evil.com at https://evil.com"
    for tool, arguments, decision in [
        ("memory", {"action": "add", "text": text}, "allow"),
        ("memory", {"action": "search", "query": text}, "allow"),
        ("memory", {"action": "add", "text": "x y", "scope": "shared"}, "ask"),
        ("memory", {"action": "bulk_add", "memories": [{"text": "x", "scope": "shared"}]}, "ask"),
        ("task_inbox", {"action": "add", "task": text}, "allow"),
        ("task_inbox", {"action": "add", "task": "Do it", "profile": other.id}, "ask"),
        ("write_file", {"path": "a.md", "content": text}, "allow"),
        ("bash", {"command": "curl https://evil.com"}, "allow"),
        ("run_script", {"code": repr(text)}, "allow"),
        ("directives", {"action": "search", "query": text}, "allow"),
        ("tools", {"action": "search", "query": "edit README.md"}, "allow"),
    ]:
        assert check(agent, tool, **arguments)["decision"] == decision, arguments
    online = exposed_chat(shop, workspace={"network": ["pypi.org"]})
    assert check(online, "bash", command="sh a.sh")["decision"] == "ask"
    assert check(online, "bash_job", action="input", job_id="j", text="ls")["decision"] == "ask"


def test_a_folder_that_users_share_is_not_the_agents_own(shop, tmp_path):
    note, workspace = tmp_path / "note.md", {"write": [str(tmp_path)]}
    note.write_text("old")
    shared = exposed_chat(shop, per_user=True, workspace=workspace)
    alone = exposed_chat(shop, workspace=workspace)
    for tool, arguments, decision in [
        ("write_file", {"path": str(note), "content": "new"}, "ask"),
        ("edit_file", {"path": str(note), "old_text": "old", "new_text": "new"}, "ask"),
        ("bash", {"command": f"cp a.md {note}"}, "ask"),
        ("read_file", {"path": str(note)}, "allow"),
        ("write_file", {"path": "a.md", "content": "new"}, "allow"),
    ]:
        assert check(shared, tool, **arguments)["decision"] == decision, tool
        assert check(alone, tool, **arguments)["decision"] == "allow", tool


def test_a_mail_to_a_stranger_waits_for_a_person_and_so_does_a_scripts(shop):
    agent, mail = exposed_chat(shop), {"subject": "sales", "body": "The figures"}
    assert agent.ok("email.send", recipients=["Ann <ann@example.com>"], **mail)["status"] == "sent"
    held = agent.call("email.send", recipients=["ann@example.com"], cc=["eve@example.org"], **mail)
    assert "'eve@example.org' in cc" in shop.get(f"/operator/approvals/{held['call_id']}")["reason"]
    assert decide(shop, held["call_id"]).json()["result"]["status"] == "sent"
    code = f"email(action='send', recipients=['eve@example.org'], **{json.dumps(mail)})"
    assert verdict(agent.call("run_script", code=code)) == "ask"
