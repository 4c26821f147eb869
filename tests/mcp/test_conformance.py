"""The official suite, against a profile that has one server mounted under its own names.

The suite's reference server is not published as a package, so shop_server.py stands in for it.
To mount the real one, start it and give its address in MCP_REFERENCE_URL.
"""

import json
import os
import subprocess

import pytest
import yaml

from tests.harness import Site
from tests.mcp.peers import MODULES, npm_program

pytestmark = pytest.mark.slow

ASKS = "Up to 2025-11-25 a server's request is answered in another POST, which needs a session."
UPDATES = "Updates are sent on a session's own stream."
EXCEPTIONS = {
    "2026-07-28": {},
    "2025-11-25": {
        "tools-call-sampling": ASKS,
        "tools-call-elicitation": ASKS,
        "elicitation-sep1034-defaults": ASKS,
        "elicitation-sep1330-enums": ASKS,
        "resources-subscribe": UPDATES,
        "resources-unsubscribe": UPDATES,
    },
}


@pytest.fixture(scope="module")
def agent(tmp_path_factory, shop_url):
    server = {"url": os.environ.get("MCP_REFERENCE_URL", shop_url), "prefix": ""}
    site = Site(tmp_path_factory.mktemp("home"), settings={"mcp_servers": {"shop": server}})
    try:
        site.start("--no-auth")  # the suite cannot send a key
        yield site.agent(mcp={"resources": ["shop"], "prompts": ["shop"]})
    finally:
        site.stop()


@pytest.mark.parametrize("revision", EXCEPTIONS)
def test_every_required_scenario_passes_but_for_the_exceptions(agent, tmp_path, revision):
    assert not agent.call("test_simple_text")["result"].startswith("{")
    url = f"{agent.site.url}/profiles/{agent.id}/mcp"
    options = ["--url", url, "--requirements", revision, "--output-dir", tmp_path]
    command = [*npm_program("conformance"), "server", *options]
    subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=600)

    required = MODULES / f"@modelcontextprotocol/conformance/requirements/{revision}.yaml"
    failed = {}
    for scenario in yaml.safe_load(required.read_text())["server"]:
        [report] = tmp_path.glob(f"server-{scenario}-2*/checks.json")
        for check in json.loads(report.read_text()):
            if check["status"] == "FAILURE":
                failed[scenario] = check.get("errorMessage")
    assert failed.keys() == EXCEPTIONS[revision].keys(), failed


def test_a_mounted_name_replaces_no_tool_and_hides_no_slip(agent):
    if "MCP_REFERENCE_URL" in os.environ:
        pytest.skip("needs the shop's own echo")
    assert "find" in agent.tools()
    assert agent.ok("echo", message="ours") == "ours"
    assert agent.site.agent(require_approval=["find"]).ok("find")["status"] == "pending_approval"
    assert agent.site.agent(allowed_tools=["*", "!bsah"]).post("bash", {}).status_code == 503
