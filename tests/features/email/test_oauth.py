import json

import pytest

from tests.features.email.test_email import Agent
from tests.smtp import SmtpServer
from tests.web import WebServer


@pytest.fixture
def server(tmp_path):
    with SmtpServer(tmp_path, "starttls", password="access-1") as server:
        yield server


@pytest.fixture
def provider():
    with WebServer() as provider:
        yield provider


def grant(provider, status=200, **fields):
    provider.serve("/token", json.dumps(fields), "application/json", status)


@pytest.fixture
def agent_with(tmp_path, server, provider):
    def make(**oauth):
        agent = Agent(tmp_path)
        oauth = {"token_url": f"{provider.url}/token", "client_id": tmp_path.name, **oauth}
        agent.configure(server.account(password=None, oauth=oauth))
        return agent

    return make


def test_an_application_logs_in_with_one_token_while_it_lasts(
    agent_with, server, provider, monkeypatch, tmp_path
):
    monkeypatch.setenv("MAIL_SECRET", "s3cret")
    agent = agent_with(client_secret="${MAIL_SECRET}", scope="mail")
    grant(provider, access_token="access-1", expires_in=3599)
    assert [agent.send()["status"], agent.send()["status"]] == ["sent", "sent"]
    assert server.logins == [("agent@example.com", "access-1")] * 2
    [request] = provider.requests
    assert request.params == {
        "grant_type": "client_credentials",
        "client_id": tmp_path.name,
        "client_secret": "s3cret",
        "scope": "mail",
    }


@pytest.mark.slow
def test_a_rotated_refresh_token_is_stored_and_dropped_only_when_revoked(
    new_site, server, provider
):
    oauth = {"token_url": f"{provider.url}/token", "client_id": "c", "refresh_token": "refresh-0"}
    account = server.account(password=None, oauth=oauth)
    site = new_site(settings={"tool_config": {"email": {"accounts": [account]}}}).start()

    def check(status=200, **fields):
        grant(provider, status, **fields)
        return site.http.post(f"/operator/email/accounts/{account['id']}/test").json()

    refused = check(access_token="access-0", expires_in="3599", refresh_token="refresh-1")
    assert "535 5.7.3 Refused: [redacted]" in refused["detail"]
    check(503)
    assert check(access_token="access-1", refresh_token="refresh-2")["reachable"]
    assert b"refresh-2" not in b"".join(p.read_bytes() for p in site.home.data.glob("toolcrib.db*"))
    site.stop()
    site.start()
    check(503)
    check(400, error="invalid_grant")
    check(access_token="access-1")
    sent = [each.params["refresh_token"][-1] for each in provider.requests]
    assert sent == list("011220")
    site.stop()
    site.home.secret_key.unlink()
    site.start()
    assert "lacks the key" in str(check(access_token="access-1", refresh_token="refresh-3"))
    assert len(provider.requests) == len(sent)


def test_the_providers_refusal_is_passed_on_without_the_secret(agent_with, provider):
    grant(provider, 401, error="invalid_client", error_description="s3cret has expired.")
    message = agent_with(client_secret="s3cret").send()["message"]
    assert "HTTP 401 invalid_client [redacted] has expired" in message


def test_a_secret_is_never_sent_in_clear(agent_with):
    agent = agent_with(client_secret="s3cret", token_url="http://login.example/token")
    assert "token_url must start with https://" in agent.send()["message"]


@pytest.mark.slow
def test_the_operator_never_sees_the_secrets_and_an_edit_keeps_them(new_site):
    oauth = {"token_url": "https://a.example/t", "client_id": "c", "refresh_token": "HIDE"}
    account = {"id": "m", "email": "a@example.com", "smtp_server": "smtp.example.com"}
    email = {"accounts": [{**account, "oauth": oauth}]}
    site = new_site(settings={"tool_config": {"email": email}}).start()
    [shown] = site.get("/operator/email/accounts")["items"]
    assert "HIDE" not in json.dumps([shown, site.get("/operator/settings")])
    for given in (shown, account):
        assert site.http.put("/operator/email/accounts/m", json=given).status_code == 200
        assert '"refresh_token": "HIDE"' in site.home.settings.read_text()
