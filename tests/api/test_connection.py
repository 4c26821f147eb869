"""Requests as they come over the wire: pipelined, in pieces, and broken off."""

import json
import re
import shutil
import subprocess
import time

import pytest

from tests.harness import eventually, need
from tests.wire import answer, head, request


@pytest.fixture
def agent(plain_site):
    return plain_site.agent()


def until_closed(client):
    return b"".join(iter(lambda: client.recv(65536), b""))


def results(stream):
    return [json.loads(body)["result"] for body in re.findall(rb'{"ok".*?}', stream)]


def test_pipelined_calls_are_answered_in_order_and_an_idle_connection_is_closed(
    plain_site, agent, connect
):
    words = [f"word {number}" for number in range(20)]
    client = connect(plain_site, b"".join(request(agent, "echo", message=w) for w in words))
    client.settimeout(25)  # a stalled head would be given 30 s
    assert results(until_closed(client)) == words


def test_a_body_may_wait_for_leave_and_come_in_chunks(plain_site, agent, connect):
    asking = "Expect: 100-continue\r\nTransfer-Encoding: chunked"
    client = connect(plain_site, head(agent, "tools/echo", asking))
    assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    for part in (b'{"message"', b': "hello"}', b""):
        client.sendall(b"%x\r\n%b\r\n" % (len(part), part))
    assert json.loads(answer(client)[1])["result"] == "hello"


def test_a_write_outlives_its_client_and_half_a_request_does_nothing(plain_site, agent, connect):
    add = request(agent, "task_inbox", action="add", task="whole")
    half = request(agent, "task_inbox", action="add", task="half")
    longer = re.sub(rb"Length: (\d+)", rb"Length: 1\1", half)
    connect(plain_site, longer).close()
    with plain_site.database():  # so the commit waits
        client = connect(plain_site, add)
        agent.ok("echo", message="The add has been read by now")
        client.close()
        agent.ok("echo", message="And so has its hanging up")
    listed = eventually(lambda: agent.ok("task_inbox.list")["tasks"])
    assert [each["task"] for each in listed] == ["whole"]
    logged = plain_site.get("/operator/calls", profile=agent.id, tool="task_inbox")["items"]
    assert [call["ok"] for call in logged if call["arguments"]["action"] == "add"] == [True]


@pytest.mark.parametrize(
    ("trusted", "scheme"), [({}, "https"), ({"FORWARDED_ALLOW_IPS": "127.0.0.9"}, "http")]
)
def test_only_a_trusted_proxy_names_the_scheme(new_site, trusted, scheme):
    site = new_site(env=trusted).start()
    path = f"/profiles/{site.agent().id}/openapi.json"
    document = site.http.get(path, headers={"X-Forwarded-Proto": "https"}).json()
    assert document["servers"][0]["url"].startswith(f"{scheme}://")


@pytest.mark.parametrize("pieces", [1, 2])
def test_a_wish_for_http_2_costs_no_body(plain_site, agent, connect, pieces):
    wish = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\nHost:"
    sent = request(agent, "echo", message="as sent").replace(b"Host:", wish)
    cut = len(sent) if pieces == 1 else sent.index(b"{")
    client = connect(plain_site, sent[:cut])
    agent.ok("echo", message="The head has been read by now")
    client.sendall(sent[cut:])
    assert json.loads(answer(client)[1])["result"] == "as sent"
    client.sendall(sent)
    assert json.loads(answer(client)[1])["result"] == "as sent"


def test_curl_may_ask_for_http_2(plain_site, agent):
    curl = [need(shutil.which("curl"), "curl"), "-s", "--noproxy", "*", "--http2"]
    curl += ["-H", f"Authorization: Bearer {plain_site.key}", "-d", '{"path": "absent"}']
    reply = subprocess.check_output(
        [*curl, f"{plain_site.url}/profiles/{agent.id}/tools/list_files"]
    )
    assert json.loads(reply)["result"]["error"] == "NOT_FOUND"


def test_a_client_that_never_reads_is_cut_off_and_does_not_hold_up_a_stop(new_site, connect):
    site = new_site().start()
    asset = b"GET /docs/assets/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n"
    connect(site, asset * 30).recv(1)
    site.agent().ok("echo", message="Its replies have piled up by now")
    time.sleep(1)
    site.stop()
    assert "graceful shutdown exceeded" not in site.log()
