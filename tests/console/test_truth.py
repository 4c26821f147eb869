"""No page gives a false all-clear, and what is there can be found."""

import json
import re
import sys
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect
from sqlalchemy import func, select

from tests.console.steps import press, says
from tests.harness import eventually
from toolcrib.db.tables import call_counts

pytestmark = pytest.mark.slow

ASKS_IF_EXPOSED = {"tools": ["echo"], "when": "exposed", "then": "ask"}


@pytest.fixture
def site(busy_site):
    return busy_site


def test_an_append_says_so_and_a_long_diff_is_shown_whole(visit, site):
    agent = site.agent(require_approval=["write_file"])
    old = "".join(f"line {n} of a long file that is about to go\n" for n in range(2500))
    site.write(f"workspaces/{agent.id}/long.txt", old, wait=False)
    agent.ok("write_file", path="log.txt", content="more\n", append=True)
    agent.ok("write_file", path="long.txt", content="short\n")
    page = visit(site, f"/console/approvals?profile={agent.id}")
    expect(page.get_by_role("article").first).to_contain_text("Append to log.txt")
    page.get_by_role("link", name="Read all of it").click()
    expect(page.locator(".diff .removed")).to_have_count(2501)
    press(page, "Approve")
    says(page, "write_file ran")


def test_a_users_conversations_are_listed_and_found_by_id(visit, site):
    agent = site.agent(per_user=True)
    for number in range(8):
        agent.as_user(agent.id, conversation=f"{agent.id}-{number}").ok("echo", message="Hi")
    eventually(lambda: len(site.get("/operator/calls", user=agent.id)["items"]) == 8)
    page = visit(site, f"/console/user?user={agent.id}")
    expect(page.locator("#conversations li")).to_contain_text(["1 call"] * 8)
    page.get_by_role("link", name=f"{agent.id}-3").click()
    expect(page.locator("#exposure")).to_contain_text("not tracked")
    for field in ("Tool, user or text", "A conversation's id"):
        page.goto(f"{site.url}/console/calls")
        page.get_by_label(field).fill(f"{agent.id}-3")
        press(page, "Filter")
        expect(page.locator(".call")).to_have_count(1)


def test_exposure_begins_when_a_held_call_is_approved_and_shows_on_every_page(visit, site):
    held_read = {"require_approval": ["list_files"], "trusted_tools": ["echo", "runtime_info"]}
    agent = site.agent(rules=[ASKS_IF_EXPOSED], per_user=True, **held_read)
    ann = agent.as_user("ann", conversation="chat")
    held = ann.ok("list_files")["call_id"]
    for _ in range(2):
        ann.ok("runtime_info")
    path = f"/console/conversation?profile={agent.id}&user=ann&conversation=chat&limit=4"
    page = visit(site, path)
    expect(page.locator("#exposure")).to_have_text("Not exposed so far.")
    site.http.post(f"/operator/approvals/{held}/approve")
    for _ in range(2):
        ann.ok("runtime_info")
    steps = page.locator(".timeline > li")
    expect(steps).to_contain_text(["Approved by operator", "", "Exposed from here on", ""])
    expect(steps.nth(1)).not_to_contain_class("exposed")
    expect(steps.nth(3)).to_contain_class("exposed")
    page.get_by_role("link", name="Later").click()
    expect(steps).to_contain_class(["exposed"])
    expect(page.locator("#exposure")).to_contain_text("by the result of list_files")


def test_a_tried_call_gets_no_old_or_false_verdict_and_names_its_rule(visit, site):
    faulty = {
        "tools": ["echo"],
        "when": "args.message == 'x' && claims.role == 'a'",
        "then": "deny",
    }
    agent = site.agent(allowed_tools=["echo"], rules=[ASKS_IF_EXPOSED, faulty])
    agent.tools()
    page = visit(site, f"/console/profiles/{agent.id}")
    expect(page.locator("#rules li")).to_contain_text(["when exposed", "claims.role"])
    verdict, arguments = page.locator("#verdict"), page.get_by_label("Arguments")
    arguments.fill('{"message": "x"}')
    press(page, "Check")
    expect(verdict).to_contain_text("claims.role == 'a'")
    expect(verdict).to_contain_text("could not be evaluated")
    arguments.fill('{"message": "y"}')
    expect(verdict).to_have_count(0)
    press(page, "Check")
    expect(verdict).to_contain_text("It would wait for approval by any approver.")
    page.locator("[name=conversation]").fill("chta")
    press(page, "Check")
    expect(page.get_by_role("alert")).to_contain_text("Conversation: Unknown conversation")
    expect(verdict).to_have_count(0)
    page.get_by_label("is a new one").check()
    press(page, "Check")
    expect(verdict).to_have_text("It would run.")


def test_the_tools_page_gives_the_cause_of_each_fault(visit, new_site):
    operation = {"operationId": "refund", "responses": {"200": {"description": "Done"}}}
    hangs = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    shop = {"openapi": "shop.json", "base_url": "http://127.0.0.1:9"}
    site = new_site(settings={"apis": {"shop": shop}, "mcp_servers": {"slow": hangs}})
    document = {"openapi": "3.1.0", "paths": {"/refund": {"post": operation}}}
    site.write("shop.json", json.dumps(document))
    site.agent("desk", allowed_tools=["shop__*"], require_approval=["shop__refnd"])
    page = visit(site.start(), "/console/tools")
    expect(page.locator("#mount-shop .note.bad")).to_contain_text("shop__refnd")
    expect(page.locator("#mount-shop summary")).to_have_text("1 tool")
    expect(page.locator("#mount-slow .note")).to_contain_text("not answer")
    expect(page.locator(".tag.good")).to_have_count(0)
    assert "shop__refnd" in page.request.get(f"{site.url}/console").text()  # while one hangs
    site.write("config/settings.json", "{,}", wait=False)
    expect(page.get_by_text("config/settings.json:1")).to_be_visible()
    for path in ("profiles", "profiles/desk"):
        page.goto(f"{site.url}/console/{path}")
        expect(page.locator(".note.bad")).to_contain_text("shop__refnd")


def test_a_command_that_went_wrong_is_among_the_failed(visit, site):
    agent = site.agent()
    agent.call("bash", command="""echo '"exit_code":0'; exit 1""")
    agent.call("bash", command="sleep 9", timeout_seconds=1)
    agent.call("bash", command="""echo '"exit_code":2'""")
    agent.call("read_file", path="absent")
    page = visit(site, f"/console/calls?profile={agent.id}")
    for choice, tags in [("true", ["failed", "timed out", "exit 1"]), ("false", ["ok"])]:
        page.get_by_label("Outcome").select_option(choice)
        press(page, "Filter")
        expect(page.locator(".call .tag")).to_have_text(tags)
    with site.database() as db:
        counts = select(call_counts.c.outcome, func.sum(call_counts.c.calls)).group_by("outcome")
        counted = db.execute(counts.where(call_counts.c.profile == agent.id)).all()
    assert sorted(counted) == [("failed", 3), ("ok", 1)]  # as Home's chart shows them


def test_an_accounts_form_names_a_slip_in_its_own_words(visit, site):
    site.agent("postbox").tools()
    page = visit(site, "/console/settings/account")
    for typed, problem in [
        ({"id": "box", "email": "box@example.com"}, "Add “SMTP server” or “IMAP server”"),
        ({"imap_server": "127.0.0.1", "imap_port": "99999"}, "IMAP port: Enter 65535 or less."),
        ({"imap_port": "", "readers": "postbx"}, "Did you mean 'postbox'?"),
    ]:
        for name, text in typed.items():
            page.fill(f"[name={name}]", text)
        press(page, "Save account")
        expect(page.get_by_role("alert")).to_contain_text(problem)


def test_a_users_key_is_listed_with_its_profile_and_named_on_its_calls(visit, site):
    agent = site.agent(per_user=True)
    agent.tools()
    page = visit(site, f"/console/profiles/{agent.id}")
    page.get_by_label("Label").fill("Her phone")
    page.get_by_label("For one user").fill("ann")
    press(page, "New key")
    key = {"Authorization": f"Bearer {page.get_by_label('Copy this key now').input_value()}"}
    expect(page.locator("#keys li")).to_contain_text("for ann")
    page.goto(
        f"{site.url}/console/calls/{agent.post('echo', {'message': 'a'}, key).json()['call_id']}"
    )
    expect(page.locator("#facts")).to_contain_text("Her phone")


def test_two_tasks_go_to_the_receiver_that_was_chosen(visit, site):
    site.agent("a-first")
    agent = site.agent(per_user=True)
    agent.tools()
    page = visit(site, "/console/tasks")
    page.get_by_label("For profile").select_option(agent.id)
    page.get_by_label("New task").fill("One")
    page.get_by_text("For a user, later").click()
    press(page, "Add task")
    expect(page.get_by_role("alert")).to_contain_text("User: Name one")
    page.locator("[name=user]").fill("ann")
    for text in ("One", "Two"):
        page.get_by_label("New task").fill(text)
        press(page, "Add task")
        says(page, f"Queued for {agent.id}")
    tasks = site.get("/operator/tasks", profile=agent.id)["items"]
    assert [(each["task"], each["user"]) for each in tasks] == [("Two", "ann"), ("One", "ann")]


def test_times_are_shown_and_asked_for_in_the_viewers_zone(visit, site):
    agent = site.agent()
    agent.ok("task_inbox.add", task="Later", at="2131-03-01T20:30:00Z")
    tokyo = {"timezone_id": "Asia/Tokyo", "locale": "en-GB"}
    page = visit(site, f"/console/tasks?profile={agent.id}", **tokyo)
    expect(page.get_by_text("next firing")).to_contain_text(re.compile("2 Mar 2131, 0?5:30"))
    page.goto(f"{site.url}/console/calls?profile={agent.id}")
    page.get_by_role("link", name="Last hour").click()
    expect(page.get_by_label("From")).not_to_have_value("")
    since = datetime.fromisoformat(page.get_by_label("From").input_value() + "+09:00")
    assert 3500 < (datetime.now(UTC) - since).total_seconds() < 3900
    with page.expect_navigation():
        press(page, "Filter")
    expect(page.locator(".call")).to_have_count(1)


def test_a_failed_task_is_dismissed(visit, site):
    agent = site.agent(tasks={"lease_seconds": 900})
    id = agent.ok("task_inbox.add", task="Sweep")["id"]
    agent.ok("task_inbox.next")
    agent.ok("task_inbox.fail", task_id=id, reason="No broom")
    page = visit(site, f"/console/tasks?profile={agent.id}&status=failed")
    press(page, "Dismiss")
    expect(page.get_by_text("None fits")).to_be_visible()


def test_without_scripts_a_slip_of_the_hand_revokes_nothing(visit, site):
    agent = site.agent()
    eventually(lambda: site.http.post("/operator/keys", json={"profile": agent.id}).is_success)
    page = visit(site, f"/console/profiles/{agent.id}", java_script_enabled=False)
    press(page, "Revoke")
    page.get_by_role("checkbox", name="I am sure").check()
    assert len(site.get("/operator/keys", profile=agent.id)["items"]) == 1
    press(page, "Revoke")
    expect(page.get_by_text("No keys")).to_be_visible()


def test_a_memory_is_found_by_id_or_by_part_of_a_word_and_a_miss_says_so(visit, site):
    agent = site.agent()
    id = agent.ok("memory.add", text="The wheelbarrow is in the shed")["id"]
    agent.ok("memory.add", text="The rake is lost")
    path = f"/console/memories?scope={agent.id}&query="
    page = visit(site, path + "elbarr")
    expect(page.locator("main li[id^=memory] > div > a")).to_have_text([re.compile("wheelbarrow")])
    expect(page.locator("#inexact")).to_have_count(0)
    for words in ("qzxv", "rake qzxv"):
        page.goto(site.url + path + words)
        expect(page.get_by_text("No memory matches these words")).to_be_visible()
    page.goto(site.url + path + id)
    expect(page.get_by_role("article")).to_contain_text("wheelbarrow")


def test_an_erasure_says_where_the_text_stays(visit, site):
    agent, text = site.agent(per_user=False), "Her new address is 12 Quarry Lane"
    user = agent.as_user(agent.id)
    id = user.ok("memory.add", text=text)["id"]
    other = user.ok("memory.add", text=f"Note: {text}.", scope="shared")["id"]
    user.ok("write_file", path="moves.txt", content=text)
    page = visit(site, f"/console/memory?id={id}")
    press(page, "Erase for good")
    expect(page.locator("#memories")).to_contain_text(other)
    expect(page.locator("#given")).to_contain_text("moves.txt")
    assert text not in page.content()
    page.goto(f"{site.url}/console/user?user={agent.id}")
    press(page, "Erase")
    expect(page.locator("#stays")).to_contain_text("write_file")


def test_the_list_of_users_keeps_to_the_group_that_it_names(visit, site):
    agent = site.agent(per_user=True)
    site.new_key(profile=agent.id, user=f"in-{agent.id}", group=agent.id)
    site.new_key(profile=agent.id, user=f"out-{agent.id}")
    page = visit(site, f"/console/users?group={agent.id}")
    expect(page.locator("main .rows a")).to_have_text([f"in-{agent.id}"])
