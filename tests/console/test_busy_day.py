"""Many agents at once: the console shows what is true, and acts only on what was chosen."""

import pytest
from playwright.sync_api import expect

from tests.console.steps import ask, edit, hold_mail, press, says
from tests.harness import ROOT, eventually, need
from tests.smtp import SmtpServer

pytestmark = pytest.mark.slow

REFUNDS = [{"tools": ["echo"], "when": "args.message == 'big'", "then": "ask", "reason": "Big."}]


@pytest.fixture
def site(busy_site):
    return busy_site


def test_a_second_tap_decides_no_other_card_on_a_phone(visit, site, smtp):
    agent = site.agent(require_approval=["email.send"])
    ids = [hold_mail(agent, f"{agent.id} {n}") for n in range(3)]
    phone = {"viewport": {"width": 380, "height": 800}, "has_touch": True}
    page = visit(site, f"/console/approvals?profile={agent.id}", **phone)
    button = page.locator(f"#call-{ids[0]}").get_by_role("button", name="Approve and send")
    button.scroll_into_view_if_needed()
    place, below = button.bounding_box(), page.locator(f"#call-{ids[1]}").bounding_box()
    page.touchscreen.tap(place["x"] + 9, place["y"] + 9)
    says(page, "Approved")
    page.touchscreen.tap(place["x"] + 9, place["y"] + 9)
    assert page.locator(f"#call-{ids[1]}").bounding_box()["y"] >= below["y"] - 1
    assert [agent.state(id)["state"] for id in ids[1:]] == ["pending_approval"] * 2
    assert [each for each in smtp.subjects if agent.id in each] == [f"{agent.id} 0"]


def test_sixty_held_calls_are_paged_found_and_cleared_by_selection(visit, site):
    agent = site.agent(require_approval=["echo"])
    ids = [agent.ok("echo", message=f"number {n}")["call_id"] for n in range(60)]
    page = visit(site, f"/console/calls/{ids[55]}")
    expect(page.get_by_role("article")).to_contain_text("number 55")
    page.goto(f"{site.url}/console/approvals?profile={agent.id}")
    for _ in range(2):
        page.get_by_role("link", name="Newer").click()
    expect(page.get_by_role("article")).to_have_count(10)
    page.get_by_label("All on this page").check()
    page.get_by_label("Select echo: number 59").uncheck()
    press(page, "Approve selected")
    says(page, "Approved and run: 9.")
    states = [agent.state(id)["state"] for id in ids[49:]]
    assert states == ["pending_approval", *["done"] * 9, "pending_approval"]


def test_a_held_call_shows_its_rule_and_runs_as_edited(visit, site):
    agent = site.agent(rules=REFUNDS)
    call_id = agent.ok("echo", message="big")["call_id"]
    page = visit(site, f"/console/approvals?profile={agent.id}")
    expect(page.get_by_role("article")).to_contain_text("Big.")
    edit(page, message="small")
    press(page, "Approve")
    says(page, "Approved")
    assert "small" in str(agent.state(call_id)["result"])


def test_a_change_to_a_file_shows_as_a_diff_and_a_later_one_as_a_new_card(visit, site):
    agent = site.agent(require_approval=["write_file"])
    site.write(f"workspaces/{agent.id}/a.txt", "old line\n", wait=False)
    call_id = agent.ok("write_file", path="a.txt", content="new line\n")["call_id"]
    page = visit(site, f"/console/approvals?profile={agent.id}")
    expect(page.locator(".diff .removed").last).to_have_text("-old line")
    site.write(f"workspaces/{agent.id}/a.txt", "precious\n", wait=False)
    press(page, "Approve")
    says(page, "Nothing ran")
    expect(page.locator(f"#call-{call_id}")).to_contain_text("-precious")
    expect(page.locator("article[inert]")).to_contain_text("-old line")


def test_a_question_waits_until_it_is_decided_once(visit, site):
    agent = site.agent()
    ask(agent, "May I?", needs_approval=True)
    phone, desk = (visit(site, f"/console/inbox?profile={agent.id}") for _ in range(2))
    phone.route("**/console/inbox?*", lambda route: route.abort())  # it hears no news
    desk.get_by_label("Reply to May I?").fill("A draft")
    press(desk, "Mark as read")
    says(desk, "still waits")
    expect(desk.get_by_label("Reply to May I?")).to_have_value("A draft")
    desk.wait_for_timeout(1100)
    press(desk, "Approve")
    says(desk, "approved")
    press(phone, "Decline")
    expect(phone.get_by_role("alert")).to_contain_text("already decided")
    assert [each["approved"] for each in agent.ok("creator_inbox.replies")["replies"]] == [True]


def test_urgent_messages_come_first_and_many_are_read_at_once(visit, site):
    agent = site.agent()
    ask(agent, "Fire", priority="urgent")
    for number in range(30):
        ask(agent, f"Note {number}")
    page = visit(site, f"/console/inbox?profile={agent.id}")
    expect(page.get_by_role("article").first).to_contain_text("Fire")
    page.get_by_label("All on this page").check()
    press(page, "Mark selected as read")
    says(page, "Marked as read: 25.")
    expect(page.get_by_role("article")).to_have_count(6)


def test_tasks_follow_and_a_choice_outlives_an_action_elsewhere(visit, site):
    first, chosen = site.agent("a-first"), site.agent()
    first.ok("task_inbox.add", task="Taken, with no lease")
    chosen.tools()
    page = visit(site, f"/console/tasks?profile={first.id}")
    page.get_by_label("For profile").select_option(chosen.id)
    page.get_by_label("New task").fill("Water the beans")
    first.ok("task_inbox.next")
    row = page.get_by_role("listitem").filter(has_text="Taken, with no lease")
    expect(row.locator(".tag")).to_have_text("taken")
    assert "may have done it" in row.locator("form").get_attribute("data-confirm")
    page.wait_for_timeout(1100)
    press(row, "Retry")
    says(page, "Queued again")
    press(page, "Add task")
    says(page, f"Queued for {chosen.id}")


def test_a_schedule_shows_its_next_firing_and_is_cancelled(visit, site):
    agent = site.agent()
    agent.ok("task_inbox.add", task="Weekly report", repeat="0 9 * * MON")
    page = visit(site, f"/console/tasks?profile={agent.id}&status=scheduled")
    expect(page.get_by_role("listitem")).to_contain_text("next firing")
    press(page, "Cancel")
    says(page, "cancelled")
    assert agent.ok("task_inbox.list")["tasks"][0]["status"] == "cancelled"


def test_an_error_replaces_saved_and_speaks_in_the_forms_words(visit, site):
    page = visit(site, "/console/settings", viewport={"width": 380, "height": 500})
    page.get_by_label("Ignored sites").fill("reddit.com/r/x\nhttps://www.example.com/")
    press(page, "Save")
    says(page, "Saved")
    expect(page.get_by_text("Ignored now")).to_contain_text("reddit.com, ")
    page.get_by_label("Ignored sites").fill("http://")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Ignored sites: Entry 1")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.locator(".notice")).to_have_count(0)


def test_security_follows_an_accounts_port(visit, site):
    account = {"email": "a@example.com", "smtp_server": "127.0.0.1", "agent_default": "nobody"}
    site.http.put("/operator/email/accounts/ported", json=account).raise_for_status()
    page = visit(site, "/console/settings/account?id=ported")
    page.get_by_label("SMTP port").fill("465")
    page.get_by_label("IMAP server").fill("127.0.0.1")
    page.get_by_label("IMAP port").fill("143")
    press(page, "Save account")
    says(page, "Saved")
    saved = site.get("/operator/email/accounts")["items"]
    (ported,) = (each for each in saved if each["id"] == "ported")
    assert (ported["security"], ported["imap_security"]) == ("tls", "starttls")


def test_the_log_names_each_outcome_and_is_searched_by_text_and_time(visit, site):
    agent = site.agent(require_approval=["echo"], allowed_tools=["echo", "bash", "read_file"])
    site.http.post(f"/operator/approvals/{agent.ok('echo', message='needle')['call_id']}/reject")
    agent.call("bash", command="exit 3")
    agent.call("read_file", path="absent")
    agent.call("memory.recall")
    page = visit(site, f"/console/calls?profile={agent.id}")
    expect(page.locator(".call .tag")).to_have_text(["denied", "failed", "exit 3", "rejected"])
    expect(page.locator(".call").nth(1)).to_contain_text("NOT_FOUND")
    page.get_by_label("Tool, user or text").fill("NEEDLE")
    press(page, "Filter")
    expect(page.locator(".call")).to_have_count(1)
    page.get_by_label("From").fill("2999-01-01T00:00")
    press(page, "Filter")
    expect(page.get_by_text("None fits")).to_be_visible()
    assert site.http.get("/operator/calls?porfile=x").status_code == 422


def test_a_conversation_shows_its_pictures_its_exposure_and_its_rules(visit, site):
    from PIL import Image

    rule = {"tools": ["echo"], "when": "exposed", "then": "deny", "reason": "Not after reading."}
    agent = site.agent(rules=[rule], per_user=False)
    (folder := site.home.workspaces / agent.id).mkdir(parents=True)
    Image.new("RGB", (30, 20)).save(folder / "chart.png")
    ann = agent.as_user("ann", conversation="chat")
    ann.ok("runtime_info")
    ann.ok("read_file", path="chart.png")
    page = visit(site, f"/console/calls/{ann.call('echo', message='x')['call_id']}")
    page.get_by_role("link", name="timeline").click()
    steps = page.locator(".timeline > li")
    expect(steps).to_contain_text(["runtime_info", "Exposed from here on", "Not after reading."])
    expect(steps.nth(1).get_by_role("img")).to_have_js_property("naturalWidth", 30)


def test_a_call_is_tried_against_a_profiles_rules(visit, site):
    agent = site.agent(rules=REFUNDS)
    agent.tools()
    page = visit(site, f"/console/profiles/{agent.id}")
    for message, verdict in [("big", "by any approver. Big."), ("small", "It would run.")]:
        page.get_by_label("Arguments").fill(f'{{"message": "{message}"}}')
        press(page, "Check")
        expect(page.locator("#verdict")).to_contain_text(verdict)
    assert site.get("/operator/calls", profile=agent.id)["items"] == []


def test_a_memory_is_edited_and_deleted_reversibly_by_a_named_person(visit, site):
    agent = site.agent()
    id = agent.ok("memory.add", text="The gate is red")["id"]
    key = site.http.post("/operator/keys", json={"operator": "Night shift"}).json()["key"]
    page = visit(site, f"/console/memory?id={id}", key=key)
    page.get_by_text("Edit", exact=True).click()
    page.get_by_label("Text").fill("The gate is green")
    press(page, "Save")
    expect(page.get_by_role("listitem")).to_contain_text(["by Night shift", f"by {agent.id}"])
    press(page, "Delete")
    says(page, "Deleted")
    assert agent.ok("memory.recall", scope=agent.id)["memories"] == []
    press(page, "Undo the delete")
    says(page, "Restored")
    assert agent.ok("memory.recall", scope=agent.id)["memories"][0]["text"] == "The gate is green"


def test_an_approver_sees_only_what_is_theirs(visit, site):
    mine, other = (site.agent(require_approval=["echo"]) for _ in range(2))
    held = {each: each.ok("echo", message=each.id)["call_id"] for each in (mine, other)}
    hidden = ask(other, other.id)
    made = site.http.post("/operator/keys", json={"approver": "Desk", "profiles": [mine.id]})
    page = visit(site, "/console/approvals", key=made.json()["key"])
    expect(page.locator("#pages a")).to_have_text(["Approvals 1", "Inbox"])
    for path, status in [
        ("approvals", 200),
        ("inbox", 200),
        (f"calls/{held[mine]}", 200),
        (f"calls/{held[other]}", 404),
        (f"inbox/{hidden}", 404),
        *((name, 403) for name in ("calls", "tasks", "memories", "users", "profiles", "settings")),
    ]:
        assert page.goto(f"{site.url}/console/{path}").status == status, path
        assert other.id not in page.content(), path


def test_a_user_is_found_exported_and_erased_on_postgresql(visit, new_site, postgres):
    site = new_site(postgres.new_database()).start("--workers", 2)
    agent = site.agent(per_user=True)
    ann, bo = agent.as_user("ann/../x"), agent.as_user("bo")
    for each in (ann, bo):
        each.ok("memory.add", text="A private note")
    page = visit(site, "/console/users?query=AN+")
    page.get_by_role("link", name="ann/../x").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    assert download.value.path().read_bytes().startswith(b"PK")
    assert download.value.suggested_filename.startswith("ann")
    press(page, "Erase")
    says(page, "erased")
    assert [each["user"] for each in site.get("/operator/memories")["items"]] == ["bo"]
    page.goto(f"{site.url}/console/memories?user=bo")
    page.get_by_role("link", name="A private note").click()
    press(page, "Erase for good")
    says(page, "Erased")
    assert "A private note" not in site.http.get("/operator/calls").text


def test_home_follows_its_counts_chart_and_faults(visit, new_site):
    site = new_site(settings={"apis": {"shop": {"openapi": "absent.json"}}}).start()
    page = visit(site, "/console")
    site.agent().ok("task_inbox.add", task="One")
    site.agent("broken", allowed_tools=5)
    expect(page.get_by_role("link", name="Queued task")).to_contain_text("1")
    expect(page.locator("figcaption")).to_contain_text("1 ok")
    expect(page.locator("#waiting")).to_contain_text("profiles/broken.yaml")
    page.get_by_role("link", name="Tools").click()
    expect(page.get_by_role("listitem")).to_contain_text("No such file")


def test_wrong_keys_at_the_login_are_limited(new_site):
    site = new_site().start()
    tried = [site.http.post("/console/login", data={"key": "wrong"}) for _ in range(11)]
    assert [each.status_code for each in tried] == [401] * 10 + [429]
    assert site.http.post("/console/login", data={"key": site.key}).status_code == 429


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_passes_axe(visit, site, scheme):
    axe = ROOT / "tests/node_modules/axe-core/axe.min.js"
    need(axe.exists(), "axe-core: npm install --prefix tests --no-package-lock")
    agent = site.agent(rules=REFUNDS, require_approval=["email.send", "write_file"])
    ann = agent.as_user("ann", conversation="chat")
    held = ann.ok("echo", message="big")["call_id"]
    hold_mail(agent, "Hello")
    agent.ok("write_file", path="a.txt", content="text")
    agent.ok("task_inbox.add", task="Later", in_seconds=900)
    memory, message = agent.ok("memory.add", text="A note")["id"], ask(agent, "Well?")
    eventually(lambda: site.get("/operator/users")["items"])
    page = visit(site, "/console", color_scheme=scheme)
    lists = [f"{name}?profile={agent.id}" for name in ("approvals", "inbox", "tasks", "calls")]
    for path in [
        *("", "memories", "users", "profiles", "tools", "settings", "settings/account", "login"),
        *(f"calls/{held}", f"memory?id={memory}", f"inbox/{message}", f"profiles/{agent.id}"),
        *(f"conversation?profile={agent.id}&user=ann&conversation=chat", "user?user=ann", *lists),
    ]:
        assert page.goto(f"{site.url}/console/{path}").status == 200, path
        page.evaluate(axe.read_text("utf-8"))
        found = page.evaluate("axe.run().then((result) => result.violations)")
        serious = [each for each in found if each["impact"] in ("serious", "critical")]
        assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == [], path


@pytest.mark.parametrize("security", ["tls", "starttls"])
def test_an_encrypted_account_is_added_and_sends_after_approval(visit, site, tmp_path, security):
    with SmtpServer(tmp_path, security, password="open sesame") as smtp:
        page = visit(site, "/console/settings/account")
        typed = {"id": security, "email": "shop@example.com", "password": smtp.password}
        typed |= {"smtp_server": "127.0.0.1", "smtp_port": smtp.port, "ca_file": smtp.ca_file}
        for name, text in typed.items():
            page.fill(f"[name={name}]", str(text))
        page.select_option("[name=security]", security)
        press(page, "Save account")
        says(page, "Saved")
        page.wait_for_timeout(600)  # until the other worker has read the settings
        agent = site.agent(require_approval=["email.send"])
        agent.ok("write_file", path="bill.txt", content="4 bolts")
        mail = {"subject": "Sealed", "body": "Hi", "recipients": ["a@example.com"]}
        agent.ok("email.send", **mail, account_id=security, attachments=["bill.txt"])
        page.goto(f"{site.url}/console/approvals?profile={agent.id}")
        expect(page.locator(".envelope")).to_contain_text("bill.txt")
        press(page, "Approve and send")
        says(page, "email ran")
        assert (smtp.subjects, len(smtp.logins)) == (["Sealed"], 1)


def test_an_erasure_shows_the_calls_that_it_left_and_can_remove_them(visit, site):
    agent, text = site.agent(require_approval=["echo"]), "The spare key is under the third pot"
    id, held = agent.ok("memory.add", text=text)["id"], agent.ok("echo", message=text)["call_id"]
    page = visit(site, f"/console/memory?id={id}")
    press(page, "Erase for good")
    expect(page.get_by_role("article")).to_contain_text(text)
    assert agent.state(held)["state"] == "pending_approval"
    page.get_by_label("All on this page").check()
    press(page, "Erase selected")
    says(page, "Erased: 1.")
    assert text not in site.http.get("/operator/calls", params={"profile": agent.id}).text


def test_a_folders_progress_is_shown(visit, site):
    site.write("knowledge/a.md", "Bolts are in aisle four.", wait=False)
    site.agent(memory={"folders": {"manual": "knowledge"}}).tools()
    page = visit(site, "/console/memories")
    expect(page.locator("#folders")).to_contain_text("1 of 1 file read")
