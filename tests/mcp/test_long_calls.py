"""What passes while a call runs: progress, questions, cancellation, tasks and changed lists."""

import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mcp import types
from mcp.client.subscriptions import ToolsListChanged

from tests.harness import eventually
from tests.mcp.peers import MODULES, SHOP, modern, npm_program, over_http, over_stdio, talk
from tests.mcp.shop_server import ASKS

pytestmark = pytest.mark.slow

PIPED = {"command": SHOP[0], "args": SHOP[1:], "protocol": "legacy"}
FORMS = {"elicitation": {}}
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}


def rows(agent):
    return agent.site.get("/operator/calls", profile=agent.id)["items"]


def progress_of(agent, mode, name, arguments=None, then=lambda: None):
    reports = []

    async def report(*given):
        reports.append(given)
        if len(reports) == 2:
            await asyncio.to_thread(then)

    result = talk(over_http(agent, mode), lambda c: c.call_tool(name, arguments, None, report))
    return reports, result.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_servers_progress_is_passed_on(gateway, mode):
    agent = gateway.agent()
    agent.tools()
    for server in ("shop", "piped"):
        reports, _ = progress_of(agent, mode, f"{server}__test_tool_with_progress")
        steps = [(total - done, message) for done, total, message in reports if total]
        assert steps == [(100, "at 0"), (50, "at 50"), (0, "at 100")]


def test_bash_reports_progress(gateway):
    reports, _ = progress_of(gateway.agent(), "legacy", "bash", {"command": "sleep 2.3"})
    assert [each[0] for each in reports[:2]] == [1, 2]


def test_a_call_that_waits_for_approval_reports_progress(gateway):
    agent = gateway.agent(require_approval=["echo"], policy={"approval_wait_seconds": 30})

    def approve():
        gateway.http.post(f"/operator/approvals/{rows(agent)[0]['call_id']}/approve")

    assert progress_of(agent, "auto", "echo", {"message": "at last"}, approve)[1] == "at last"


async def say_ann(context, params):
    return types.ElicitResult(action="accept", content={"name": "Ann", "color": "Ann's"})


@pytest.mark.parametrize("name", [f"shop__{ASKS}multi_round", "old_ask", "piped__ask"])
def test_a_servers_question_reaches_the_user_in_one_call(gateway, name):
    agent = gateway.agent()
    result = talk(over_http(agent, elicitation_callback=say_ann), lambda c: c.call_tool(name))
    assert not result.is_error
    assert "Ann" in result.content[0].text
    assert [row["ok"] for row in rows(agent)] == [True]
    assert "cannot show" in agent.fails(name)["message"]


def test_a_desktop_client_is_asked_told_of_changes_and_named(gateway):
    agent, changed = gateway.agent(per_user=True), asyncio.Event()

    async def notice(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    async def conversation(client):
        for name in (f"shop__{ASKS}elicitation", "piped__ask"):
            assert "Ann" in (await client.call_tool(name)).content[0].text
        changed.clear()
        agent.change(wait=False, allowed_tools=["echo"])
        await asyncio.wait_for(changed.wait(), 30)

    options = {"elicitation_callback": say_ann, "message_handler": notice}
    talk(over_stdio(agent, "legacy", "--user", "ann", **options), conversation)
    assert [row["user"] for row in rows(agent)] == ["ann", "ann"]


def test_a_request_state_serves_once_and_only_its_own_request(gateway):
    agent = gateway.agent().as_user("ann")
    call = {"name": f"shop__{ASKS}elicitation", "arguments": {"order": 1}}
    asked = modern(agent, "tools/call", call, FORMS)["result"]
    answers = {"user_name": {"action": "accept", "content": {"name": "Ann"}}}
    again = {**call, "requestState": asked["requestState"], "inputResponses": answers}
    for who, params in [
        (agent.as_user("bob"), again),
        (gateway.agent().as_user("ann"), again),
        (agent, {**again, "arguments": {"order": 2}}),
    ]:
        assert modern(who, "tools/call", params, FORMS)["error"]["code"] == types.INVALID_PARAMS
    assert "Ann" in str(modern(agent, "tools/call", again, FORMS)["result"]["content"])
    assert "used" in modern(agent, "tools/call", again, FORMS)["error"]["message"]


def test_a_person_may_take_longer_than_the_servers_timeout(gateway):
    async def slowly(context, params):
        await asyncio.sleep(5.5)
        return await say_ann(context, params)

    connection = over_http(gateway.agent(), elicitation_callback=slowly)
    assert talk(connection, lambda c: c.call_tool("old_ask")).content[0].text == "Hello, Ann"


def test_a_question_on_a_shared_pipe_never_goes_to_a_guessed_user(new_site):
    site = new_site(settings={"mcp_servers": {"piped": PIPED}}).start()
    agent = site.agent(per_user=False)
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.as_user("bob").call, "piped__sleep")
        eventually(lambda: rows(agent), 60)
        result = modern(agent.as_user("ann"), "tools/call", {"name": "piped__ask"}, FORMS)["result"]
        site.kill()
    assert "cannot be asked" in result["content"][0]["text"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_cancellation_reaches_the_mounted_server(gateway, mode):
    agent = gateway.agent()
    before = int(agent.ok("shop__cancelled"))

    async def give_up(client):
        call = asyncio.create_task(client.call_tool("shop__sleep"))
        await asyncio.to_thread(eventually, lambda: rows(agent)[0]["state"] == "running")
        await asyncio.sleep(0.5)
        call.cancel()
        await asyncio.to_thread(eventually, lambda: rows(agent)[0]["state"] == "done")

    talk(over_http(agent, mode), give_up)
    assert rows(agent)[0]["result"]["error"] == "CANCELLED"
    eventually(lambda: int(agent.ok("shop__cancelled")) == before + 1)


def test_the_typescript_sdks_cancelled_poll_takes_no_task(gateway):
    node, agent = npm_program("server-everything")[0], gateway.agent(allowed_tools=["task_inbox"])
    script = Path(__file__).with_name("cancelling_client.mjs").read_text()
    command = [node, "--input-type=module", "-e", script, f"{gateway.url}/profiles/{agent.id}/mcp"]
    done = subprocess.run(
        command, cwd=MODULES, env={"KEY": gateway.key}, capture_output=True, text=True, timeout=120
    )
    assert "sweep" in done.stdout, done.stderr


def test_a_cancellation_finds_its_call_on_any_worker_and_no_other(site):
    agent = site.agent()
    poll = {"name": "task_inbox", "arguments": {"action": "next", "wait_seconds": 30}}

    def send(method, params, session):
        headers = {"Mcp-Session-Id": session, "Connection": "close"}
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        return agent.request(
            "POST", "mcp", headers, json=message | ({"id": 1} if params is poll else {})
        )

    def cancel(session, call):
        send("notifications/cancelled", {"requestId": 1}, session)
        return call.done()

    with ThreadPoolExecutor(8) as pool:
        polls = {session: pool.submit(send, "tools/call", poll, session) for session in "abcdef"}
        for session in "abcde":
            eventually(lambda session=session: cancel(session, polls[session]))
        agent.ok("task_inbox.add", task="sweep")
        results = [each.result().json()["result"] for each in polls.values()]
    assert not any(each["isError"] for each in results), results
    assert ["sweep" in str(each) for each in results] == [False] * 5 + [True], results


def test_a_held_call_is_a_task_for_a_client_that_knows_tasks(gateway):
    agent = gateway.agent(require_approval=["shop__*"], per_user=True).as_user("ann")
    call = {"name": "shop__test_image_content"}

    def ask(method, task, who=agent):
        return modern(who, f"tasks/{method}", {"taskId": task["taskId"]}, TASKS)

    task = modern(agent, "tools/call", call, TASKS)["result"]
    assert (task["resultType"], ask("get", task)["result"]["status"]) == ("task", "working")
    assert modern(agent, "tools/call", call, TASKS)["result"]["taskId"] == task["taskId"]
    assert "pending_approval" in str(modern(agent, "tools/call", call)["result"]["content"])
    for method in ("get", "cancel"):
        assert ask(method, task, agent.as_user("bob"))["error"]["code"] == types.INVALID_PARAMS
    gateway.http.post(f"/operator/approvals/{task['taskId']}/approve").raise_for_status()
    ask("cancel", task)
    ended = ask("get", task)["result"]
    assert (ended["status"], ended["result"]["content"][0]["type"]) == ("completed", "image")

    task = modern(agent, "tools/call", call, TASKS)["result"]
    gateway.http.post(f"/operator/approvals/{task['taskId']}/reject").raise_for_status()
    assert ask("get", task)["result"]["result"]["isError"]

    task = modern(agent, "tools/call", call, TASKS)["result"]
    ask("cancel", task)
    assert ask("get", task)["result"]["status"] == "cancelled"
    assert gateway.http.post(f"/operator/approvals/{task['taskId']}/approve").status_code == 409


def test_a_listening_client_hears_of_a_new_tool_and_of_an_edited_profile(gateway):
    agent = gateway.agent(allowed_tools=["shop__*"])
    agent.tools()

    async def conversation(client):
        async with client.listen(tools_list_changed=True) as events, asyncio.timeout(20):
            await client.call_tool("shop__grow")
            assert await anext(events) == ToolsListChanged()
            agent.change(wait=False, allowed_tools=["echo"])
            assert await anext(events) == ToolsListChanged()

    talk(over_http(agent), conversation)


def test_a_stop_ends_listening_and_lets_a_streamed_call_finish(new_site):
    site = new_site().start()
    agent = site.agent()

    async def conversation(client):
        async def stop(progress, *_):
            if progress == 1:
                site.process.terminate()

        arguments = {"command": "sleep 3; echo finished"}
        await client.list_tools()  # else it would ask for the list after the call
        async with over_http(agent) as other, other.listen(tools_list_changed=True) as events:
            result = await client.call_tool("bash", arguments, None, stop)
            return result.content[0].text, [event async for event in events]

    said, events = talk(over_http(agent, "legacy"), conversation)
    assert (json.loads(said)["stdout"], events) == ("finished\n", [])
