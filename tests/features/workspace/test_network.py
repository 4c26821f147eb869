"""`workspace.network` through the proxy. Every host is the test's own server, on loopback."""

import shutil
import socket
import ssl
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
import trustme

from tests.features.workspace.conftest import put
from tests.features.workspace.test_confinement import python
from tests.harness import need
from tests.loopback import LoopbackServer
from toolcrib.net.addresses import AddressGuard
from toolcrib.sandbox.base import PATH, choose
from toolcrib.sandbox.proxy import is_listed, parse_entry


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.seen.append(self.path)


def serving(folder, authority=None):
    server = LoopbackServer(partial(Quiet, directory=folder))
    if authority:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("localhost").configure_cert(context)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    server.seen, server.host = [], f"localhost:{server.server_port}"
    return server


@pytest.fixture
def server(agent, sandbox):
    """A server that the agent may reach."""
    need(shutil.which("curl", path=PATH), "curl")
    if why := choose(sandbox).why_no_proxy:
        pytest.skip(why)
    with serving(put(agent.outer / "site" / "page", "hello").parent) as server:
        agent.grant(network=[server.host])
        agent.guard = AddressGuard(allow_private_hosts=[server.host])
        yield server


@pytest.mark.parametrize(
    ("entry", "host", "port", "expected"),
    [
        ("example.com", "example.com", 8443, True),
        ("Example.COM.", "example.com", 80, True),
        ("https://example.com/", "example.com", 443, True),
        ("bücher.example", "xn--bcher-kva.example", 443, True),
        ("[::1]:80", "::1", 80, True),
        ("example.com", "www.example.com", 443, False),
        ("example.com", "notexample.com", 443, False),
        ("*.example.org:443", "a.b.example.org", 443, True),
        ("*.example.org:443", "a.example.org", 80, False),
        ("*.example.org", "example.org", 443, False),
        ("*.example.org", "evilexample.org", 443, False),
    ],
)
def test_an_entry_covers_its_host_and_no_other(entry, host, port, expected):
    assert is_listed([entry], host, port) == expected


@pytest.mark.parametrize("entry", ["*", "", "*.", "a b", "*example.com", "a.example/x", "a:b", "."])
def test_a_slip_allows_nothing(entry):
    assert parse_entry(entry) is None


def test_a_listed_host_is_reached_in_the_clear_and_by_tls(agent, server):
    assert agent.bash(command=f"curl -sS {server.host}/page?a=1 {server.host}/page") == {
        "stdout": "hellohello",
        "stderr": "",
        "exit_code": 0,
    }
    authority = trustme.CA()
    authority.cert_pem.write_to_path(agent.root / "ca.pem")
    put(agent.outer / "site" / "large", b"x" * 20_000_000)
    with serving(agent.outer / "site", authority) as secure:
        agent.grant(network=["localhost"])
        agent.guard = AddressGuard(allow_private_hosts=["localhost"])
        fetch = f"curl -sS --cacert ca.pem https://{secure.host}/large | wc -c"
        assert agent.bash(command=fetch)["stdout"] == "20000000\n"
    assert [each for each in agent.diagnose("bash") if each.level != "ok"] == []
    assert "only to: localhost." in agent.tools["bash"].describe(agent.profile)


def test_git_clones_through_it(agent, server):
    agent.grant(write=[agent.outer / "site"])
    made = f"git init -q {agent.outer}/site/r; cd {agent.outer}/site/r; echo hi >f; git add f"
    agent.bash(command=f"{made}; git commit -qm one; git update-server-info")
    agent.grant(network=[server.host])
    clone = f"git clone -q http://{server.host}/r/.git && cat r/f"
    assert agent.bash(command=clone)["stdout"] == "hi\n"


def test_a_refused_host_is_named_with_the_line_to_add(agent, server, caplog):
    with serving(agent.outer / "site") as other:
        agent.guard = AddressGuard(allow_private_hosts=["localhost"])
        result = agent.bash(command=f"curl -fsS {other.host}/page; curl -fsS https://{other.host}")
        assert (result["stdout"], result["refused_hosts"]) == ("", [other.host])
        line = f'"{other.host}" to workspace.network in profiles/coder.yaml'
        assert line in result["note"] and line in caplog.text

        job = agent.bash(command=f"curl {other.host}", background=True)["job_id"]
        reply = agent.bash_job(action="output", job_id=job, until="exit")
        assert (reply["refused_hosts"], other.seen) == ([other.host], [])


def test_a_listed_private_host_needs_the_guards_exception_and_keys(agent, server):
    without_keys = agent.new_worker(no_auth=True)["bash"]
    with agent.portal.wrap_async_context_manager(without_keys.lifespan()):
        text = agent.portal.call(
            without_keys.execute, {"command": f"curl {server.host}"}, agent.ctx
        )
    assert "refused_hosts" in text
    agent.guard = AddressGuard()
    assert "allow_private_hosts" in agent.bash(command=f"curl {server.host}/page")["note"]
    assert server.seen == []


def test_a_public_network_reaches_what_the_guard_passes_and_no_more(agent, server):
    agent.grant(network="public")
    assert "public hosts" in agent.tools["bash"].describe(agent.profile)
    with serving(agent.outer / "site") as other:
        direct = f"curl -s --noproxy '*' {other.host}/page"
        result = agent.bash(command=f"curl -fs {server.host}/page {other.host}/page; {direct}")
    assert (result["stdout"], result["refused_hosts"], other.seen) == ("hello", [other.host], [])
    agent.guard = AddressGuard(["localhost"], [server.host])
    assert "ignored_sites" in agent.bash(command=f"curl {server.host}/page")["note"]
    assert server.seen == ["/page"]


def test_there_is_no_way_out_but_the_proxy(agent, server):
    with (
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(("127.0.0.1", 0)) as tcp,
    ):
        udp.bind(("127.0.0.1", 0))
        proxied = "s = create_connection(('127.0.0.1', 61080))"
        reset = "import ctypes; ctypes.CDLL(None).connect(s.fileno(), bytes(16), 16)"
        for attempt in (
            f"create_connection({tcp.getsockname()})",
            f"socket().sendto(b'x', MSG_FASTOPEN, {tcp.getsockname()})",
            f"socket(AF_INET, SOCK_STREAM, IPPROTO_MPTCP).connect({tcp.getsockname()})",
            f"socket(AF_INET6).connect(('::ffff:127.0.0.1', {tcp.getsockname()[1]}))",
            f"{proxied}; {reset}; s.connect({tcp.getsockname()})",
            f"s = socket(type=SOCK_DGRAM); s.connect({udp.getsockname()}); s.send(b'x'); s.recv(1)",
        ):
            assert "Error: [Errno" in python(agent, f"from socket import *; {attempt}")["stderr"]
        for listener, receive in ((udp, partial(udp.recv, 1)), (tcp, tcp.accept)):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                receive()


def test_what_is_no_request_is_answered_and_harms_no_other(agent, server):
    send = "exec 3<>/dev/tcp/127.0.0.1/61080; printf '%s\\r\\n\\r\\n' \"$line\" >&3; head -1 <&3"
    lines = "nonsense 'GET /page HTTP/1.1' 'CONNECT :x HTTP/1.1' 'GET http://[ HTTP/1.1'"
    result = agent.bash(command=f"for line in {lines}; do {send}; done; curl -s {server.host}/page")
    assert result["stdout"] == "HTTP/1.1 400 Bad Request\r\n" * 4 + "hello"


def test_where_the_list_cannot_be_held_there_is_no_network(agent, server, sandbox, monkeypatch):
    monkeypatch.setattr(choose(sandbox), "why_no_proxy", "it cannot")
    assert agent.bash(command=f"curl {server.host}/page")["exit_code"] != 0
    assert server.seen == []
    assert "no network: it cannot" in agent.diagnose("bash")[-1].detail
