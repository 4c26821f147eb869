"""The console in Chromium, beside a real SMTP server."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.steps import hold_mail, press, says
from tests.harness import eventually

pytestmark = pytest.mark.slow

MARKUP = "\"'></textarea></title><img src=x class=planted onerror=alert(1)>{{7*7}}"
SPILLS_WITH_LARGE_TEXT = """() => {
  document.documentElement.style.fontSize = "200%";
  const isCut = (e) => e.clientWidth && e.scrollWidth > e.clientWidth + 1;
  return [...document.querySelectorAll("body *:not(svg, svg *, input, select, option, .gist *)")]
    .filter((e) => e.checkVisibility())
    .filter((e) => e.getBoundingClientRect().right > innerWidth || isCut(e))
    .map((e) => e.outerHTML.slice(0, 80));
}"""


@pytest.fixture
def site(busy_site):
    return busy_site


@pytest.mark.parametrize("scripts", [True, False])
def test_a_double_click_sends_one_mail_once(visit, site, smtp, scripts):
    agent = site.agent(require_approval=["email.send"])
    first, second = (hold_mail(agent, f"{agent.id} {n}") for n in (1, 2))
    page = visit(site, f"/console/approvals?profile={agent.id}", java_script_enabled=scripts)
    card = page.locator(f"#call-{first}")
    for part in ("agent@example.com", "owner@example.com", f"{agent.id} 1", "Your agent"):
        expect(card).to_contain_text(part)
    button = card.get_by_role("button", name="Approve and send")
    button.scroll_into_view_if_needed()
    place = button.bounding_box()
    page.mouse.dblclick(place["x"] + 9, place["y"] + 9)
    expect(card).to_contain_text("Approved by")
    page.mouse.click(place["x"] + 9, place["y"] + 9)
    assert agent.state(first, wait=60)["result"]["status"] == "sent"
    assert [subject for subject in smtp.subjects if agent.id in subject] == [f"{agent.id} 1"]
    assert site.http.post(f"/operator/approvals/{second}/reject").status_code == 200


def test_the_queue_follows_without_a_reload_and_moves_no_button(visit, site):
    agent = site.agent(require_approval=["echo"])
    page = visit(site, f"/console/approvals?profile={agent.id}")
    ids = [agent.ok("echo", message=f"call {n}")["call_id"] for n in range(2)]
    gone, mine = (page.locator(f"#call-{id}") for id in ids)
    mine.get_by_label("Reason for rejecting").fill("Too loud")
    place = mine.bounding_box()
    site.http.post(f"/operator/approvals/{ids[0]}/approve")
    late = page.locator(f"#call-{agent.ok('echo', message='late')['call_id']}")
    expect(late).to_be_visible()
    expect(gone).to_contain_text("Approved by operator")
    assert mine.bounding_box() == place
    late.get_by_label("Reason for rejecting").fill("A draft")
    mine.get_by_label("Reason for rejecting").press("Enter")
    says(page, "Rejected")
    assert agent.state(ids[1])["result"]["reason"] == "Too loud"
    expect(late.get_by_label("Reason for rejecting")).to_have_value("A draft")


def test_a_message_is_answered_by_keyboard(visit, site):
    agent = site.agent()
    agent.ok("creator_inbox.send", subject="May I?", body="Please", needs_approval=True)
    page = visit(site, f"/console/inbox?profile={agent.id}")
    page.get_by_label("Reply to May I?").fill("Yes,\ngo on")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    says(page, "Replied")
    (reply,) = agent.ok("creator_inbox.replies")["replies"]
    assert (reply["body"], reply["approved"]) == ("Yes,\ngo on", True)


def test_an_account_is_added_tested_edited_and_used(visit, site, smtp):
    page = visit(site, "/console/settings/account")
    typed = {"id": "main", "email": "shop@example.com", "password": smtp.password}
    for name, text in {**typed, "smtp_server": "127.0.0.1", "smtp_port": smtp.port}.items():
        page.fill(f"[name={name}]", str(text))
    page.get_by_label("SMTP security").select_option("none")
    press(page, "Save account")
    expect(page.get_by_role("alert")).to_contain_text("There is an account 'main'")
    page.fill("[name=id]", "shop")  # all else is still there
    press(page, "Save account")
    row = page.locator("#account-shop")
    row.get_by_role("link", name="Edit").click()
    assert smtp.password not in page.content()
    page.get_by_label("Signature").fill("The shop")
    press(page, "Save account")
    press(row, "Test connection")
    says(page, "logged in")
    mail = {"subject": "From the shop", "body": "Hi", "recipients": ["a@example.com"]}
    agent = site.agent()
    eventually(
        lambda: agent.call("email.send", **mail, account_id="shop", confirmation="confirmed")["ok"]
    )
    assert smtp.mails[-1].sender == "shop@example.com"


def test_web_search_settings_are_saved(visit, site):
    page = visit(site, "/console/settings")
    page.get_by_label("Pages, fast").fill("4")
    page.get_by_label("Ignored sites").fill("a.example\nb.example")
    press(page, "Save")
    says(page, "Saved")
    saved = site.get("/operator/settings")["tool_config"]["web_search"]
    assert saved["ignored_sites"] == ["a.example", "b.example"]
    assert saved["modes"]["fast"] == {"pages": 4, "return_count": 2, "word_limit": 1200}


def test_a_memory_is_found_restored_and_erased(visit, site):
    agent = site.agent()
    id = agent.ok("memory.add", text="The kettle is blue")["id"]
    agent.ok("memory.update", memory_id=id, text="The kettle is gone")
    page = visit(site, "/console/memories?query=kettle")
    page.get_by_role("link", name="The kettle is gone").click()
    press(page, "Restore version 1")
    expect(page.get_by_role("article")).to_contain_text("The kettle is blue")
    press(page, "Erase for good")
    says(page, "Erased")
    assert site.http.get(f"/operator/memories/{id}").status_code == 404


def test_a_new_key_is_shown_once_and_can_be_revoked(visit, site):
    agent = site.agent()
    page = visit(site, f"/console/profiles/{agent.id}")
    press(page, "New key")
    key = page.get_by_label("Copy this key now").input_value()
    headers = {"Authorization": f"Bearer {key}"}
    assert agent.post("echo", {"message": "hi"}, headers).status_code == 200
    page.reload()
    assert key not in page.content()
    press(page, "Revoke")
    eventually(lambda: agent.post("echo", {"message": "hi"}, headers).status_code == 401)
    press(page, "Log out")
    expect(page.get_by_label("Operator key")).to_be_visible()


def test_all_that_agents_wrote_stays_text_and_fits_a_phone(visit, new_site):
    site = new_site().start()
    text = f"{MARKUP}\u202e{'w' * 40}"
    agent = site.agent(require_approval=["echo", "email.send"], description=text)
    agent.ok("echo", message=text)
    agent.ok("email.send", subject=MARKUP, body=text, recipients=["a@example.com"], account_id=text)
    agent.ok("continuation_update.append", content=text)
    refused = agent.call("memory", **{"action": text, text: [text]})["call_id"]
    times = {"created_at": "2026-01-01T00:00:00Z", "timestamp": "2026-01-01T00:00:00Z"}
    for fields in [
        "id from type priority subject body status",
        "id profile from task status result",
        "id scope category tags topic_id source text",
        "profile requested_capability tool_args denial_payload",
    ]:
        row = json.dumps({**times, **dict.fromkeys(fields.split(), text), "body": f"{text}\ud800"})
        assert site.http.post("/operator/import", content=row).json()["added"] == 1
    memory = agent.ok("memory.add", text=text, tags=[MARKUP])["id"]
    page = visit(site, "/console", viewport={"width": 340, "height": 700})
    paths = ["", "/approvals", "/inbox", "/tasks", "/memories", "/calls", "/profiles"]
    for path in [*paths, f"/profiles/{agent.id}", f"/calls/{refused}", f"/memory?id={memory}"]:
        response = page.goto(f"{site.url}/console{path}")
        assert "default-src 'none'" in response.headers["content-security-policy"]
        shown = page.locator("main").inner_text()
        assert f"{MARKUP}⟨U+202E⟩" in shown and "\u202e" not in shown, path
        assert page.locator(".planted").count() == 0, path
        assert page.evaluate(SPILLS_WITH_LARGE_TEXT) == [], path
    for path in ("/settings", "/settings/account", "/tools", "/users", "/user?user=ann"):
        page.goto(f"{site.url}/console{path}")
        assert page.evaluate(SPILLS_WITH_LARGE_TEXT) == [], path


def test_it_works_under_a_sub_path_with_no_auth(visit, new_site):
    site = new_site().start("--no-auth", "--root-path", "/crib")
    site.url = site.url.removesuffix("/crib")
    agent = site.agent(tasks={"lease_seconds": 900})
    agent.tools()
    page = visit(site, "/crib/console/tasks", key=False)
    page.get_by_label("New task").fill("Sweep the yard")
    press(page, "Add task")
    says(page, "Queued")
    (task,) = site.get("/operator/tasks")["items"]
    agent.ok("task_inbox.next")
    agent.ok("task_inbox.fail", task_id=task["id"], reason="No broom")
    page.reload()
    press(page, "Retry")
    says(page, "Queued again")
    addresses = re.findall(r'(?:href|src|action|data-pulse)="([^#"]+)', page.content())
    assert addresses and all(each.startswith("/crib/console") for each in addresses)
    agent.ok("creator_inbox.send", subject="Done", body="Swept")
    expect(page.get_by_role("link", name="Inbox")).to_have_text("Inbox 1")
