"""The recipe of docs/gateway.md: Playwright's MCP server, driving Chromium in the sandbox."""

import io
import json
import re
import shutil
from base64 import b64decode

import pytest
import yaml
from PIL import Image

from tests.features.workspace.conftest import need_sandbox
from tests.harness import ROOT, Site, need
from tests.mcp.peers import MODULES, post
from tests.web import WebServer

pytestmark = pytest.mark.slow

RECIPE = (ROOT / "docs/gateway.md").read_text("utf-8").partition("\n## A browser\n")[2]
REACHING = """<img src="{url}/image"><iframe src="{url}/frame"></iframe><script>
const socket = new Promise(done => new WebSocket("ws://{host}/").onclose = done);
Promise.allSettled([socket, fetch("{url}/fetch")]).then(() => document.body.append("All tried"));
</script>"""


@pytest.fixture(scope="module")
def web():
    with WebServer() as server:
        yield server


@pytest.fixture(scope="module", params=["bubblewrap", "landlock"])
def agent(request, tmp_path_factory, web):
    need_sandbox(request.param)
    script = MODULES / "@playwright/mcp/cli.js"
    need(script.exists(), "@playwright/mcp: npm install --prefix tests --no-package-lock")
    settings = json.loads(re.search("```json\n(.*?)```", RECIPE, re.DOTALL)[1])
    entry = settings["mcp_servers"]["browser"]
    chromium = need(shutil.which("chromium"), "Chromium")
    flags = [flag.replace("/usr/bin/chromium", chromium) for flag in entry["args"][2:]]
    # Without this flag Playwright would refuse a file itself, and the sandbox go untested.
    flags.append("--allow-unrestricted-file-access")
    entry |= {"command": str(MODULES / ".bin/node"), "args": [str(script), *flags]}
    # Chromium calls its maker. These endings are refused before any look-up.
    guard = {"allow_private_hosts": [web.host], "ignored_sites": ["com", "net", "org", "goog"]}
    settings["tool_config"] = {"bash": {"sandbox": request.param}, "web_search": guard}
    site = Site(tmp_path_factory.mktemp("home"), settings=settings)
    try:
        profile = yaml.safe_load(re.search("```yaml\n(.*?)```", RECIPE, re.DOTALL)[1])
        yield site.start().agent(**profile)
    finally:
        site.stop()


def test_a_screenshot_reaches_the_model_as_an_image(agent, web):
    ann = agent.as_user("ann")
    assert "browser_take_screenshot" in ann.tools()
    url = web.serve("/", '<body style="background: rgb(0, 128, 0)"><title>Lawn</title>Mow me')
    assert "Lawn" in ann.ok("browser_navigate", url=url)
    assert "Mow me" in ann.ok("browser_snapshot")
    use = {"type": "tool_use", "id": "toolu_1", "name": "browser_take_screenshot", "input": {}}
    [result] = ann.request("POST", "tool_calls?format=anthropic", json=[use]).json()
    assert isinstance(result["content"], list), result
    [for_model] = [part["source"] for part in result["content"] if part["type"] == "image"]
    blocks = post(ann, "tools/call", {"name": use["name"]}).json()["result"]["content"]
    [for_client] = [block for block in blocks if block["type"] == "image"]
    for shot in (for_model, for_client):
        image = Image.open(io.BytesIO(b64decode(shot["data"]))).convert("RGB")
        assert image.getpixel((200, 200)) == (0, 128, 0)


def test_two_users_cookies_stay_apart(agent, web):
    def cookie(user):
        agent.as_user(user).ok("browser_navigate", url=web.serve(f"/as-{user}", "Hello"))
        return next(r for r in web.requests if r.path == f"/as-{user}").headers["Cookie"]

    agent.as_user("ann").ok("browser_navigate", url=web.serve("/login", "In", Set_Cookie="id=ann"))
    assert (cookie("bob"), cookie("ann")) == (None, "id=ann")


def test_no_page_reaches_what_the_guard_refuses_or_a_file_of_the_services(agent, web):
    ann, key = agent.as_user("ann"), agent.site.home.operator_key
    with WebServer() as refused:
        ann.call("browser_navigate", url=refused.url)
        assert "allow_private_hosts" in ann.ok("browser_snapshot")
        ann.call("browser_navigate", url=web.serve("/away", status=302, Location=refused.url))
        page = REACHING.format(url=refused.url, host=refused.host)
        ann.ok("browser_navigate", url=web.serve("/reach", page))
        ann.ok("browser_wait_for", text="All tried")
        assert refused.connections == 0
    assert "net::ERR_" in ann.fails("browser_navigate", url=key.as_uri())["message"]
    assert key.read_text().strip() not in ann.ok("browser_snapshot")
