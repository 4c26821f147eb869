"""Slow, silent and oversized requests cost their own senders, and nobody else."""

import json
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.faults.load import LONG
from tests.harness import eventually
from tests.wire import answer, head, request

pytestmark = pytest.mark.slow

MEGABYTE = 1 << 20


def test_500_long_polls_and_stalled_requests_hold_up_no_call_and_no_shutdown(
    new_site, new_database, connect
):
    site = new_site(new_database()).start()
    idle, busy = site.agent(require_approval=["echo"]), site.agent()
    held = idle.call("echo", message="held")["call_id"]
    watch = (
        f"GET /profiles/{idle.id}/calls/{held}?wait=600 HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {site.key}\r\n\r\n"
    ).encode()
    take = request(idle, "task_inbox", action="next", wait_seconds=30)
    watchers = [connect(site, watch) for _ in range(250)]
    takers = [connect(site, take) for _ in range(250)]
    for part in (b"", take[:20], take[:-5]):
        for _ in range(30):
            connect(site, part)

    # These end while the watchers, who asked for ten minutes, still wait.
    assert answer(connect(site, request(busy, "echo", message="Last in line")))[0] == 200
    for number in range(10):
        busy.ok("task_inbox.add", task=f"work {number}")
        assert busy.ok("task_inbox.next")["task"]["task"] == f"work {number}"
    added = {busy.ok("task_inbox.add", task="work", profile=idle.id)["id"] for _ in range(5)}
    eventually(lambda: idle.ok("task_inbox.list", status="pending")["count"] == 0)

    site.stop()
    assert site.process.returncode == 0
    assert {json.loads(answer(client)[1])["state"] for client in watchers} == {"pending_approval"}
    results = [json.loads(answer(client)[1])["result"] for client in takers]
    assert sorted(each["task"]["id"] for each in results if "task" in each) == sorted(added)
    # Uvicorn logs an error when it has to cut a request off.
    assert "ERROR" not in site.log()


@pytest.fixture
def capped(new_site):
    """An agent on a server that may take 150 MB more than it has."""
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    site = new_site().start()
    agent, pid = site.agent(), site.process.pid
    agent.ok("task_inbox.list")
    now = int(re.search(r"VmData:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024
    resource.prlimit(pid, resource.RLIMIT_DATA, (now + 150 * MEGABYTE,) * 2)
    yield agent
    assert agent.ok("echo", message="Still here") == "Still here"
    assert "MemoryError" not in site.log()


def pour(client, chunk, count):
    """Whether the server took it all."""
    with suppress(ConnectionError):
        for _ in range(count):
            client.sendall(chunk)
        return True
    return False


def test_each_limit_refuses_under_a_cap_on_memory(capped, connect):
    site = capped.site
    for path in ("tools/echo", "tool_calls", "mcp"):
        # The refusal comes with none of the body sent, or with only a little too much.
        unsent = connect(site, head(capped, path, f"Content-Length: {10**12}"))
        endless = connect(site, head(capped, path, "Transfer-Encoding: chunked"))
        pour(endless, b"100000\r\n" + b" " * MEGABYTE + b"\r\n", 11)
        assert (answer(unsent)[0], answer(endless)[0]) == (413, 413), path
    pour(endless, b"100000\r\n" + b" " * MEGABYTE + b"\r\n", 300)

    for depth, says in [(150_000, "64 levels"), (4 * MEGABYTE, "200,000 JSON values")]:
        deep = capped.post("echo", '{"message": ' + "[" * depth + "]" * depth + "}").json()
        assert says in deep["result"]["message"]
    calls = [{"id": "1", "function": {"name": "echo", "arguments": "{}"}}] * 20_000
    assert site.http.post(f"/profiles/{capped.id}/tool_calls", json=calls).status_code == 413
    assert len(capped.ok("echo", message="x" * 9 * MEGABYTE)) <= 64_000
    for tool, arguments in [
        ("task_inbox.add", {"task": "x" * 9 * MEGABYTE}),
        ("memory.bulk_add", {"memories": [{"text": "x"}] * 100_000}),
    ]:
        assert capped.fails(tool, **arguments)["error"] == "INVALID_ARGUMENTS"


def test_a_failed_call_does_not_keep_its_body(capped):
    text = "x" * 2 * MEGABYTE
    for tool, body in [
        ("echo", '{"message": "' + text),
        ("unknown", '{"message": "' + text),
        ("task_inbox", {"action": "add", "task": text}),
        ("task_inbox", {"action": "ack", "task_id": text}),
    ]:
        for _ in range(50):
            assert capped.post(tool, body).json()["ok"] is False


def test_a_head_without_end_is_cut_off_under_a_cap_on_memory(capped, connect):
    for start, chunk in [
        (b"GET /", b"a" * MEGABYTE),
        (b"GET / HTTP/1.1\r\nLong: ", b"a" * MEGABYTE),
        (b"GET / HTTP/1.1\r\n", b"Many: a\r\n" * 100_000),
    ]:
        assert not pour(connect(capped.site, start), chunk, 100)


@pytest.mark.skipif(not LONG, reason="waits out 30 s; set TOOLCRIB_FAULTS=long")
def test_silent_connections_are_closed_and_a_slow_call_is_not(plain_site, connect):
    agent = plain_site.agent()
    slow = connect(plain_site, request(agent, "bash", command="sleep 33; echo done"))
    echo = request(agent, "echo", message="hello")
    used = connect(plain_site, echo)
    assert answer(used)[0] == 200
    used.sendall(echo[:20])
    silent, stalled = connect(plain_site, b""), connect(plain_site, echo[:-5])
    assert (silent.recv(1), used.recv(1), answer(stalled)[0]) == (b"", b"", 408)
    assert b"done" in answer(slow)[1]
