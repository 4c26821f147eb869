"""What is on the screen is what is sent, and a card tells what became of it."""

import json

import pytest
from playwright.sync_api import expect

from tests.console.steps import ask, edit, hold_mail, press, says, tick

pytestmark = pytest.mark.slow


@pytest.fixture
def site(busy_site):
    return busy_site


@pytest.mark.parametrize("way", ["its button", "a selection", "no scripts"])
def test_an_edit_runs_however_it_is_approved(visit, site, smtp, way):
    agent = site.agent(require_approval=["email.send"])
    both = ["kept@example.com", "removed@example.com"]
    call_id = agent.ok("email.send", subject=agent.id, body="Hi", recipients=both)["call_id"]
    path = f"/console/approvals?profile={agent.id}"
    page = visit(site, path, java_script_enabled=way != "no scripts")
    card = page.locator(f"#call-{call_id}")
    edit(card, recipients=both[:1])
    if way == "a selection":
        tick(card)
        expect(card.get_by_text("Edit the arguments")).to_be_hidden()  # it cannot be closed
        press(page, "Approve selected")
    else:
        press(card, "Approve and send")
    expect(card).to_contain_text("Edited and approved by operator")
    expect(card).to_contain_text(both[0])
    expect(card).not_to_contain_text(both[1])
    assert [m.recipients for m in smtp.mails if m.message["Subject"] == agent.id] == [both[:1]]


def test_going_back_brings_no_edit_back_out_of_sight(visit, site):
    agent = site.agent(require_approval=["echo"])
    call_id = agent.ok("echo", message="as asked")["call_id"]
    page = visit(site, f"/console/approvals?profile={agent.id}")
    edit(page, message="forgotten")
    page.get_by_role("link", name="Tools").click()
    page.go_back()
    is_shown = page.get_by_label("Arguments", exact=True).is_visible()
    press(page, "Approve")
    says(page, "Approved")
    assert ("forgotten" if is_shown else "as asked") in str(agent.state(call_id)["result"])


def test_a_selection_sends_each_cards_own_edit_and_reason(visit, site):
    agent = site.agent(require_approval=["echo"])
    ids = [agent.ok("echo", message=f"call {n}")["call_id"] for n in range(4)]
    page = visit(site, f"/console/approvals?profile={agent.id}")
    undone, broken, doubted, unticked = (page.locator(f"#call-{id}") for id in ids)
    edit(undone, message="other")
    press(undone, "Undo the edit")
    broken.get_by_text("Edit the arguments").click()
    broken.get_by_label("Arguments", exact=True).fill("{")
    for card in (doubted, unticked):
        card.get_by_label("Reason for rejecting").fill("Too loud")
    tick(undone, broken, doubted)
    press(page, "Approve selected")
    says(page, "Approved and run: 1. Not so for 2")
    expect(broken.get_by_role("alert")).to_contain_text("Arguments: This is not JSON")
    expect(doubted.get_by_role("alert")).to_contain_text("only with a rejection")
    assert "call 0" in str(agent.state(ids[0])["result"])
    press(page, "Reject selected")
    says(page, "Rejected: 2.")
    expect(doubted).to_contain_text("Too loud")
    assert [agent.state(id)["result"]["reason"] for id in ids[1:3]] == [None, "Too loud"]
    expect(unticked.get_by_label("Reason for rejecting")).to_have_value("Too loud")


@pytest.mark.parametrize(
    ("button", "approved"),
    [("Approve selected", True), ("Decline selected", False), ("Mark selected as read", None)],
)
def test_a_typed_reply_goes_with_a_selection(visit, site, button, approved):
    agent = site.agent()
    ask(agent, "May I?", needs_approval=approved is not None)
    page = visit(site, f"/console/inbox?profile={agent.id}")
    page.get_by_label("Reply to May I?").fill("On Monday")
    page.get_by_label("All on this page").check()
    press(page, button)
    says(page, ": 1.")
    (reply,) = agent.ok("creator_inbox.replies")["replies"]
    assert (reply["body"], reply["approved"]) == ("On Monday", approved)
    expect(page.get_by_label("Reply to May I?")).to_have_value("")


def test_a_message_that_is_pushed_off_the_page_keeps_its_card_and_draft(visit, site):
    agent = site.agent()
    for number in range(26):
        ask(agent, f"Note {number}")
    page = visit(site, f"/console/inbox?profile={agent.id}")
    last = page.get_by_role("article").filter(has=page.get_by_text("Note 1", exact=True))
    last.get_by_role("textbox").fill("A draft")
    ask(agent, "Fire", priority="urgent")
    expect(page.get_by_role("article").last).to_contain_text("Fire")
    expect(last).to_contain_text("unread")
    press(last, "Send reply")
    says(page, "Replied")
    expect(last.locator(".reply")).to_contain_text("A draft")


def test_marking_as_read_counts_those_that_left_and_questions_are_found(visit, site):
    agent = site.agent()
    for number in range(7):
        ask(agent, f"Note {number}", needs_approval=number < 2)
    page = visit(site, f"/console/inbox?profile={agent.id}")
    page.get_by_label("All on this page").check()
    press(page, "Mark selected as read")
    says(page, "Marked as read: 5. Not so for 2: A question stays")
    expect(page.get_by_role("article")).to_have_count(2)
    ask(agent, "No question")
    page.get_by_label("Kind").select_option("Questions")
    with page.expect_navigation():
        press(page, "Filter")
    expect(page.get_by_role("article")).to_have_count(2)


def test_an_approver_finds_all_mails_that_did_not_leave_and_tries_them_again(visit, site, smtp):
    agent = site.agent(require_approval=["email.send"])
    for number in range(12):
        hold_mail(agent, f"{agent.id} {number}")
    made = site.http.post("/operator/keys", json={"approver": "Desk", "profiles": [agent.id]})
    page = visit(site, "/console/approvals", key=made.json()["key"])
    smtp.replies["MAIL"] = "421 Try later"
    try:
        page.get_by_label("All on this page").check()
        press(page, "Approve selected")
        says(page, "Not so for 12")
    finally:
        smtp.replies.clear()
    page.get_by_role("link", name="Some approved calls did not run").click()
    expect(page.get_by_role("button", name="Try again", exact=True)).to_have_count(12)
    page.get_by_label("All on this page").check()
    press(page, "Try selected again")
    says(page, "Approved and run: 12.")
    expect(page.get_by_role("article")).to_have_count(0)
    expect(page.get_by_text("Dealt with just now: 12")).to_be_visible()
    assert sum(agent.id in subject for subject in smtp.subjects) == 12
    page.goto(f"{site.url}/console/approvals?show=decided&limit=10")
    expect(page.locator(".call")).to_have_count(10)
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".call")).to_have_count(2)


def test_approvals_are_found_by_what_their_cards_show_and_keep_to_one_user(visit, site):
    agent = site.agent(require_approval=["email.send", "echo"], per_user=True)
    ann, bo = agent.as_user("Änn Lee"), agent.as_user("bo")
    ann.ok("email.send", subject="Hello", body="Hi", recipients=["a@example.com"])
    bo.ok("echo", message="waits")
    for each in (ann, bo):
        call_id = each.ok("echo", message=each.headers["Toolcrib-User"])["call_id"]
        site.http.post(f"/operator/approvals/{call_id}/reject")
    page = visit(site, f"/console/approvals?profile={agent.id}")
    for words in ("email.send", "Änn lee ", "agent@example.com"):
        page.goto(f"{site.url}/console/approvals?profile={agent.id}&query={words}")
        expect(page.get_by_role("article")).to_contain_text(["Hello"])
        expect(page.get_by_role("article")).to_have_count(1)
    page.goto(f"{site.url}/console/approvals?profile={agent.id}&user=bo")
    expect(page.locator("#decided .by")).to_have_text([f"{agent.id} for bo"])


def test_a_second_save_stores_what_is_shown_and_a_stale_form_stores_nothing(visit, site):
    page, stale = (visit(site, "/console/settings") for _ in range(2))
    box = page.get_by_label("Agents must say why")
    for wanted in (not box.is_checked(), box.is_checked()):
        box.set_checked(wanted)
        page.get_by_label("Ignored sites").fill(f"a.example; {wanted}.example".lower())
        for _ in range(2):
            press(page, "Save")
            says(page, "Saved")
            expect(box).to_be_checked(checked=wanted)
    press(stale, "Save")
    expect(stale.get_by_role("alert")).to_contain_text("changed or removed meanwhile")
    saved = json.loads(site.home.settings.read_text())["tool_config"]["web_search"]
    assert saved["require_justification"] is wanted
    assert saved["ignored_sites"] == ["a.example", f"{wanted}.example".lower()]


def test_an_account_that_was_removed_is_not_saved_back(visit, site):
    account = {"email": "a@example.com", "smtp_server": "127.0.0.1"}
    site.http.put("/operator/email/accounts/gone", json=account).raise_for_status()
    page = visit(site, "/console/settings/account?id=gone")
    site.http.delete("/operator/email/accounts/gone").raise_for_status()
    press(page, "Save account")
    expect(page.get_by_role("alert")).to_contain_text("changed or removed meanwhile")
    assert "gone" not in [each["id"] for each in site.get("/operator/email/accounts")["items"]]


def test_editing_a_memory_that_an_agent_has_updated_is_a_conflict(visit, site):
    agent = site.agent()
    id = agent.ok("memory.add", text="The gate is red")["id"]
    page = visit(site, f"/console/memory?id={id}")
    page.get_by_text("Edit", exact=True).click()
    agent.ok("memory.update", memory_id=id, text="The gate is blue")
    page.get_by_label("Tags").fill("garden")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("has changed since")
    expect(page.get_by_label("Tags")).to_have_value("garden")
    assert site.get(f"/operator/memories/{id}")["text"] == "The gate is blue"
