import re

import httpx
import pytest

from tests.harness import eventually
from toolcrib.auth.keyring import operator_key
from toolcrib.core.home import Home


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_a_profile_key_reaches_its_profile_alone_until_it_is_revoked(site):
    agent, other = site.agent(description="Mine"), site.agent()
    made = site.run("keys", "create", agent.id)
    key = made.stdout.removesuffix("\n")

    def status(path):
        return site.http.get(path, headers=bearer(key)).status_code

    assert site.http.get("/profiles", headers=bearer(key)).json() == [
        {"id": agent.id, "description": "Mine"}
    ]
    assert status(f"/profiles/{agent.id}/tools") == 200
    assert other.post("echo", {"message": "x"}, bearer(key)).status_code == 403
    assert status("/operator/calls") == 403
    with site.database() as db:
        assert key[12:] not in str(db.exec_driver_sql("SELECT * FROM keys").all())

    (line,) = [line for line in site.run("keys", "list").stdout.splitlines() if agent.id in line]
    site.run("keys", "revoke", line.split()[0])
    eventually(lambda: status("/profiles") == 401, 5)


def test_a_named_operator_is_on_record_and_a_metrics_key_reaches_no_tool(plain_site):
    agent = plain_site.agent(require_approval=["echo"])
    named = plain_site.new_key(operator="night shift")
    metrics = plain_site.new_key(metrics=True)
    path = f"/operator/approvals/{agent.call('echo', message='x')['call_id']}/approve"
    assert plain_site.http.post(path, headers=metrics).status_code == 403
    assert agent.post("echo", {}, metrics).status_code == 403
    assert plain_site.http.post(path, headers=named).json()["decided_by"] == "night shift"


def test_every_route_but_the_open_ones_needs_a_key(plain_site):
    with httpx.Client(base_url=plain_site.url, trust_env=False) as anyone:
        for path, methods in anyone.get("/openapi.json").json()["paths"].items():
            for method in methods:
                response = anyone.request(method, re.sub("{.*?}", "x", path))
                assert response.status_code == (200 if path.endswith("z") else 401), path


@pytest.mark.parametrize("header", [b"Bearer wrong", b"Basic abc", b"Bearer", b"Bearer \xff"])
def test_a_bad_key_is_401(plain_site, header):
    response = plain_site.http.get("/profiles", headers={"Authorization": header})
    assert (response.status_code, set(response.json())) == (401, {"error", "message"})


def test_the_operator_key_is_private_and_not_written_when_the_environment_has_one(
    plain_site, tmp_path, monkeypatch
):
    assert plain_site.home.operator_key.stat().st_mode & 0o777 == 0o600
    assert plain_site.key not in plain_site.log()
    monkeypatch.setenv("TOOLCRIB_OPERATOR_KEY", "from-the-environment")
    assert operator_key(Home(tmp_path)) == "from-the-environment"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_with_no_auth_only_this_machines_own_pages_may_call(new_site):
    site = new_site(env={"TOOLCRIB_OPERATOR_KEY": "unused"})
    refused = site.run("serve", "--no-auth", "--host", "0.0.0.0", check=False)
    assert (refused.returncode, "--no-auth" in refused.stderr) == (1, True)
    agent = site.start("--no-auth").agent()
    del site.http.headers["Authorization"]

    def post(**headers):
        return agent.post("echo", {"message": "x"}, headers)

    assert post().status_code == post(Origin=site.url).status_code == 200
    for foreign in (
        {"Host": "evil.example"},
        {"Origin": "https://app.example"},
        {"Origin": "null"},
    ):
        assert post(**foreign).status_code == 403
    site.write_settings({"cors": {"origins": ["https://app.example"]}})
    allowed = post(Origin="https://app.example").headers["Access-Control-Allow-Origin"]
    assert allowed == "https://app.example"


def test_cors_is_off_until_settings_name_origins(plain_site):
    response = plain_site.http.get("/healthz", headers={"Origin": "https://app.example"})
    assert "Access-Control-Allow-Origin" not in response.headers
