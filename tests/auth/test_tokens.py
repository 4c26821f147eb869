import asyncio
import json
import time
from base64 import urlsafe_b64encode

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.auth.provider import AUDIENCE, Provider
from tests.harness import Site, in_parallel
from tests.mcp.peers import over_http, talk
from tests.users.traces import erase
from tests.web import WebServer
from toolcrib.auth import tokens
from toolcrib.auth.settings import Auth
from toolcrib.core.errors import Unavailable

HELLO = {"message": "hello"}
BY_MAIL = "https://by-mail.example.com"


@pytest.fixture(scope="module")
def provider():
    provider = Provider().start()
    yield provider
    provider.stop()


@pytest.fixture(scope="module")
def published():
    """Where an issuer with no discovery keeps its keys."""
    with WebServer() as server:
        yield server


@pytest.fixture(scope="module")
def agent(tmp_path_factory, provider, published):
    ours = {"issuer": provider.url, "audience": AUDIENCE, "profiles": ["support"]}
    issuers = [
        ours | {"user_prefix": "id:"},
        ours | {"user_prefix": "mail:", "audience": BY_MAIL, "user_claim": "email"},
        ours | {"user_prefix": "own:", "issuer": "own", "jwks_url": f"{published.url}/keys"},
        ours
        | {
            "user_prefix": "id:",
            "audience": "scoped",
            "scopes": ["api://app/tools"],
            "group_claim": "org",
        },
        ours | {"user_prefix": "id:", "audience": "cognito", "audience_claim": "client_id"},
    ]
    site = Site(tmp_path_factory.mktemp("home"), settings={"auth": {"issuers": issuers}})
    yield site.start().agent("support", per_user=True)
    site.stop()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def caller(agent, token):
    response = agent.post("echo", HELLO, bearer(token))
    assert response.status_code == 200, response.text
    record = agent.site.get(f"/operator/calls/{response.json()['call_id']}")
    return record["user"], record["key"]


ODD = st.sampled_from([None, 1, 1e999, "", "RS256", "\ud800", AUDIENCE, [AUDIENCE], [{}], {}])
FIELDS = st.sampled_from(["alg", "kid", "crit", "b64", "iss", "aud", "exp", "sub"])
PART = st.dictionaries(FIELDS, ODD).map(json.dumps)


@given(header=PART, claims=PART)
@example(header='{"alg": "RS256"}', claims="[" * 40_000)
@example(header="[" * 40_000, claims="{}")
@example(header='{"alg": "RS256"}', claims='{"iss": %s}' % ("9" * 9000))
def test_a_made_up_token_is_refused(agent, header, claims):
    parts = (
        urlsafe_b64encode(part.encode()).rstrip(b"=") for part in (header, claims, "signature")
    )
    assert agent.post("echo", HELLO, bearer(b".".join(parts).decode())).status_code == 401


def test_a_providers_token_acts_as_a_users_key(agent, provider):
    token = provider.log_in("ann")
    assert caller(agent, token) == ("id:ann", provider.url)
    assert agent.post("echo", HELLO, bearer(token) | {"Toolcrib-User": "bob"}).status_code == 403
    assert agent.site.agent().post("echo", HELLO, bearer(token)).status_code == 403
    for path in ("/operator/calls", "/operator/approvals", "/metrics"):
        assert agent.site.http.get(path, headers=bearer(token)).status_code == 403
    result = talk(over_http(agent, headers=bearer(token)), lambda mcp: mcp.call_tool("echo", HELLO))
    assert result.content[0].text == "hello"


def test_an_access_token_is_known_in_each_providers_form(agent, provider):
    for form in ({"aud": None, "client_id": "cognito"}, {"typ": "Bearer", "nonce": "n"}):
        assert caller(agent, provider.token(**form))[0] == "id:ann"


def test_an_issuers_scopes_are_named_and_needed_and_its_claim_fixes_the_group(agent, provider):
    def post(group="", **claims):
        headers = bearer(provider.token(aud="scoped", **claims)) | {"Toolcrib-Group": group}
        return agent.post("echo", HELLO, headers)

    lacking = agent.request("POST", "mcp", bearer(provider.token(aud="scoped", scope="tools")))
    assert lacking.status_code == 403
    assert 'error="insufficient_scope"' in lacking.headers["WWW-Authenticate"]
    assert 'scope="api://app/tools"' in lacking.headers["WWW-Authenticate"]
    metadata = agent.site.get("/.well-known/oauth-protected-resource/profiles/support/mcp")
    assert metadata["scopes_supported"] == ["api://app/tools"]

    call_id = post(scope="a api://app/tools", org="acme").json()["call_id"]
    assert agent.site.get(f"/operator/calls/{call_id}")["group"] == "id:acme"
    assert post("id:other", scp=["tools"], org="acme").status_code == 403
    assert [post(group, scp="tools").status_code for group in ("", "id:acme")] == [200, 403]


def test_an_erased_users_token_is_refused_until_they_log_in_again(agent, provider):
    old = provider.log_in("cyd")
    caller(agent, old)
    erase(agent.site, "id:cyd")
    for token in (old, provider.token(sub="cyd")):  # the second does not say when it was made
        response = agent.post("echo", HELLO, bearer(token))
        assert (response.status_code, "erased" in response.text) == (401, True)
    assert caller(agent, provider.token(sub="cyd", iat=int(time.time()) + 1))[0] == "id:cyd"


def test_a_verified_address_can_name_the_user(agent, provider):
    token = provider.token(aud=["other", BY_MAIL], email="ann@example.com", email_verified=True)
    assert caller(agent, token)[0] == "mail:ann@example.com"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"exp": time.time() - 1}, "expired"),
        ({"exp": 1}, "expired"),
        ({"exp": None}, "exp"),
        ({"exp": "soon"}, "exp"),
        ({"nbf": time.time() + 9000}, "not yet valid"),
        ({"aud": "another"}, "audience"),
        ({"aud": None}, "audience"),
        ({"iss": "https://other.example.com"}, "issuer"),
        ({"sub": None}, "'sub'"),
        ({"sub": ""}, "'sub'"),
        ({"sub": "x" * 198}, "200 characters"),
        ({"aud": BY_MAIL}, "'email'"),
        ({"aud": BY_MAIL, "email": "ann@example.com"}, "not verified"),
        ({"aud": BY_MAIL, "email": "ann@example.com", "email_verified": "false"}, "not verified"),
        ({"events": {"http://schemas.openid.net/event/backchannel-logout": {}}}, "logout"),
        ({"cnf": {"jkt": "x"}}, "bound to a key"),
        ({"nonce": "n"}, "an ID token"),
        ({"typ": "Refresh"}, "'refresh'"),
        ({"aud": None, "client_id": "cognito", "token_use": "id"}, "'id'"),
        ({"aud": "scoped", "scp": "tools", "org": ["a", "b"]}, "one group"),
        ({"algorithm": "none"}, "algorithm"),
        ({"algorithm": "HS256", "key": "k" * 32}, "algorithm"),
        ({"key": rsa.generate_private_key(65537, 2048)}, "signature"),
        ({"algorithm": "ES256", "key": ec.generate_private_key(ec.SECP256R1())}, "signature"),
    ],
)
def test_a_bad_token_is_401_with_the_cause(agent, provider, changes, cause):
    response = agent.post("echo", HELLO, bearer(provider.token(**changes)))
    assert (response.status_code, cause in response.json()["message"]) == (401, True), response.text


@pytest.mark.parametrize("token", ["a.b.c", "..", "e30.e30.", "W10.W10.W10", b"\xff.\xff.\xff"])
def test_what_only_looks_like_a_token_is_401(agent, token):
    header = b"Bearer " + (token if isinstance(token, bytes) else token.encode())
    assert agent.post("echo", HELLO, {"Authorization": header}).status_code == 401


def test_an_outage_spares_keys_and_known_signatures_and_a_new_key_is_taken_up(agent, provider):
    old = provider.log_in("ann")
    caller(agent, old)
    provider.stop()
    try:
        provider.kid = "next"
        unknown = provider.token()
        response = agent.post("echo", HELLO, bearer(unknown))
        assert (response.status_code, provider.url in response.text) == (503, True)
        assert caller(agent, old)[0] == "id:ann"
        assert agent.as_user("bob", own_key=True).ok("echo", **HELLO) == "hello"
    finally:
        provider.start()
    assert caller(agent, provider.log_in("bob"))[0] == "id:bob"
    assert agent.post("echo", HELLO, bearer(old)).status_code == 401


def test_each_family_of_algorithms_works_and_keys_are_fetched_once(agent, provider, published):
    keys = {
        "PS256": rsa.generate_private_key(65537, 2048),
        "ES384": ec.generate_private_key(ec.SECP384R1()),
        "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    }
    public = [
        jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), as_dict=True)
        | {"kid": provider.kid}
        for name, key in keys.items()
    ]
    published.serve("/keys", json.dumps({"keys": [{"kty": "new"}, 7, *public]}), "application/json")
    signed = [provider.token(key, name, iss="own") for name, key in keys.items()]
    assert set(in_parallel(lambda n: caller(agent, signed[n % 3]), 12)) == {("own:ann", "own")}
    assert len(published.requests) == 1


def test_old_keys_are_fetched_again_and_trusted_only_so_long(monkeypatch):
    for name in ("FRESH_SECONDS", "PAUSE_SECONDS"):
        monkeypatch.setattr(tokens, name, 0)
    public = ed25519.Ed25519PrivateKey.generate().public_key()
    jwk = jwt.get_algorithm_by_name("EdDSA").to_jwk(public, as_dict=True)

    async def check(server):
        keys = tokens.KeySet("own", f"{server.url}/keys")

        async def found_after(body):
            server.serve("/keys", body)
            return [key.key_id for key in await keys.matching(None)]

        assert await found_after(json.dumps({"keys": [jwk]})) == [None]
        assert await found_after(json.dumps({"keys": [jwk | {"kid": "2"}]})) == ["2"]
        assert await found_after("<h1>Back soon</h1>") == ["2"]
        monkeypatch.setattr(tokens, "STALE_SECONDS", 0)
        with pytest.raises(Unavailable, match="JSON"):
            await keys.matching(None)

    with WebServer() as server:
        asyncio.run(check(server))


def test_the_settings_show_the_issuers(agent, provider):
    assert agent.site.get("/operator/settings")["auth"]["issuers"][0]["issuer"] == provider.url


@pytest.mark.parametrize(
    "second",
    [
        {"user_prefix": ""},
        {"user_prefix": "a:b"},
        {"user_prefix": "a:", "issuer": "https://a.example.com", "user_claim": "name"},
        {"profiles": []},
        {"audience": ""},
        {"user_clam": "email"},
    ],
)
def test_settings_that_could_mix_users_are_refused(second):
    one = {
        "issuer": "https://a.example.com",
        "audience": "x",
        "profiles": ["p"],
        "user_prefix": "a:",
    }
    other = one | {"issuer": "https://b.example.com", "audience": "y", "user_prefix": "b:"}
    Auth(issuers=[one, other])
    with pytest.raises(ValidationError):
        Auth(issuers=[one, other | second])
