"""The OAuth server, request by request. test_oauth_clients.py has whole flows by real clients."""

import asyncio
import base64
import hashlib
import json
import socket
import sqlite3
import ssl
from contextlib import closing

import httpx
import pytest
import trustme

from tests.harness import Site, eventually, in_parallel
from tests.mcp.peers import post
from tests.promises import stored
from tests.web import WebServer
from toolcrib.auth import grants, keys
from toolcrib.core.times import SECOND
from toolcrib.db import Database
from toolcrib.db.migrate import migrate
from toolcrib.db.tables import oauth_clients, oauth_secrets

BACK = "https://app.example.com/back"
VERIFIER = "v" * 50
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode()[:43]
ECHO = {"name": "echo", "arguments": {"message": "hello"}}


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    """Two HTTPS servers of client metadata. The address guard allows only the first."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    path = tmp_path_factory.mktemp("ca") / "ca.pem"
    authority.cert_pem.write_to_path(path)
    with WebServer(tls) as allowed, WebServer(tls) as private:
        yield allowed, private, str(path)


@pytest.fixture(scope="module")
def site(tmp_path_factory, new_database, documents):
    allowed, _, authority = documents
    site = Site(tmp_path_factory.mktemp("home"), new_database(), env={"SSL_CERT_FILE": authority})
    site.start("--workers", 2)
    issuer = {"issuer": "https://login.example.com", "audience": "a", "profiles": ["staff"]}
    guard = {"web_search": {"allow_private_hosts": [allowed.host]}}
    settings = {"public_url": f"{site.url}/", "auth": {"issuers": [issuer]}, "tool_config": guard}
    site.write_settings(settings)
    with httpx.Client(base_url=site.url, trust_env=False, timeout=120) as site.anyone:
        yield site
    site.stop()


class Flow:
    """A client of one profile."""

    def __init__(self, site, client_id=None, **profile):
        self.http, self.agent = site.anyone, site.agent(**profile)
        self.resource = f"{site.url}/profiles/{self.agent.id}/mcp"
        self.key = self.new_key()
        self.client_id = client_id or register(site).json()["client_id"]

    def new_key(self, **body):
        body = {"profile": self.agent.id, **body}
        return self.agent.site.http.post("/operator/keys", json=body).json()

    def consent(self, form=None, **changes):
        asked = {"client_id": self.client_id, "redirect_uri": BACK, "resource": self.resource}
        asked |= {"response_type": "code", "state": "a b&c", "scope": "anything"}
        asked |= {"code_challenge": CHALLENGE, "code_challenge_method": "S256", **changes}
        params = {name: value for name, value in asked.items() if value is not None}
        return self.http.post("/oauth/authorize", params=params, data=form or self.key)

    def code(self, **changes):
        return httpx.URL(self.consent(**changes).headers["location"]).params["code"]

    def exchange(self, code=None, **changes):
        form = {"grant_type": "authorization_code", "code": code or self.code()}
        form |= {"code_verifier": VERIFIER, "redirect_uri": BACK, "resource": self.resource}
        return self.http.post("/oauth/token", data={"client_id": self.client_id, **form, **changes})

    def refresh(self, tokens, **changes):
        form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
        return self.http.post("/oauth/token", data={"client_id": self.client_id, **form, **changes})

    def call(self, tokens, agent=None, headers=None, **params):
        headers = bearer(tokens) | (headers or {})
        return post(agent or self.agent, "tools/call", ECHO | params, headers)

    def has_ended(self, tokens):
        eventually(lambda: self.call(tokens).status_code == 401, 10)
        return self.refresh(tokens).json()["error"] == "invalid_grant"


def register(site, **changes):
    metadata = {"redirect_uris": [BACK], "token_endpoint_auth_method": "none", **changes}
    return site.anyone.post("/oauth/register", json=metadata)


def bearer(tokens):
    return {"Authorization": f"Bearer {tokens['access_token']}"}


def test_a_401_leads_to_the_metadata(site):
    challenge = site.anyone.post("/profiles/staff/mcp/").headers["WWW-Authenticate"]
    url = f"{site.url}/.well-known/oauth-protected-resource/profiles/staff/mcp"
    assert challenge == f'Bearer resource_metadata="{url}"'
    resource = site.anyone.get(url).json()
    assert resource["resource"] == f"{site.url}/profiles/staff/mcp"
    assert resource["authorization_servers"] == [site.url, "https://login.example.com"]
    other = site.anyone.get(url.replace("staff", "other")).json()
    assert other["authorization_servers"] == [site.url]
    server = site.anyone.get("/.well-known/oauth-authorization-server").json()
    assert (server["issuer"], server["code_challenge_methods_supported"]) == (site.url, ["S256"])


@pytest.mark.parametrize("url", ["tools.example.com", "https://a.example.com/?x", 'https://a"b', 7])
def test_a_public_url_that_is_no_address_is_not_saved(plain_site, url):
    assert plain_site.http.patch("/operator/settings", json={"public_url": url}).status_code == 422


def test_with_no_public_url_there_is_no_oauth(plain_site):
    with httpx.Client(base_url=plain_site.url, trust_env=False) as anyone:
        assert anyone.post("/profiles/a/mcp").headers["WWW-Authenticate"] == "Bearer"
        assert anyone.get("/.well-known/oauth-authorization-server").status_code == 404
        assert anyone.get("/.well-known/oauth-protected-resource/profiles/a/mcp").status_code == 404
        assert "public_url" in anyone.post("/oauth/register", json={}).text


def test_a_token_reaches_one_mcp_route_and_names_no_user(site):
    flow = Flow(site)
    back = httpx.URL(flow.consent({"key": site.key}).headers["location"]).params
    assert (back["state"], back["iss"]) == ("a b&c", site.url)
    tokens = flow.exchange(back["code"]).json()
    assert flow.call(tokens).json()["result"]["content"][0]["text"] == "hello"
    assert flow.call(tokens, site.agent()).status_code == 401
    assert flow.call(tokens, headers={"Toolcrib-User": "bob"}).status_code == 403
    assert "hello" not in flow.call(tokens, _meta={"toolcrib/user": "bob"}).text
    mine = f"/profiles/{flow.agent.id}"
    for path in ("/operator/calls", "/profiles", f"{mine}/tools", f"{mine}/tools/mcp", "/metrics"):
        assert site.http.get(path, headers=bearer(tokens)).status_code == 401
    assert flow.consent({"key": tokens["access_token"]}).status_code == 401
    assert "oauth" not in {key["kind"] for key in site.get("/operator/keys")["items"]}


def test_a_per_user_profile_needs_a_users_key_and_erasure_ends_the_grant(site):
    flow = Flow(site, per_user=True)
    for wider in (flow.key, {"key": site.key}):
        assert flow.consent(wider).status_code == 403
    flow.key = flow.new_key(user=flow.agent.id)
    tokens = flow.exchange().json()
    call_id = flow.call(tokens).json()["result"]["_meta"]["toolcrib/call_id"]
    record = site.get(f"/operator/calls/{call_id}")
    assert (record["user"], record["key"]) == (flow.agent.id, flow.key["id"])
    site.http.delete("/operator/users", params={"user": flow.agent.id})
    assert flow.has_ended(tokens)


def test_only_a_key_of_the_profile_consents(site):
    flow = Flow(site)
    site.anyone.post("/console/login", data={"key": site.key})
    assert site.anyone.cookies and flow.consent({"key": ""}).status_code == 401
    site.anyone.cookies.clear()
    for body in ({"profile": site.agent().id}, {"profile": None, "approver": "Kim"}):
        assert flow.consent(flow.new_key(**body)).status_code == 403
    denied = httpx.URL(flow.consent({"deny": "1", **flow.key}).headers["location"]).params
    assert (denied["error"], "code" in denied) == ("access_denied", False)


@pytest.mark.parametrize(
    "changes",
    [
        {"redirect_uri": f"{BACK}/more"},
        {"redirect_uri": f"{BACK}#more"},
        {"redirect_uri": "https://app.example.com:8443/back"},
        {"client_id": "unknown"},
        {"code_challenge": None},
        {"code_challenge": ""},
        {"code_challenge_method": "plain"},
        {"response_type": "token"},
        {"resource": "https://other.example.com/profiles/a/mcp"},
    ],
)
def test_a_faulty_request_is_never_redirected(site, changes):
    response = Flow(site).consent(**changes)
    assert (response.status_code, "<form" in response.text) == (400, False)


def test_with_no_resource_the_key_names_the_profile(site):
    flow = Flow(site)
    assert flow.call(flow.exchange(flow.code(resource=None), resource="").json()).is_success
    assert flow.consent({"key": site.key}, resource=None).status_code == 403


def test_a_code_is_for_one_client_verifier_redirect_and_resource_and_one_use(site):
    flow = Flow(site)
    code = flow.code()
    for changes in (
        {"code_verifier": "w" * 50},
        {"client_id": register(site).json()["client_id"]},
        {"redirect_uri": f"{BACK}/more"},
        {"resource": f"{site.url}/profiles/other/mcp"},
    ):
        assert flow.exchange(code, **changes).status_code == 400
    tokens = flow.exchange(code).json()
    assert flow.call(tokens).is_success
    assert flow.exchange(code).json()["error"] == "invalid_grant"
    assert flow.has_ended(tokens)


def test_refresh_tokens_rotate_and_a_reuse_ends_the_grant(site):
    flow = Flow(site)
    first = flow.exchange().json()
    assert flow.refresh({"refresh_token": first["access_token"]}).status_code == 400
    assert flow.call({"access_token": first["refresh_token"]}).status_code == 401
    second = flow.refresh(first).json()
    assert flow.call(second).is_success
    replies = in_parallel(lambda _: flow.refresh(second), 4)
    assert all(flow.call(reply.json()).is_success for reply in replies)
    assert flow.refresh(first).status_code == 400  # a later one was spent, so this has no grace
    assert flow.has_ended(replies[0].json())

    late = flow.exchange().json()
    current = flow.refresh(late).json()
    with site.database() as db:
        db.execute(oauth_secrets.update().values(used_at=oauth_secrets.c.used_at - 11 * SECOND))
    assert flow.refresh(late).status_code == 400 and flow.has_ended(current)


def test_each_client_is_listed_and_can_be_ended_alone(site):
    flow = Flow(site, register(site, client_name="Desk").json()["client_id"])
    by_key, by_operator = (
        flow.exchange().json(),
        flow.exchange(flow.code(form={"key": site.key})).json(),
    )

    def listed():
        found = site.get("/operator/connections", limit=1000, profile=flow.agent.id)["items"]
        return {each["key"]: each for each in found}

    assert {key: each["name"] for key, each in listed().items()} == dict.fromkeys(
        [flow.key["id"], "operator"], "Desk"
    )
    path = f"/operator/connections/{listed()['operator']['id']}"
    assert [site.http.delete(path).status_code for _ in range(2)] == [200, 404]
    assert flow.has_ended(by_operator) and flow.call(by_key).is_success
    site.http.delete(f"/operator/keys/{flow.key['id']}")
    assert listed() == {}


def test_the_consent_page_names_the_tools_and_the_key(site):
    page = Flow(site, allowed_tools=["echo", "memory"], per_user=True).consent({"key": "no"}).text
    assert "echo, memory</dd>" in page and "--user YOU" in page


def test_a_client_that_names_no_method_authenticates_by_basic(site):
    client = register(site, token_endpoint_auth_method=None).json()
    assert client["token_endpoint_auth_method"] == "client_secret_basic"
    flow = Flow(site, client["client_id"])
    form = {"grant_type": "authorization_code", "code": flow.code(), "redirect_uri": BACK}
    login = (client["client_id"], client["client_secret"])
    assert site.anyone.post(
        "/oauth/token", data=form | {"code_verifier": VERIFIER}, auth=login
    ).is_success


def test_a_safe_redirect_is_kept_beside_an_unsafe_one(site):
    uris = ["cursor://app/back", "http://127.0.0.1:8787/back"]
    assert register(site, redirect_uris=uris).json()["redirect_uris"] == uris[1:]


def test_tokens_end_with_their_key_or_when_the_client_revokes_one(site):
    flow = Flow(site)
    for kind in ("access_token", "refresh_token"):
        tokens = flow.exchange().json()
        site.anyone.post("/oauth/revoke", data={"client_id": flow.client_id, "token": tokens[kind]})
        assert flow.has_ended(tokens)
    tokens, unused = flow.exchange().json(), flow.code()
    assert flow.call(tokens).is_success
    site.http.delete(f"/operator/keys/{flow.key['id']}")
    assert flow.has_ended(tokens) and flow.exchange(unused).status_code == 400


def test_a_client_with_a_secret_must_show_it(site):
    client = register(site, token_endpoint_auth_method="client_secret_post").json()
    flow = Flow(site, client["client_id"])
    with site.database() as db:
        kept = db.execute(oauth_clients.select().filter_by(id=flow.client_id)).one().details
    assert client["client_secret"] not in str(kept)
    assert flow.exchange().status_code == 401
    for wrong in ("", "None", "wrong", kept["client_secret"]):
        assert flow.exchange(client_secret=wrong).status_code == 401
    assert flow.exchange(client_secret=client["client_secret"]).is_success


def test_an_upgrade_hashes_the_clients_secrets(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript((stored.FOLDER / "0002.sql").read_text("utf-8"))
        old.execute("""INSERT INTO oauth_clients VALUES ('c', '{"client_secret": "s"}', 1)""")
        old.commit()
    migrate(database := Database(f"sqlite:///{tmp_path / 'old.db'}"))
    with database.snapshot() as db:
        assert grants.client(db, "c") == {"client_secret": keys.hashed("s")}
    asyncio.run(database.close())


@pytest.mark.parametrize(
    "uri", ["http://app.example.com/", "javascript:alert(1)", f"{BACK}#x", "cursor://app/back"]
)
def test_an_unsafe_redirect_cannot_be_registered(site, uri):
    assert register(site, redirect_uris=[uri]).json()["error"] == "invalid_redirect_uri"
    assert register(site, redirect_uris=[BACK, uri]).json()["redirect_uris"] == [BACK]


def publish(server, path, **changes):
    url = f"https://{server.host}{path}"
    document = {"client_id": url, "redirect_uris": [BACK, "http://localhost/back"], **changes}
    server.serve(path, json.dumps(document), "application/json")
    return url


def test_a_client_may_be_named_by_its_metadata_document(site, documents):
    flow = Flow(site, publish(documents[0], "/client.json"))
    assert flow.call(flow.refresh(flow.exchange().json()).json()).is_success
    assert flow.consent(redirect_uri="http://localhost:5123/back").status_code == 303
    assert flow.consent(redirect_uri="http://localhost:5123/other").status_code == 400


def test_a_document_must_be_public_and_its_own(site, documents):
    allowed, private, _ = documents
    moved = f"https://{allowed.host}/moved"
    allowed.serve("/moved", status=302, Location=publish(allowed, "/there", client_id=moved))
    allowed.serve("/list", "[]")
    for url, cause in [
        (publish(private, "/client.json"), "not a public address"),
        (publish(allowed, "/another", client_id="https://app.example.com/c"), "its own URL"),
        (publish(allowed, "/signed", token_endpoint_auth_method="private_key_jwt"), "none"),
        (publish(allowed, "/long", client_name="x" * 70_000), "65,536 bytes"),
        (moved, "that very URL"),
        (f"https://{allowed.host}/list", "an object"),
        (f"https://{allowed.host}/absent", "404"),
    ]:
        response = Flow(site, url).consent()
        assert (response.status_code, cause in response.text) == (400, True), response.text
    assert private.connections == 0


def test_a_desktop_client_may_return_to_another_port_than_it_registered(site):
    """VS Code names port 33418, and takes another if that one is in use."""
    client = register(site, redirect_uris=["http://127.0.0.1:33418/"]).json()
    flow, other = Flow(site, client["client_id"]), "http://127.0.0.1:59656/"
    tokens = flow.exchange(flow.code(redirect_uri=other), redirect_uri=other).json()
    assert flow.call(tokens).status_code == 200
    assert flow.consent(redirect_uri="http://localhost:33418/").status_code == 400


def test_a_large_body_is_refused_before_it_has_all_come(site):
    start = b"POST /oauth/token HTTP/1.1\r\nHost: localhost\r\n"
    start += b"Content-Type: application/x-www-form-urlencoded\r\n"
    declared = b"Content-Length: 1000000\r\n\r\n"
    chunked = b"Transfer-Encoding: chunked\r\n\r\nfffff\r\n" + b"a" * 20_000
    for rest in (declared, chunked):
        with socket.create_connection(("127.0.0.1", site.anyone.base_url.port), 20) as client:
            client.sendall(start + rest)
            assert client.recv(100).startswith(b"HTTP/1.1 413")


def test_connections_are_listed_by_group_and_by_no_unknown_filter(site):
    flow = Flow(site, per_user=True)
    for user in ("ann", "bo"):
        new = {"profile": flow.agent.id, "user": f"{user}-of-group", "group": f"{user}'s"}
        key = site.http.post("/operator/keys", json=new).json()["key"]
        flow.exchange(flow.code(form={"key": key}))
    listed = site.get("/operator/connections", group="ann's")["items"]
    assert [each["user"] for each in listed] == ["ann-of-group"]
    assert site.http.get("/operator/connections?usr=ann").status_code == 422
