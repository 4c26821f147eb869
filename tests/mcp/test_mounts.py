"""Other MCP servers: npm's server-everything, and one of ours for what that one never does."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness import TOOLCRIB, Site, eventually
from tests.mcp.peers import RAW, hints, is_open, npm_program, shop_on
from tests.postgres import free_port
from toolcrib.app import create_service
from toolcrib.sources.mounts import Mounts

pytestmark = pytest.mark.slow

SECRET = 'hunter2 "and" more'
AWKWARD = {
    "command": sys.executable,
    "args": [str(Path(__file__).with_name("awkward_server.py"))],
    "env": {"API_TOKEN": SECRET},
}
SILENT = {"command": "sleep", "args": [600]}


def everything(**more):
    node, script = npm_program("server-everything")
    return {"command": node, "args": [script, "stdio"], **more}


def listing(site, tool, **profile):
    agent = site.agent(**profile)
    eventually(lambda: tool in agent.tools(), 120)
    return agent


def is_alive(pid):
    return subprocess.run(["kill", "-0", str(pid)], capture_output=True).returncode == 0


@contextmanager
def everything_on(port, transport="streamableHttp"):
    """It has no setting for its address, so a preloaded line keeps it to loopback."""
    node, script = npm_program("server-everything")
    loopback = (
        "data:text/javascript,import net from 'net';const p=net.Server.prototype,l=p.listen;"
        "p.listen=function(port,...rest){return l.call(this,port,'127.0.0.1',...rest)}"
    )
    command = [node, "--import", loopback, script, transport]
    process = subprocess.Popen(command, env={"PORT": str(port)}, stdout=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def mounted(tmp_path_factory):
    env = {"API_TOKEN": SECRET, "MODE": "production"}
    settings = {
        "mcpServers": {"all": everything(env=env, autoApprove=[])},
        "mcp_servers": {
            "odd one": AWKWARD,
            "missing": {"command": "no-such-program"},
            "faulty": {"args": []},
        },
    }
    site = Site(tmp_path_factory.mktemp("home"), settings=settings, env={"OURS": "private"})
    try:
        site.start()
        listing(site, "all__echo")
        listing(site, "odd_one__pid")
        yield site
    finally:
        site.stop()


def test_mounted_tools_pass_the_same_pipeline(mounted):
    agent = mounted.agent(allowed_tools=["all__get-*"], require_approval=["all__get-tiny-image"])
    assert all(name.startswith("all__get-") for name in agent.tools())
    assert agent.tools()["all__get-sum"]["parameters"]["required"] == ["a", "b"]
    assert agent.fails("all__echo", message="hello")["error"] == "TOOL_NOT_ALLOWED"
    assert agent.fails("all__get-lost")["error"] == "TOOL_NOT_ALLOWED"
    assert "'b' is a required" in agent.fails("all__get-sum", a=1)["message"]

    reply = agent.call("all__get-sum", key="once", a="2", b=3)
    assert reply["result"] == "The sum of 2 and 3 is 5."
    assert agent.call("all__get-sum", key="once", a="2", b=3) == reply
    assert mounted.get(f"/operator/calls/{reply['call_id']}")["tool"] == "all__get-sum"

    held = agent.ok("all__get-tiny-image")["call_id"]
    assert mounted.http.post(f"/operator/approvals/{held}/approve").status_code == 200
    ended = agent.state(held, wait=30)
    assert [file["name"] for file in ended["files"]] == ["image-1.png"]
    assert "image-1.png" in ended["result"]


def test_a_servers_hints_are_passed_on(mounted):
    given = hints(mounted.agent())
    assert (given["all__echo"], given["odd_one__pid"]) == ((True, False), (False, True))


def test_its_environment_is_its_own_and_its_secrets_stay_there(mounted):
    env = json.loads(mounted.agent().ok("all__get-env"))
    assert (env["API_TOKEN"], env["MODE"]) == ("[redacted]", "production")
    assert "OURS" not in env


def test_every_name_is_one_that_providers_take(mounted):
    agent = mounted.agent(allowed_tools=["odd_one__a_b*", "odd_one__long*"])
    assert all(len(name) <= 64 for name in agent.tools())
    assert [agent.ok(name) for name in agent.tools()] == ["a.b", "a/b", "long" * 20]


def test_each_kind_of_answer_reaches_the_model(mounted):
    agent = mounted.agent()
    assert agent.ok("odd_one__data") == '{"rows":[1,2]}'
    assert agent.fails("odd_one__fail") == {"error": "TOOL_FAILED", "message": "fail"}
    refused = {"error": "TOOL_FAILED", "message": "[redacted] has expired"}
    assert agent.fails("odd_one__refuse") == refused
    agent.ok("odd_one__grow")
    eventually(lambda: "odd_one__grown" in agent.tools(), 20)


def test_a_reply_may_have_many_blocks_but_only_so_many_values(mounted):
    agent = mounted.agent()
    assert agent.fails("odd_one__many", values=100_000)["error"] == "TOO_LARGE"
    assert agent.ok("odd_one__many", values=1).split() == [*map(str, range(1200)), '{"ones":[1]}']


def test_a_server_that_crashes_in_a_call_is_started_again(mounted):
    agent = mounted.agent()
    first = agent.ok("odd_one__pid")
    assert agent.fails("odd_one__crash")["error"] == "UNAVAILABLE"
    assert eventually(lambda: (r := agent.call("odd_one__pid"))["ok"] and r["result"]) != first
    assert "It last printed: giving up on [redacted]" in mounted.log()
    assert "hunter2" not in mounted.log()


@pytest.mark.parametrize("server", ["missing", "faulty"])
def test_names_under_a_server_that_is_down_are_known(mounted, server):
    agent = mounted.agent(allowed_tools=["echo", f"{server}__*"], require_approval=[f"{server}__x"])
    assert list(agent.tools()) == ["echo"]
    assert agent.fails(f"{server}__x", any="thing")["error"] == "UNAVAILABLE"
    assert mounted.agent(allowed_tools=[]).fails(f"{server}__x")["error"] == "TOOL_NOT_ALLOWED"
    assert server in mounted.log()


def test_the_published_server_killed_and_stopped_in_a_call(new_site):
    node, script = npm_program("server-everything")
    wrapped = {"command": "sh", "args": ["-c", 'echo $$ > pid; exec "$0" "$1"', node, script]}
    site = new_site(settings={"mcp_servers": {"all": {**wrapped, "timeout_seconds": 4}}}).start()
    agent = listing(site, "all__echo")
    slow = "all__trigger-long-running-operation"

    for number, error in [(signal.SIGKILL, "UNAVAILABLE"), (signal.SIGSTOP, "TIMEOUT")]:
        pid = int((site.home.root / "pid").read_text())
        with ThreadPoolExecutor() as pool:
            call = pool.submit(agent.fails, slow, duration=60, steps=1)
            eventually(lambda: is_running(site))
            os.kill(pid, number)
            assert agent.ok("echo", message="meanwhile") == "meanwhile"
            assert call.result()["error"] == error
        eventually(lambda: agent.call("all__echo", message="back")["ok"], 60)
        assert not is_alive(pid)

    # A slow call alone is no reason for a restart.
    pid = int((site.home.root / "pid").read_text())
    assert agent.fails(slow, duration=60, steps=1)["error"] == "TIMEOUT"
    assert agent.ok("all__echo", message="still") == "Echo: still"
    assert is_alive(pid)
    site.stop()
    assert not is_alive(pid)


def is_running(site):
    return any(call["state"] == "running" for call in site.get("/operator/calls")["items"])


def test_the_published_server_over_http(new_site):
    port, old_port = free_port(), free_port()
    servers = {
        "web": {"url": f"http://127.0.0.1:{port}/mcp?api_key=hunter2", "timeout_seconds": 4},
        "old": {"url": f"http://127.0.0.1:{old_port}/sse", "type": "sse"},
        "guessed": {"serverUrl": f"http://127.0.0.1:{old_port}/sse"},
    }
    site = new_site(settings={"mcp_servers": servers}).start()
    agent = site.agent()

    def echo(server="web"):
        return agent.call(f"{server}__echo", message="hi")["result"]

    assert echo()["error"] == "UNAVAILABLE"
    with everything_on(port) as process:
        eventually(lambda: echo() == "Echo: hi", 60)
        process.send_signal(signal.SIGSTOP)
        assert echo()["error"] == "TIMEOUT"
    assert echo()["error"] == "UNAVAILABLE"
    assert "web__echo" in agent.tools()
    with everything_on(port), everything_on(old_port, "sse"):
        eventually(lambda: echo() == echo("old") == echo("guessed") == "Echo: hi", 60)
    assert "hunter2" not in site.log() + str(site.get("/operator/calls"))


def test_a_call_on_an_expired_session_is_sent_again(new_site):
    """The SDK's server answers 404 to a session that it does not know, and npm's 400."""
    port, npm_port = free_port(), free_port()
    servers = {
        "shop": {"url": f"http://127.0.0.1:{port}/mcp", "protocol": "legacy"},
        "all": {"url": f"http://127.0.0.1:{npm_port}/mcp"},
    }
    site = new_site(settings={"mcp_servers": servers})
    with shop_on(port), everything_on(npm_port):
        eventually(lambda: is_open(npm_port))
        agent = listing(site.start(), "all__echo")
        agent.ok("shop__echo")
        site.process.send_signal(signal.SIGSTOP)  # so that no check falls between the two lives
    with shop_on(port), everything_on(npm_port):
        eventually(lambda: is_open(npm_port))
        site.process.send_signal(signal.SIGCONT)
        assert agent.ok("shop__echo") == "the shop's own"
        assert agent.ok("all__echo", message="hi") == "Echo: hi"
        assert "is down" not in site.log()


def test_a_client_that_lists_once_gets_a_slow_servers_tools(new_site):
    slow = {"command": "sh", "args": ["-c", 'sleep 7; exec "$0" "$1" new', sys.executable, RAW]}
    site = new_site(settings={"mcp_servers": {"slow": slow}}).start()
    assert "slow__good" in hints(site.agent())


def test_settings_take_effect_without_a_restart(new_site, plain_site):
    site = new_site().start()
    agent = site.agent(require_approval=["peer__runtime_info"])
    assert agent.post("echo", {}).status_code == 503

    url = f"{plain_site.url}/profiles/{plain_site.agent().id}/mcp"
    site.write_settings({"mcp_servers": {"peer": {"url": url}, "silent": SILENT}})
    eventually(lambda: "It answered 401" in site.log(), 60)
    eventually(lambda: agent.post("echo", {}).status_code == 200)

    peer = {"url": url, "headers": {"Authorization": f"Bearer {plain_site.key}"}}
    site.write_settings({"mcp_servers": {"peer": peer, "odd": AWKWARD}})
    eventually(lambda: {"peer__echo", "odd__pid"} <= set(agent.tools()), 60)
    assert agent.ok("peer__echo", message=plain_site.key) == "[redacted]"

    pid = agent.ok("odd__pid")
    site.write("config/settings.json", "{broken")
    assert agent.ok("odd__pid") == pid
    site.write_settings({"mcp_servers": {"peer": peer, "odd": {**AWKWARD, "disabled": True}}})
    eventually(lambda: not is_alive(pid))
    assert "odd__pid" not in agent.tools()


def test_a_block_that_names_toolcrib_itself_does_not_recur(new_site):
    site = new_site()
    site.agent("me")
    args = [*TOOLCRIB[1:], "mcp", "me", "--home", "."]
    env = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    site.write_settings({"mcpServers": {"me": {"command": TOOLCRIB[0], "args": args, "env": env}}})
    agent = listing(site.start(), "me__echo")
    assert agent.fails("me__me__echo", message="hi")["error"] == "TOOL_NOT_ALLOWED"


def test_each_servers_state_is_a_finding(new_site):
    leaky = {"command": "sh", "args": ["-c", "echo bad login $LOGIN >&2"], "env": {"LOGIN": SECRET}}
    servers = {
        "odd": AWKWARD,
        "leaky": leaky,
        "line": {"command": "npx tool --token hunter2"},
        "faulty": {"url": "ftp://hunter2@localhost"},
        "unset": {"command": "x", "env": {"REGION": "${NO_SUCH_VARIABLE}"}},
        "off": {"command": "x", "enabled": False, "x-note": "${UNSET}"},
    }
    site = new_site(settings={"mcp_servers": servers})
    site.agent("slip", require_approval=["odd__crahs"], mcp={"prompts": ["od"]})
    service = create_service(site.home)
    findings = asyncio.run(service.registry.diagnose())
    details = {(each.subject.split()[-1], each.level): each.detail for each in findings}
    assert details["odd", "ok"] == "Gives 10 tools."
    assert "Did you mean 'odd__crash'?" in details["odd", "failure"]
    assert details["leaky", "failure"].endswith("bad login [redacted]")
    assert details["line", "failure"].startswith("There is no program 'npx ...'. Put its arg")
    assert "config/settings.json:" in details["faulty", "failure"]
    assert "NO_SUCH_VARIABLE is not set" in details["unset", "failure"]
    assert "Did you mean 'odd'?" in details["odd", "warning"]
    assert ("off", "MCP server", "disabled", None, [], []) in service.part(Mounts).states()
    assert "hunter2" not in str(findings)
