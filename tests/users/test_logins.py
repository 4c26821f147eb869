"""Each user's own login to a mount, and the token exchange, at oidc-provider."""

import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from mcp import types
from playwright.sync_api import sync_playwright
from sqlalchemy import select

from tests.auth.provider import AUDIENCE, BACK, Provider
from tests.harness import Site, eventually, in_parallel, need
from tests.mcp.peers import is_open, over_http, talk
from tests.postgres import free_port
from tests.users.upstream import Upstream
from toolcrib.db.tables import secrets

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory, new_database):
    site = Site(tmp_path_factory.mktemp("home"), new_database()).start("--workers", 2)
    site.provider = provider = Provider(
        *(f"{site.url}/logins/{n}/callback" for n in ("crm", "own"))
    ).start()
    client = {"token_url": f"{provider.url}/token", "client_id": "app", "client_secret": "secret"}
    oauth = {
        **client,
        "per_user": True,
        "authorize_url": f"{provider.url}/auth",
        "scopes": ["openid"],
    }
    issuer = {"issuer": provider.url, "audience": AUDIENCE, "profiles": ["staff"]}
    command = [
        sys.executable,
        Path(__file__).with_name("tracker_server.py"),
        str(port := free_port()),
    ]
    with (
        Upstream(provider.whose) as site.api,
        subprocess.Popen([*command, provider.url]) as tracker,
    ):
        url = f"http://127.0.0.1:{port}/mcp"
        registered = {
            "per_user": True,
            "client_id": "app",
            "client_secret": "secret",
            "issuer": provider.url,
        }
        servers = {
            "tracker": {"url": url, "oauth": {"per_user": True}},
            "own": {"url": url, "oauth": registered, "protocol": "legacy"},
            "swap": {"url": url, "auth": "exchange", "audience": url, **client},
        }
        apis = {
            "crm": site.api.mount(oauth=oauth),
            "shop": site.api.mount(oauth=oauth | {"redirect_uri": BACK}),
            "hr": site.api.mount(auth="exchange", audience="hr", **client),
        }
        mounts = {"apis": apis, "mcp_servers": servers}
        try:
            eventually(lambda: is_open(port), 120)
            site.write_settings({"public_url": site.url, "auth": {"issuers": [issuer]}, **mounts})
            yield site
        finally:
            tracker.kill()
    site.stop()
    provider.stop()


def user_of(site, name, **profile):
    agent = site.agent(per_user=True, **profile)
    agent = agent.as_user(f"{name}-{agent.id}", own_key=True)
    agent.user, agent.key = f"{name}-{agent.id}", agent.headers["Authorization"].split()[1]
    return agent


def log_in(agent, url, account):
    """As a browser would. Returns the last page."""
    with httpx.Client(trust_env=False, timeout=60) as browser:
        start = browser.post(url, data={"key": agent.key}).headers["location"]
        return browser.get(agent.site.provider.authorize(start, account))


def test_a_user_logs_in_with_a_browser_and_the_console_ends_it(site):
    ann = user_of(site, "ann")
    with sync_playwright() as playwright:
        chromium = need(shutil.which("chromium"), "Chromium")
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(90_000)
        page.route("https://**", lambda route: route.abort())  # the provider's fonts
        page.goto(ann.fails("crm__me")["url"])
        page.get_by_label("Your Toolcrib key").fill(ann.key)
        page.get_by_role("button", name="Continue").click()
        page.locator("[name=login]").fill("ann@crm")
        page.locator("[name=password]").fill("any")
        page.get_by_role("button", name="Sign-in").click()
        page.get_by_role("button", name="Continue").click()
        page.get_by_text("You are logged in to crm").wait_for()
        assert ann.ok("crm__me") == {"user": "ann@crm", "echo": "I got [redacted]"}

        page.goto(f"{site.url}/console/user?user={ann.user}")
        page.locator("[name=key]").fill(site.key)
        page.keyboard.press("Enter")
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="End", exact=True).click()
        page.get_by_text("No connections").wait_for()
    assert ann.fails("crm__me")["error"] == "NEEDS_LOGIN"


def test_users_keep_apart_and_a_token_is_refreshed_once(site):
    users = [user_of(site, name) for name in ("ann", "bob")]
    for user in users:
        assert log_in(user, user.fails("crm__me")["url"], user.user).is_success
    [login] = site.get("/operator/connections", user=users[0].user)["items"]
    assert (login["kind"], login["name"]) == ("login", "crm")

    def whose(n):
        return users[n % 2].post("crm__me", {}, {"Connection": "close"}).json()["result"]["user"]

    for _ in range(2):  # the provider ends a login whose refresh token comes twice
        site.api.tokens.clear()
        assert in_parallel(whose, 16) == [each.user for each in users] * 8
        site.api.refused |= set(site.api.tokens)
    with site.database() as db:
        assert "access_token" not in str(db.execute(select(secrets)).all())

    assert whose(0) == users[0].user
    site.provider.revoke(site.api.tokens[-1])
    assert users[0].call("crm__act", key="once")["result"]["error"] == "NEEDS_LOGIN"
    log_in(users[0], f"{site.url}/logins/crm", "again")
    assert users[0].call("crm__act", key="once")["result"]["user"] == "again"


@pytest.mark.parametrize("mount", ["tracker", "own"])
def test_each_user_has_their_own_login_to_an_mcp_server(site, mount):
    users, me = [user_of(site, name) for name in ("ann", "bob")], f"{mount}__me"
    for user in users:
        assert log_in(user, user.fails(me)["url"], user.user).is_success

    def whose(n):
        return users[n % 2].post(me, {}, {"Connection": "close"}).json()["result"]

    for _ in range(2):
        assert in_parallel(whose, 12) == [f"{each.user} [redacted]" for each in users] * 6
        users[0].ok(me, then="refuse")
    if mount == "own":  # only a token's own client may revoke it
        users[0].ok(me, then="revoke")
        elsewhere = site.agent(per_user=True).as_user(users[0].user)  # who has no session yet
        assert elsewhere.fails("own__unlisted")["url"] == f"{site.url}/logins/own"
        assert users[0].fails(me)["url"] == f"{site.url}/logins/own"
        log_in(users[0], f"{site.url}/logins/own", "again")
        assert users[0].ok(me) == "again [redacted]"


def test_a_link_that_is_passed_on_gives_its_sender_nothing(site):
    eve, ann = user_of(site, "eve"), user_of(site, "ann")
    link = eve.fails("crm__me")["url"]
    assert log_in(ann, link, "ann@crm").is_success

    # The provider's own address, which Eve gets once she has shown her key.
    for browser_key in (None, ann.key):
        passed_on = httpx.post(link, data={"key": eve.key}, trust_env=False).headers["location"]
        with httpx.Client(trust_env=False) as anns:
            if browser_key:
                anns.post(link, data={"key": browser_key})
            assert anns.get(site.provider.authorize(passed_on, "ann@crm")).status_code == 403
    elsewhere = {"Sec-Fetch-Site": "cross-site"}
    assert site.http.post(link, data={"key": eve.key}, headers=elsewhere).status_code == 403
    assert site.http.post(link, data={"key": site.key}).status_code == 403
    assert eve.fails("crm__me")["error"] == "NEEDS_LOGIN"


def test_an_application_ends_the_login_on_its_own_page(site):
    agent = site.agent(per_user=True)
    ann, bob = agent.as_user("ann"), agent.as_user("bob")
    back = {"url": site.provider.authorize(ann.fails("shop__me")["url"], "ann@shop")}
    assert bob.request("POST", "logins/shop", json=back).status_code == 403
    assert ann.request("POST", "logins/shop", json=back).status_code == 200
    assert ann.ok("shop__me")["user"] == "ann@shop"
    assert bob.fails("shop__me")["error"] == "NEEDS_LOGIN"


def test_an_mcp_client_is_asked_to_open_the_link_and_the_call_goes_on(site):
    ann = user_of(site, "ann")

    async def open_link(_, params):
        await asyncio.to_thread(log_in, ann, params.url, "ann@crm")
        return types.ElicitResult(action="accept")

    def text(**options):
        result = talk(over_http(ann, **options), lambda client: client.call_tool("crm__me"))
        return json.loads(result.content[0].text)

    assert text()["url"] == f"{site.url}/logins/crm"
    assert text(elicitation_callback=open_link)["user"] == "ann@crm"


def test_a_jwt_is_exchanged_and_never_passed_on(site):
    agent = site.agent("staff", per_user=True, rules=[{"tools": ["hr__act"], "then": "ask"}])
    tokens = {name: site.provider.log_in(name) for name in ("ann", "bob", "cy", "banned")}

    def call(name, tool="hr__me"):
        return agent.post(tool, {}, {"Authorization": f"Bearer {tokens[name]}"}).json()

    names = ["ann", "bob"] * 6
    assert in_parallel(lambda n: call(names[n])["result"]["user"], 12) == names
    assert [call(name, "swap__me")["result"] for name in names[:2]] == [
        "ann [redacted]",
        "bob [redacted]",
    ]
    assert not set(tokens.values()) & set(site.api.tokens)
    with site.database() as db:
        assert all(db.scalars(select(secrets.c.expires_at).filter_by(name="hr")).all() or [None])
    assert call("banned")["result"]["error"] == "NEEDS_LOGIN"
    assert agent.as_user("ann").fails("hr__me")["error"] == "NEEDS_LOGIN"
    held = call("cy", "hr__act")["call_id"]
    assert site.http.post(f"/operator/approvals/{held}/approve").json()["result"]["user"] == "cy"
