"""`toolcrib login`, with Chromium, to another Toolcrib that is its own OAuth server."""

import base64
import hashlib
import json
import re
import shutil
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from cryptography.fernet import Fernet
from playwright.sync_api import sync_playwright
from sqlalchemy import select

from tests.harness import TOOLCRIB, Site, eventually, in_parallel, need
from toolcrib.db import tables

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("remote")).start()
    site.write_settings({"public_url": site.url})
    agent = site.agent(allowed_tools=["echo"])
    agent.key = agent.as_user("ann", own_key=True).headers["Authorization"].split()[1]
    agent.mount = {"mcp_servers": {"far": {"url": f"{site.url}/profiles/{agent.id}/mcp"}}}
    yield agent
    site.stop()


@contextmanager
def logging_in(site, *flags):
    """The command at work, and the address that it prints."""
    command = [*TOOLCRIB, "login", "far", *flags, "--home", site.home.root]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env={**site.env, "BROWSER": "true"}, text=True, **pipes) as run:
        try:
            yield run, re.search(r"http\S+|$", line := run.stderr.readline())[0] or line
        finally:
            run.kill()


def stored(site, **changes):
    """The login's tokens, after these changes to them."""
    key = hashlib.sha256(site.home.secret_key.read_bytes().strip()).digest()
    cipher, is_login = Fernet(base64.urlsafe_b64encode(key)), tables.secrets.c.kind == "login"
    with site.database() as db:
        state = json.loads(
            cipher.decrypt(db.scalar(select(tables.secrets.c.value).where(is_login)))
        )
        state["tokens"] |= changes
        value = cipher.encrypt(json.dumps(state).encode()).decode()
        db.execute(tables.secrets.update().where(is_login), {"value": value})
    return state["tokens"]


def test_a_login_serves_every_worker_and_is_refreshed_once(new_site, new_database, remote):
    site = new_site(new_database(), settings=remote.mount).start("--workers", 2)
    agent = site.agent()
    assert agent.fails("far__echo", message="hi")["error"] == "UNAVAILABLE"
    assert "Run 'toolcrib login far'" in site.log()

    chromium = need(shutil.which("chromium"), "Chromium")
    with logging_in(site) as (run, url), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(90_000)
        page.goto(url)
        page.get_by_label("Your Toolcrib key").fill(remote.key)
        page.get_by_role("button", name="Allow").click()
        page.get_by_text("You can close this tab").wait_for()
        assert (run.wait(60), run.stdout.read()) == (0, "far: logged in.\n")

    def echo(message):
        body = {"message": message}
        return agent.post("far__echo", body, {"Connection": "close"}).json()["result"]

    assert "far__echo" in agent.tools()
    assert in_parallel(lambda _: echo("hi"), 8) == ["hi"] * 8

    tokens = [stored(site)]
    for change in ({"expires_at": 1}, {"access_token": "refused"}):
        stored(site, **change)
        assert in_parallel(lambda _: echo("hi"), 8) == ["hi"] * 8
        tokens.append(stored(site))
    assert len({each["refresh_token"] for each in tokens}) == 3
    assert echo(tokens[-1]["access_token"]) == "[redacted]"

    site.run("export", exported := site.home.root.parent / "export")
    shown = site.log() + str(site.get("/operator/calls")) + str(site.get("/operator/settings"))
    shown += "".join(path.read_text() for path in exported.rglob("*") if path.is_file())
    secrets = [each[kind] for each in tokens for kind in ("access_token", "refresh_token")]
    assert [secret for secret in secrets if secret in shown] == []

    assert "deleted, and revoked" in site.run("login", "far", "--forget").stdout
    eventually(lambda: agent.fails("far__echo", message="hi")["error"] == "UNAVAILABLE")


def test_the_browser_may_be_on_another_machine(new_site, remote):
    site = new_site(settings=remote.mount)
    with logging_in(site, "--paste") as (run, url):
        answer = httpx.post(url, data={"key": remote.key}, trust_env=False)
        output, errors = run.communicate(f"{answer.headers['location']}\n", 60)
    assert output == "far: logged in.\n", errors
    assert "Gives 1 tools" in site.run("doctor", check=False).stdout


def test_what_cannot_be_logged_in_to_is_one_clear_message(new_site, plain_site):
    servers = {"local": {"command": "x"}, "plain": {"url": f"{plain_site.url}/profiles/a/mcp"}}
    site = new_site(settings={"mcp_servers": servers})
    for name, says in [("locl", "Did you mean 'local'?"), ("local", "env"), ("plain", "headers")]:
        done = site.run("login", name, check=False)
        assert (done.returncode, says in done.stderr) == (1, True), done.stderr
