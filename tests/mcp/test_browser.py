"""The recipe of docs/gateway.md: Playwright's MCP server, driving Chromium."""

import io
import json
import re
import shutil
from base64 import b64decode

import pytest
import yaml
from PIL import Image

from tests.harness import ROOT, need
from tests.mcp.peers import MODULES, post
from tests.web import WebServer

RECIPE = (ROOT / "docs/gateway.md").read_text("utf-8").partition("\n## A browser\n")[2]


@pytest.mark.slow
def test_a_screenshot_reaches_the_model_as_an_image(new_site, tmp_path):
    script = MODULES / "@playwright/mcp/cli.js"
    need(script.exists(), "@playwright/mcp: npm install --prefix tests --no-package-lock")
    settings = json.loads(re.search("```json\n(.*?)```", RECIPE, re.DOTALL)[1])
    entry = settings["mcp_servers"]["browser"]
    chromium = need(shutil.which("chromium"), "Chromium")
    flags = [flag.replace("/usr/bin/chromium", chromium) for flag in entry["args"][2:]]
    entry |= {"command": str(MODULES / ".bin/node"), "args": [str(script), *flags, "--no-sandbox"]}
    (folder := tmp_path / "browser").mkdir()
    entry["cwd"] = str(folder)
    site = new_site(settings=settings).start()
    agent = site.agent(**yaml.safe_load(re.search("```yaml\n(.*?)```", RECIPE, re.DOTALL)[1]))
    assert "browser_take_screenshot" in agent.tools()
    assert not any("run_code" in name or "upload" in name for name in agent.tools())

    with WebServer() as web:
        url = web.serve("/", '<body style="background: rgb(0, 128, 0)"><title>Lawn</title>Mow me')
        assert "Lawn" in agent.ok("browser_navigate", url=url)
    assert "Mow me" in agent.ok("browser_snapshot")
    use = {"type": "tool_use", "id": "toolu_1", "name": "browser_take_screenshot", "input": {}}
    answer = agent.request("POST", "tool_calls?format=anthropic", json=[use])
    [result] = answer.json()
    assert isinstance(result["content"], list), result
    [for_model] = [part["source"] for part in result["content"] if part["type"] == "image"]
    blocks = post(agent, "tools/call", {"name": use["name"]}).json()["result"]["content"]
    [for_client] = [block for block in blocks if block["type"] == "image"]
    for shot in (for_model, for_client):
        image = Image.open(io.BytesIO(b64decode(shot["data"]))).convert("RGB")
        assert image.getpixel((200, 200)) == (0, 128, 0)
