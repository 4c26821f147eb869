"""`scrape` with a real Chromium, in each sandbox. Every server is the test's own, on loopback."""

import json
import shutil
import socket
import time

import pytest

from tests.features.web.test_web_search import agent, reader, searxng, site  # noqa: F401
from tests.features.workspace.conftest import need_sandbox, put
from tests.harness import need
from tests.web import WebServer
from toolcrib.features.web.browser import Browser
from toolcrib.features.web.tool import WebSearchTool
from toolcrib.sandbox import proxy
from toolcrib.sandbox.base import BashSettings

# ruff: noqa: F811
BOTH = pytest.mark.parametrize("browser", ["bubblewrap", "landlock"], indirect=True)
LONG = "<p>" + "The tide is high at noon. " * 20


def shell(script):
    return f"<title>App</title><div id=app>Loading...</div><script>{script}</script>"


@pytest.fixture
def browser(request, agent, reader, monkeypatch):
    """The hosts that the browser asks its proxy for. None but loopback is ever looked up."""
    need(shutil.which("chromium"), "chromium")
    need_sandbox(name := getattr(request, "param", "auto"))
    asked, open_ = set(), proxy.Proxy._open

    async def only_loopback(self, host, port):
        asked.add(host)
        if host not in ("127.0.0.1", "localhost"):
            raise OSError
        return await open_(self, host, port)

    monkeypatch.setattr(proxy.Proxy, "_open", only_loopback)
    agent.tool = WebSearchTool(reader, made := Browser(lambda: BashSettings(sandbox=name)))
    agent.browser = None
    agent.configure()
    yield asked
    made.close()
    assert asked <= {"127.0.0.1", "localhost"}


@pytest.mark.slow
@BOTH
def test_a_shell_is_rendered_with_what_it_fetches(agent, site, browser):
    def late():
        time.sleep(0.6)
        yield "<h1>Marée</h1><tide-table>noon</tide-table><input name=q>".encode()

    site.serve("/data", late)
    script = """alert("Hello"); setTimeout(async () => {
      app.innerHTML = await (await fetch("/data")).text();
      app.children[1].attachShadow({mode: "open"}).innerHTML = "<p>High at <slot></slot>.</p>";
    }, 700)"""
    url = site.serve("/", shell(script))
    content = "# Marée\n\nHigh at noon."
    assert agent.scrape(url) == {
        "title": "App",
        "url": url,
        "content": content,
        "next_offset": None,
    }


@pytest.mark.slow
def test_a_page_with_text_is_rendered_only_when_asked_and_keeps_no_cookie(agent, site, browser):
    script = "document.body.append(`Added [${document.cookie}]`); document.cookie = 'a=b'"
    url = site.serve("/", f"{LONG}<script>{script}</script>")
    assert "Added" not in agent.scrape(url)["content"] and not browser
    for _ in range(2):
        assert agent.scrape(url, render=True)["content"].endswith("Added []")
    assert agent.scrape(url, offset=1)["content"].endswith("Added []")


@pytest.mark.slow
@pytest.mark.parametrize("forever", ["fetch('/drip')", "setInterval(() => { for (;;); })"])
def test_a_page_that_never_settles_gives_what_it_has(agent, site, browser, forever):
    site.serve("/drip", site.dripping)
    agent.configure(timeout=10)
    page = agent.scrape(site.serve("/", shell(f"app.innerText = 'So far'; {forever}")))
    assert page["content"] == "So far" and "still loading" in page["warnings"][0]


@pytest.mark.slow
@BOTH
def test_nothing_in_a_page_reaches_what_the_guard_refuses(agent, site, browser, tmp_path):
    secret = put(tmp_path / "secret.js", "app.innerText = 'SECRET'").as_uri()
    with WebServer() as private, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        site.serve("/hop", status=302, Location=private.serve("/", "SECRET"))
        targets = [private.url, f"http://localhost:{private.server_port}", "/hop", secret]
        script = f"""for (const url of {json.dumps(targets)}) {{
          fetch(url).then(r => r.text()).then(text => app.append(text), () => 0);
          for (const tag of ["script", "iframe", "img"])
            document.body.append(Object.assign(document.createElement(tag), {{src: url}}));
        }}
        const peer = new RTCPeerConnection(
          {{iceServers: [{{urls: "stun:127.0.0.1:{udp.getsockname()[1]}"}}]}});
        peer.createDataChannel("a"); peer.setLocalDescription();
        new WebSocket("ws://{private.host}").onclose = () => app.append(" closed");"""
        page = agent.scrape(site.serve("/", shell(script)))
        assert page["content"] == "Loading... closed"
        assert any(f"refused {private.host}" in warning for warning in page["warnings"])

        for target in ("/hop", secret):
            leave = f"app.innerText = 'Gone'; window['loca' + 'tion'] = {json.dumps(target)}"
            page = agent.scrape(site.serve("/", shell(leave)))
            assert "SECRET" not in json.dumps(page)
            assert page["content"] == "Gone" or private.host in page["warnings"][0]
        assert private.connections == 0
        with pytest.raises(BlockingIOError):
            udp.recv(1)


def test_without_a_browser_a_shell_says_that_it_needs_one(agent, site, searxng):
    page = agent.scrape(url := site.serve("/", shell("run()")))
    assert page["content"] == "Loading..." and "needs a browser" in page["warnings"][0]
    assert "web_search.browser" in agent.scrape(url, render=True)["message"]
    searxng.finds(url)
    assert "Scrape it" in agent.search()["warnings"][0]
    for body in (f"{LONG}<script>run()</script>", "Hi<script type=application/ld+json>1</script>"):
        assert "warnings" not in agent.scrape(site.serve("/", body))
    assert agent.scrape(site.serve("/", "Hi", "text/plain"), render=True)["content"] == "Hi"


def test_no_browser_runs_outside_a_sandbox(agent, site, reader):
    agent.tool = WebSearchTool(reader, Browser(lambda: BashSettings(sandbox="none")))
    agent.configure(browser="true")
    assert "only in a sandbox" in agent.scrape(site.serve("/", shell("run()")))["warnings"][0]


@pytest.mark.slow
def test_a_browser_that_does_not_start_is_reported(agent, site, browser, tmp_path):
    put(tmp_path / "broken", "#!/bin/sh\necho no libnss >&2").chmod(0o755)
    agent.configure(browser=str(tmp_path / "broken"))
    assert "no libnss" in agent.scrape(site.serve("/", shell("run()")), render=True)["message"]
