"""Who gets into the console, and whose forms it takes."""

import re

import httpx
import pytest

from tests.harness import eventually
from toolcrib import create_app
from toolcrib.auth.keys import hashed
from toolcrib.db.tables import sessions

PAGES = ["", "/approvals", "/inbox", "/tasks", "/memories", "/calls", "/profiles", "/settings"]


@pytest.fixture
def visitor():
    # A new connection each time, so that requests reach every worker.
    with httpx.Client(timeout=120, trust_env=False, headers={"Connection": "close"}) as client:
        yield client


def log_in(visitor, site, key=None, **form):
    visitor.base_url = site.url
    return visitor.post("/console/login", data={"key": key or site.key, **form})


def token_of(visitor):
    return re.search(r'name="token" value="(\w+)"', visitor.get("/console/profiles").text)[1]


def test_every_page_and_form_needs_a_session(plain_site, visitor, tmp_path):
    visitor.base_url = plain_site.url
    routes = [route for pages in create_app(tmp_path).state.pages for route in pages.router.routes]
    closed = [route for route in routes if not route.path.startswith(("/login", "/static"))]
    assert len(closed) > 40
    for route in closed:
        response = visitor.request(*route.methods, f"/console{route.path}")
        sent_to_login = response.headers.get("location", "").startswith("/console/login?")
        assert sent_to_login if "GET" in route.methods else response.status_code == 401, route.path


def test_only_an_operator_key_logs_in(plain_site, visitor):
    made = plain_site.http.post("/operator/keys", json={"profile": plain_site.agent().id}).json()
    for key, status in (("nonsense", 401), (made["key"], 403)):
        refused = log_in(visitor, plain_site, key)
        assert (refused.status_code, dict(visitor.cookies)) == (status, {})
        assert key not in refused.text
    cookie = log_in(visitor, plain_site, f" {plain_site.key}\n").headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and plain_site.key not in cookie
    assert visitor.get("/operator/settings").status_code == 401


@pytest.mark.parametrize("asked", ["//example.com", "https://example.com/console/", "/consolex"])
def test_a_login_never_leads_out_of_the_console(plain_site, visitor, asked):
    assert log_in(visitor, plain_site, next=asked).headers["location"] == "/console"


def test_a_session_holds_on_every_worker_until_its_key_is_revoked(site, visitor):
    made = site.http.post("/operator/keys", json={"operator": "day shift"}).json()
    log_in(visitor, site, made["key"])
    for path in PAGES:
        assert "day shift" in visitor.get(f"/console{path}").text
    site.http.delete(f"/operator/keys/{made['id']}")
    eventually(lambda: all(visitor.get("/console").status_code == 303 for _ in range(6)))


@pytest.mark.parametrize("end", ["log out", "expire"])
def test_a_copy_of_the_cookie_ends_with_the_session(plain_site, visitor, end):
    log_in(visitor, plain_site)
    cookie = visitor.cookies["toolcrib_session"]
    if end == "log out":
        visitor.post("/console/logout", data={"token": token_of(visitor)})
    else:
        with plain_site.database() as db:
            db.execute(sessions.update().filter_by(digest=hashed(cookie)).values(expires_at=1))
    copy = {"Cookie": f"toolcrib_session={cookie}"}
    assert visitor.get("/console", headers=copy).status_code == 303


def test_a_form_needs_this_sessions_token_and_this_site(plain_site, visitor):
    task = {"profile": plain_site.agent().id, "task": "one\r\ntwo"}
    log_in(visitor, plain_site)
    earlier = token_of(visitor)
    log_in(visitor, plain_site)
    for token, origin, status in [
        ("", "same-origin", 403),
        ("é", "same-origin", 403),
        (earlier, "same-origin", 403),
        (token_of(visitor), "same-site", 403),
        (token_of(visitor), "same-origin", 303),
    ]:
        form, headers = {**task, "token": token}, {"Sec-Fetch-Site": origin}
        assert visitor.post("/console/tasks", data=form, headers=headers).status_code == status
    queued = plain_site.get("/operator/tasks", profile=task["profile"])["items"]
    assert [each["task"] for each in queued] == ["one\ntwo"]


def test_a_bad_address_gets_a_page_that_says_why(plain_site, visitor):
    log_in(visitor, plain_site)
    for path, status, says in [
        ("?period=year", 422, "period"),
        ("/calls?ok=perhaps", 422, "boolean"),
        ("/inbox?cursor=x", 400, "cursor"),
        ("/memory?id=x", 404, "does not exist"),
        ("/aprovals/x/y", 404, "no such page"),
        ("/profiles/nobody", 404, "no profile"),
    ]:
        response = visitor.get(f"/console{path}")
        assert (response.status_code, response.headers["content-type"][:9]) == (status, "text/html")
        assert says in response.text


@pytest.mark.slow
def test_broken_files_are_named_and_the_pages_still_work(new_site, visitor):
    site = new_site()
    site.write("profiles/scout.yaml", "allowed_tools: [echo]\nrequire_aproval: [echo]\n")
    site.write("tools/half.py", "def (\n")
    site.write("config/settings.json", "{,}")
    log_in(visitor, site.start())
    pages = {path: visitor.get(f"/console{path}") for path in [*PAGES, "/profiles/scout"]}
    assert {page.status_code for page in pages.values()} == {200}
    for fault in ("profiles/scout.yaml:2", "tools/half.py:1", "config/settings.json:1"):
        assert fault in pages[""].text
    assert "profiles/scout.yaml:2" in pages["/profiles/scout"].text
    assert "config/settings.json:1" in pages["/settings"].text


def test_an_approver_opens_no_page_and_no_form_but_approvals_and_the_inbox(
    plain_site, visitor, tmp_path
):
    made = plain_site.http.post("/operator/keys", json={"approver": "Desk"}).json()
    log_in(visitor, plain_site, made["key"])
    token = re.search(r'name="token" value="(\w+)"', visitor.get("/console/inbox").text)[1]
    routes = [route for pages in create_app(tmp_path).state.pages for route in pages.router.routes]
    admitted = {
        route.path.strip("/").partition("/")[0]
        for route in routes
        if route.path != "/logout"
        and visitor.request(
            *route.methods, f"/console{route.path}", data={"token": token}
        ).status_code
        != 403
    }
    # Home sends an approver on to Approvals, and a call's page shows them only their own.
    assert admitted == {"", "approvals", "calls", "inbox", "login", "pulse", "static"}


def test_a_large_login_form_is_refused(plain_site, visitor):
    body = b"key=" + b"%41" * 30_000
    assert visitor.post(f"{plain_site.url}/console/login", content=body).status_code == 413


def test_invisible_characters_are_spelled_out_and_line_ends_are_not(plain_site, visitor):
    call_id = plain_site.agent().call("echo", message="a\r\nb\rc\u202ed\te\0\r")["call_id"]
    log_in(visitor, plain_site)
    shown = "a\r\nb⟨U+000D⟩c⟨U+202E⟩d\te⟨U+0000⟩⟨U+000D⟩"
    assert shown in visitor.get(f"/console/calls/{call_id}").text


def test_the_consoles_own_queries_work_on_each_database(site, visitor):
    agent = site.agent(require_approval=["echo"], per_user=True)
    user = agent.as_user(f"Ann {agent.id}", conversation="chat")
    call_id = user.ok("echo", message="Hello")["call_id"]
    site.http.post(f"/operator/approvals/{call_id}/reject")
    memory = user.ok("memory.add", text="A wheelbarrow")["id"]
    log_in(visitor, site)
    for path, shows in [
        (f"approvals?show=decided&user=Ann {agent.id}&query=hello", call_id),
        (f"approvals?show=failed&profile={agent.id}", "Nothing to try again"),
        (f"calls?failed=true&profile={agent.id}&query=echo", call_id),
        (f"calls?failed=false&profile={agent.id}", "wheelbarrow"),
        (f"users?query=ann {agent.id}", f"Ann {agent.id}"),
        (f"user?user=Ann {agent.id}", "2 calls"),
        (f"conversation?profile={agent.id}&user=Ann {agent.id}&conversation=chat", "not tracked"),
        (f"memories?scope={agent.id}&query=elbar", memory),
    ]:
        assert shows in visitor.get(f"/console/{path}").text, path
