import asyncio
import json
import signal
import subprocess

import pytest

from tests.harness import TOOLCRIB
from tests.mcp.peers import over_stdio, talk


@pytest.mark.parametrize("mode", ["auto", pytest.param("legacy", marks=pytest.mark.slow)])
def test_a_desktop_client_shares_the_home_with_the_server(plain_site, mode):
    agent = plain_site.agent(allowed_tools=["task_inbox"])

    async def conversation(client):
        assert [tool.name for tool in (await client.list_tools()).tools] == ["task_inbox"]
        denied = await client.call_tool("echo", {"message": "hello"})
        assert json.loads(denied.content[0].text)["error"] == "TOOL_NOT_ALLOWED"

        # A long poll that the client gave up must not take the task.
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(1):
                await client.call_tool("task_inbox", {"action": "next", "wait_seconds": 30})
        await client.list_tools(cache_mode="bypass")
        assert not (await client.call_tool("task_inbox", {"action": "add", "task": "mop"})).is_error

    talk(over_stdio(agent, mode), conversation)
    assert "mop" in str(agent.ok("task_inbox.next"))


@pytest.mark.slow
def test_ctrl_c_ends_it(plain_site):
    command = [*TOOLCRIB, "mcp", plain_site.agent().id, "--home", plain_site.home.root]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=plain_site.env, bufsize=0, **pipes) as process:
        process.stdin.write(b'{"jsonrpc":"2.0","id":1,"method":"ping"}\n')
        assert json.loads(process.stdout.readline())["result"] == {}
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT


@pytest.mark.slow
def test_an_unknown_profile_is_one_clear_message(plain_site):
    done = plain_site.run("mcp", "nobody", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "There is no profile 'nobody'" in done.stderr
