"""Settings and email accounts: secrets go in, never come out, and are never lost."""

import json

import pytest

from tests.harness import Site, in_parallel
from tests.smtp import SmtpServer

ACCOUNT = {"email": "a@example.com", "smtp_server": "127.0.0.1"}
SETTINGS = {
    "tool_config": {
        "email": {
            "accounts": [
                {"id": "one", **ACCOUNT, "password": "HIDE-1", "x-colour": "red"},
                {"id": "two", **ACCOUNT, "password": 80808080, "password_env": "HIDE-2"},
            ]
        },
        "web_search": {"searxng_url": "http://me:HIDE/3@127.0.0.1:9/search"},
        "weather": {"apiKey": "HIDE-4", "feed": "http://127.0.0.1:9/?k=HIDE-5", "max_tokens": 5},
    },
    "notify": {"webhook_url": "http://127.0.0.1:9/services/HIDE-6"},
    "mcp_servers": {
        "a": {"command": "x", "args": ["-t", "HIDE-7"], "env": {"A": "HIDE-8"}, "disabled": True}
    },
    "mcpServers": {
        "b": {"url": "http://127.0.0.1:9/HIDE-9", "headers": {"X": "HIDE-10"}, "disabled": True}
    },
    "theirs": {"note": None, "list": [1, {"a": 2}]},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("home")).start("--workers", 2)
    yield site
    site.stop()


@pytest.fixture
def site(server):
    server.write_settings(SETTINGS, wait=False)
    return server


def stored(site):
    return json.loads(site.home.settings.read_text())


def accounts(site):
    return {each["id"]: each for each in stored(site)["tool_config"]["email"]["accounts"]}


def send(site, verb, path, body, status=200):
    response = site.http.request(verb, f"/operator/{path}", content=json.dumps(body))
    assert response.status_code == status, response.text
    assert "HIDE" not in response.text
    return response.json()


def test_no_route_page_or_log_shows_a_secret(site):
    login = site.http.post("/console/login", files={"key": (None, site.key)})
    assert login.status_code == 303
    pages = ["", "/settings", "/settings/account?id=one", "/settings/account?id=two"]
    for path in [
        "/operator/settings",
        "/operator/email/accounts",
        *(f"/console{p}" for p in pages),
    ]:
        response = site.http.get(path)
        assert response.status_code == 200
        assert "HIDE" not in response.text and "80808080" not in response.text, path
    assert "HIDE" not in site.log()
    shown = site.get("/operator/settings")
    assert shown["notify"]["webhook_url"] == "http://127.0.0.1:9/[redacted]"
    assert shown["tool_config"]["weather"]["max_tokens"] == 5


def test_sending_back_what_was_shown_changes_nothing(site):
    before = stored(site)
    send(site, "PATCH", "settings", site.get("/operator/settings"))
    assert stored(site) == before


def test_each_password_stays_with_its_account_when_they_are_reordered(site):
    email = site.get("/operator/settings")["tool_config"]["email"]
    email["accounts"].reverse()
    send(site, "PATCH", "settings", {"tool_config": {"email": email}})
    passwords = [(id, each["password"]) for id, each in accounts(site).items()]
    assert passwords == [("two", 80808080), ("one", "HIDE-1")]


def test_null_removes_a_key_but_turns_the_model_off(site):
    send(site, "PATCH", "settings", {"theirs": None, "tool_config": {"memory": None}})
    send(site, "PATCH", "settings", {"tool_config": {"memory": {"embedding_model": None}}})
    assert "theirs" not in stored(site)
    assert stored(site)["tool_config"]["memory"] == {"embedding_model": None}


@pytest.mark.parametrize(
    ("verb", "path", "body", "says"),
    [
        ("PATCH", "settings", {"retention": {"calls_days": -1}}, "calls_days"),
        ("PATCH", "settings", {"tool_config": 5}, "tool_config"),
        ("PATCH", "settings", {"tool_config": {"memory": {"rerank": "perhaps"}}}, "rerank"),
        ("PATCH", "settings", {"notify": {"webhook_url": "HIDE"}}, "webhook_url"),
        ("PATCH", "settings", {"notify": {"webhook_url": "http://b/[redacted]"}}, "real one"),
        ("PATCH", "settings", {"mcp_servers": {"a": {"args": ["x", "[redacted]"]}}}, "real one"),
        ("PATCH", "settings", {"mcp_servers": {"c": {}}}, "command"),
        ("PUT", "email/accounts/new", {**ACCOUNT, "password": "[redacted]"}, "real one"),
        ("PUT", "email/accounts/one", {**ACCOUNT, "pasword": "HIDE"}, "'password'"),
        ("PUT", "email/accounts/one", {**ACCOUNT, "smtp_port": 0}, "smtp_port"),
        ("PUT", "email/accounts/one", {**ACCOUNT, "id": "two"}, "differs"),
    ],
)
def test_a_bad_change_is_refused_whole(site, verb, path, body, says):
    before = site.home.settings.read_bytes()
    assert says in send(site, verb, path, body, 422)["message"]
    assert site.home.settings.read_bytes() == before


def test_a_file_that_cannot_be_read_is_never_overwritten(site):
    site.write("config/settings.json", '{"password": "HIDE",}', wait=False)
    assert "settings.json:1" in send(site, "PUT", "email/accounts/x", ACCOUNT, 503)["message"]
    assert site.home.settings.read_text() == '{"password": "HIDE",}'


def test_an_account_keeps_its_password_until_told_otherwise(site):
    for shown in site.get("/operator/email/accounts")["items"]:
        send(site, "PUT", f"email/accounts/{shown['id']}", {**shown, "is_default": True})
    one, two = accounts(site).values()
    assert (one["password"], one["x-colour"], two["password_env"]) == ("HIDE-1", "red", "HIDE-2")
    assert "is_default" not in one
    assert not send(site, "PUT", "email/accounts/one", {**ACCOUNT, "password": None})[
        "has_password"
    ]
    send(site, "DELETE", "email/accounts/two", None)
    assert list(accounts(site)) == ["one"]


def test_an_account_that_is_sent_back_as_shown_keeps_its_variables(site):
    oauth = {"token_url": "${UNSET:-https://example.com/t}", "client_id": "${UNSET:-app}"}
    variables = {
        "smtp_server": "${UNSET:-127.0.0.1}",
        "smtp_port": "${UNSET:-2525}",
        "is_default": "${UNSET:-true}",
        "oauth": {**oauth, "client_secret": "${UNSET:-HIDE}"},
    }
    shown = send(site, "PUT", "email/accounts/one", ACCOUNT | variables)
    send(site, "PUT", "email/accounts/one", shown | {"label": "Sales"})
    saved = accounts(site)["one"]
    assert variables.pop("oauth").items() <= saved["oauth"].items()
    assert (variables | {"label": "Sales"}).items() <= saved.items()
    send(site, "PUT", "email/accounts/one", shown | {"smtp_port": 26})
    assert accounts(site)["one"]["smtp_port"] == 26


def test_changes_at_one_moment_are_all_kept(site):
    in_parallel(lambda n: send(site, "PUT", f"email/accounts/n{n}", ACCOUNT), 12)
    assert len(accounts(site)) == 14


def test_the_connection_test_logs_in_and_sends_nothing(site, tmp_path):
    with SmtpServer(tmp_path, "starttls", password="HIDE-right") as smtp:
        for password, works in (("HIDE-wrong", False), ("HIDE-right", True)):
            send(site, "PUT", "email/accounts/main", smtp.account(password=password))
            assert send(site, "POST", "email/accounts/main/test", None)["reachable"] is works
    assert smtp.mails == []


def test_a_variable_is_checked_by_its_value_and_saved_by_its_name(site):
    account = {**ACCOUNT, "smtp_port": "${SHOP_UNSET:-2525}"}
    assert site.http.put("/operator/email/accounts/one", json=account).json()["smtp_port"] == 2525
    assert stored(site)["tool_config"]["email"]["accounts"][0]["smtp_port"] == account["smtp_port"]
    refused = site.http.patch("/operator/settings", json={"public_url": "${SHOP_UNSET}"})
    assert refused.status_code == 422 and "SHOP_UNSET is not set" in refused.text
