"""Each user's own secrets: their routes, what a mount gets, and the key that encrypts them."""

import asyncio
import io
import json
import zipfile

import pytest
from sqlalchemy import select

from tests.harness import Site, in_parallel
from tests.users.upstream import Upstream
from toolcrib.auth import vault
from toolcrib.auth.vault import Place, Vault
from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.db import Database, tables
from toolcrib.db.migrate import migrate

OLD, NEW = "o" * 32, "n" * 32
ANNS = Place.of_secret("ann", "TOKEN")


@pytest.fixture(scope="module")
def api():
    with Upstream(lambda token: token.partition("=")[0]) as api:
        yield api


@pytest.fixture(scope="module")
def site(tmp_path_factory, new_database, api):
    names = {"crm": "TOKEN", "bank": "BANK"}
    apis = {
        k: api.mount(headers={"Authorization": f"Bearer {{secret.{v}}}"}) for k, v in names.items()
    }
    site = Site(tmp_path_factory.mktemp("home"), new_database(), {"apis": apis})
    yield site.start("--workers", 2)
    site.stop()


def user_of(site, name="ann", **profile):
    agent = site.agent(per_user=True, allowed_tools=["*", "!bank__*"], **profile)
    return agent.as_user(f"{name}-{agent.id}", own_key=True)


def store(agent, value, name="TOKEN"):
    return agent.request("PUT", f"secrets/{name}", json={"value": value}).status_code


def test_each_user_is_served_with_their_own_secret_which_shows_nowhere(site, api):
    agent = site.agent(per_user=True)
    users = [agent.as_user(f"u{n}") for n in range(8)]
    for n, user in enumerate(users):
        assert store(user, f"u{n}=hush {{user}} %41") == 200
    results = in_parallel(lambda n: users[n % 8].ok("crm__me"), 48)
    assert results == [{"user": f"u{n % 8}", "echo": "I got [redacted]"} for n in range(48)]
    assert "u3=hush {user} %41" in api.tokens
    assert users[0].request("GET", "secrets").json()["items"] == [{"name": "TOKEN"}]

    export = zipfile.ZipFile(io.BytesIO(site.http.get("/operator/users/export?user=u0").content))
    assert "tables/secrets.jsonl" not in export.namelist()
    with site.database() as db:
        rows = [db.execute(select(table)).all() for table in tables.metadata.tables.values()]
    assert "hush" not in f"{rows} {site.log()}"

    assert site.http.delete("/operator/users?user=u0").json()["rows"]["secrets"] == 1
    assert users[0].fails("crm__me")["error"] == "NEEDS_LOGIN"
    assert users[1].request("DELETE", "secrets/TOKEN").status_code == 200
    assert users[1].fails("crm__me")["secret"] == "TOKEN"
    assert agent.as_user("u2").ok("crm__me")["user"] == "u2"


def test_no_worker_uses_a_secret_once_it_is_replaced(site):
    ann = user_of(site)

    def whose(_):
        return ann.post("crm__me", {}, {"Connection": "close"}).json()["result"]["user"]

    for name in ("first", "second", "third"):
        store(ann, f"{name}=hush")
        assert in_parallel(whose, 6) == [name] * 6


def test_the_routes_refuse_what_is_not_this_users_or_this_profiles(site):
    ann = user_of(site)
    assert [store(ann, "x", name) for name in ("BANK", "UNUSED")] == [403, 403]
    assert [store(ann, value) for value in ("", "a\r\nX: y", "a\x00", "a\x85", None)] == [422] * 5
    assert store(site.agent(), "whose?") == 400
    other = ann.request("PUT", "secrets/TOKEN", {"Toolcrib-User": "bob"}, json={"value": "x"})
    assert other.status_code == 403
    assert ann.request("DELETE", "secrets/TOKEN").status_code == 404
    assert store(ann, "ann=é") == 200
    assert "ASCII" in ann.fails("crm__me")["message"]


def test_a_call_that_lacked_the_secret_can_be_sent_or_approved_again(site):
    ann = user_of(site)
    assert ann.call("crm__act", key="once")["result"]["error"] == "NEEDS_LOGIN"
    store(ann, "ann=hush")
    assert ann.call("crm__act", key="once")["result"]["user"] == "ann"

    bob = user_of(site, "bob", rules=[{"tools": ["crm__act"], "then": "ask"}])
    assert bob.fails("crm__act")["error"] == "NEEDS_LOGIN"
    store(bob, "bob=hush")
    approve = f"/operator/approvals/{bob.call('crm__act')['call_id']}/approve"
    bob.request("DELETE", "secrets/TOKEN")
    assert site.http.post(approve).json()["error"] == "NEEDS_LOGIN"
    store(bob, "bob=hush2")
    assert site.http.post(approve).json()["result"]["user"] == "bob"


@pytest.fixture
def with_key(tmp_path, new_database, monkeypatch):
    """Runs one step on a vault that has just started, with these keys, in this home."""
    url = new_database() or f"sqlite:///{tmp_path}/db"

    def run(keys, step, home="one"):
        monkeypatch.setenv(vault.VARIABLE, keys)
        (tmp_path / home / "data").mkdir(parents=True, exist_ok=True)

        async def started():
            migrate(db := Database(url))
            try:
                await (opened := Vault(Home(tmp_path / home), db)).update()
                return await step(opened, db)
            finally:
                await db.close()

        return asyncio.run(started())

    return run


def put(opened, _):
    return opened.put(ANNS, "hush")


def get(opened, _):
    return opened.get(ANNS)


def test_keys_rotate_and_a_wrong_one_loses_nothing(with_key):
    with_key(OLD, put)
    for keys in (NEW, "", "short"):
        for step in (get, put):
            with pytest.raises(ToolError, match=vault.VARIABLE):
                with_key(keys, step)
    assert with_key(f"{NEW}, {OLD}", get) == "hush"
    assert with_key(NEW, get) == "hush"
    with_key("", lambda _, db: db.write(vault.forget_all))
    assert (with_key(OLD, put), with_key(OLD, get)) == (False, "hush")


def test_a_replica_that_lacks_the_key_file_makes_none(with_key, tmp_path):
    with_key("", put)
    with pytest.raises(ToolError, match="lacks the key"):
        with_key("", put, home="two")
    assert not (tmp_path / "two/data/secret.key").exists()
    assert (tmp_path / "one/data/secret.key").stat().st_mode & 0o077 == 0


def test_a_login_that_was_in_clear_is_encrypted_at_start(with_key, tmp_path):
    value = json.dumps({"context": {"server_url": "https://far.example/mcp"}, "tokens": "hush"})
    row = {"key": "login/u/tokens/x", "value": value}
    with_key("", lambda _, db: db.write(lambda it: it.execute(tables.mcp_state.insert(), row)))
    assert with_key("", lambda opened, _: opened.get(Place.of_login("u/tokens/x", "far"))) == value
    assert not any(b"hush" in path.read_bytes() for path in tmp_path.glob("db*"))
