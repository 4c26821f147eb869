"""Whole logins, by the official Python and TypeScript SDKs, with Chromium on the consent page."""

import asyncio
import shutil
import socket
import subprocess
import sys
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pytest
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata
from playwright.sync_api import sync_playwright

from tests.auth.provider import node
from tests.harness import Site, need
from tests.mcp.peers import MODULES
from tests.web import WebServer

pytestmark = pytest.mark.slow

MARKUP = "<img src=x class=planted>"
HOST = """
import socket, sys, fastapi, toolcrib, uvicorn
tools = toolcrib.create_app(sys.argv[1])
host = fastapi.FastAPI(lifespan=lambda _: tools.router.lifespan_context(tools))
host.mount("/tools", tools)
uvicorn.Server(uvicorn.Config(host)).run([socket.socket(fileno=int(sys.argv[2]))])
"""


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    """Mounted under a sub-path, where discovery is hardest: the host's root answers 404."""
    site = Site(tmp_path_factory.mktemp("home"), env={"TOOLCRIB_OPERATOR_KEY": "operator"})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}/tools", listener.fileno()
        site.write_settings({"public_url": url})
        agent = site.agent(per_user=True)
        agent.mcp_url = f"{url}/profiles/{agent.id}/mcp"
        command = [sys.executable, "-c", HOST, str(site.home.root), str(fd)]
        site.process = subprocess.Popen(
            command, env=site.env, pass_fds=[fd], start_new_session=True
        )
    key = {"Authorization": "Bearer operator"}
    site.http = httpx2.Client(base_url=url, headers=key, timeout=120, trust_env=False)
    yield agent
    site.stop()


@pytest.fixture(scope="module")
def back():
    with WebServer() as server:
        yield server.serve("/back", "Connected")


def consent(agent, user, url, client_name):
    """Mistype the key, then give it. Returns the URL that the browser ends at."""
    key = agent.as_user(user, own_key=True).headers["Authorization"].split()[1]
    chromium = need(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(90_000)
        page.goto(url)
        assert page.inner_text("h1") == f"Let {client_name} use the tools of {agent.id}?"
        assert page.inner_text("dd") == "127.0.0.1, a program on this computer"
        page.get_by_label("Your Toolcrib key").fill(key[:-1])
        page.keyboard.press("Enter")
        assert "unknown" in page.get_by_role("alert").inner_text()
        page.get_by_label("Your Toolcrib key").fill(key)
        page.get_by_role("button", name="Allow").click()
        page.get_by_text("Connected").wait_for()
        return page.url


def last_user(agent):
    return agent.site.get("/operator/calls", profile=agent.id)["items"][0]["user"]


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


def test_the_python_sdk_logs_in(agent, back):
    answers = []

    async def show(url):
        answers.append(await asyncio.to_thread(consent, agent, "ann", url, MARKUP))

    async def answer():
        return AuthorizationCodeResult(**dict(parse_qsl(urlsplit(answers.pop()).query)))

    async def call():
        metadata = OAuthClientMetadata(client_name=MARKUP, redirect_uris=[back])
        auth = OAuthClientProvider(agent.mcp_url, metadata, Storage(), show, answer)
        async with (
            httpx2.AsyncClient(auth=auth, timeout=120, trust_env=False) as http,
            Client(
                streamable_http_client(agent.mcp_url, http_client=http), mode="legacy"
            ) as client,
        ):
            return await client.call_tool("echo", {"message": "hello"})

    assert (asyncio.run(call()).content[0].text, last_user(agent)) == ("hello", "ann")


def test_the_typescript_sdk_logs_in_and_refreshes(agent, back):
    need((MODULES / "@modelcontextprotocol/sdk").exists(), "npm install --prefix tests")
    command = node("oauth_client.mjs", f"{agent.mcp_url}/", back)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sdk:
        try:
            answer = consent(agent, "bob", sdk.stdout.readline().strip(), "TypeScript SDK")
            output, _ = sdk.communicate(f"{answer}\n", 120)
        finally:
            sdk.kill()
    assert (output, last_user(agent)) == ("hello\n", "bob")
