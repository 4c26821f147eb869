import asyncio
import gzip
import socket
import ssl
import tracemalloc
import zlib

import pytest
import trustme

from tests.web import WebServer, closed_port
from toolcrib.core.errors import ToolError
from toolcrib.net.addresses import AddressGuard
from toolcrib.net.fetch import MAX_BYTES, fetch


@pytest.fixture
def site():
    with WebServer() as site:
        yield site


@pytest.fixture
def other():
    with WebServer() as site:
        yield site


@pytest.fixture
def names(monkeypatch):
    """Stands in for DNS: each look-up of a name takes the next of its answers."""
    answers = {}

    async def look_up(loop, host, port, **_):
        if host not in answers:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(0, 0, 0, "", (address, port)) for address in answers[host].pop(0)]

    monkeypatch.setattr(asyncio.BaseEventLoop, "getaddrinfo", look_up)
    return answers


def get(url, *allowed, ignored=()):
    return asyncio.run(fetch(url, AddressGuard(ignored, allowed)))


def failure(*args, **options):
    with pytest.raises(ToolError) as caught:
        get(*args, **options)
    return caught.value


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]", "a@127.0.0.1"]
)
def test_loopback_is_refused_in_every_spelling_without_a_connection(site, host):
    error = failure(f"http://{host}:{site.server_port}/")
    assert (error.code, site.connections) == ("PERMISSION_DENIED", 0)
    assert "allow_private_hosts" in str(error)


def test_a_redirect_to_a_server_that_is_not_allowed_never_reaches_it(site, other):
    url = site.serve("/", status=302, Location=other.serve("/secret", "secret"))
    assert failure(url, site.host).code == "PERMISSION_DENIED"
    assert (site.connections, other.connections) == (1, 0)


def test_a_redirect_to_an_ignored_site_is_refused(site, other):
    url = site.serve("/", status=302, Location=f"http://localhost:{other.server_port}/")
    assert "ignored_sites" in str(failure(url, "127.0.0.1", ignored=["localhost"]))
    assert other.connections == 0


def test_other_schemes_are_refused_also_after_a_redirect(site, tmp_path):
    for url in (tmp_path.as_uri(), f"ftp://{site.host}/", "no url"):
        assert failure(url, site.host).code == "PERMISSION_DENIED"
    for url in (tmp_path.as_uri(), f"ftp://{site.host}/"):
        error = failure(site.serve("/", status=302, Location=url), site.host)
        assert error.code == "PERMISSION_DENIED"


def test_the_address_that_was_checked_is_the_one_connected_to(site, names):
    names["wiki.test"] = [["127.0.0.1"]]  # A second look-up would find no answer.
    site.serve("/", "hello")
    assert get(f"http://wiki.test:{site.server_port}/", site.host).body == b"hello"
    assert site.requests[0].headers["Host"] == f"wiki.test:{site.server_port}"


def test_the_next_address_is_tried_when_one_is_down(site, names):
    names["wiki.test"] = [["127.0.0.2", "127.0.0.1"]]
    site.serve("/", "hello")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.2", site.server_port))
        assert get(f"http://wiki.test:{site.server_port}/", "wiki.test").body == b"hello"


def test_a_certificate_is_checked_against_the_name(names, monkeypatch):
    authority = trustme.CA()
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    monkeypatch.setattr("toolcrib.net.client._load_tls", lambda: client)
    authority.issue_cert("right.test").configure_cert(server)
    authority.configure_trust(client)
    names.update({"right.test": [["127.0.0.1"]], "wrong.test": [["127.0.0.1"]]})
    with WebServer(server) as site:
        site.serve("/", "hello")
        right, wrong = (f"https://{name}.test:{site.server_port}/" for name in ("right", "wrong"))
        assert get(right, site.host).body == b"hello"
        assert "certificate" in str(failure(wrong, site.host))


def test_proxy_variables_are_not_followed(site, other, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, other.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    url = site.serve("/", "hello")
    assert failure(url, other.host).code == "PERMISSION_DENIED"
    assert get(url, site.host).body == b"hello"
    assert other.connections == 0


def test_redirects_carry_cookies_and_their_bodies_are_not_read(site):
    end = site.serve("/end", "hello")
    start = site.serve("/", site.dripping, status=301, Location="/end", Set_Cookie="seen=1")
    assert get(start, site.host).url == end
    assert site.requests[1].headers["Cookie"] == "seen=1"


def test_a_password_in_the_url_is_used_but_not_returned(site):
    url = site.serve("/", "hello")
    assert get(f"http://ann:pw@{site.host}/", site.host).url == url
    assert site.requests[0].headers["Authorization"] == "Basic YW5uOnB3"


def test_a_redirect_loop_ends(site):
    assert "redirects" in str(failure(site.serve("/", status=302, Location="/"), site.host))


@pytest.mark.parametrize("target", ["http://[", "javascript:void(0)", "http://xn--/", "//:99999"])
def test_a_broken_redirect_is_a_clear_error(site, names, target):
    names["127.0.0.1"] = [["127.0.0.1"]]
    assert failure(site.serve("/", status=302, Location=target), site.host).result["message"]


@pytest.mark.parametrize(
    "url", ["http://", "http://[x]/", "http://a.test:99999/", "http://a.test:x/", "http://a\0b/"]
)
def test_a_malformed_url_is_the_callers_fault(url, names):
    assert failure(url).code == "INVALID_ARGUMENTS"


def test_failures_name_their_cause(site, names):
    names["127.0.0.1"] = [["127.0.0.1"]] * 3
    assert "Cannot look up gone.test" in str(failure("http://gone.test/"))
    assert failure(site.url + "/missing", site.host).code == "NOT_FOUND"
    assert "503 Service Unavailable" in str(failure(site.serve("/", status=503), site.host))
    with closed_port() as port:
        assert failure(f"http://127.0.0.1:{port}/", "127.0.0.1").code == "UNAVAILABLE"


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_body_is_unpacked(site, name, pack):
    assert get(site.serve("/", pack(b"hello"), Content_Encoding=name), site.host).body == b"hello"
    broken = site.serve("/", b"not packed", Content_Encoding=name)
    assert failure(broken, site.host).code == "UNAVAILABLE"


def test_an_endless_body_stops_at_the_cap(site):
    assert failure(site.serve("/", site.endless), site.host).code == "TOO_LARGE"


def test_a_body_that_is_announced_as_too_large_is_not_awaited(site):
    url = site.serve("/", site.dripping, Content_Length=MAX_BYTES + 1)
    assert failure(url, site.host).code == "TOO_LARGE"


def test_the_cap_holds_while_unpacking(site):
    url = site.serve("/", gzip.compress(bytes(5 * MAX_BYTES)), Content_Encoding="gzip")
    tracemalloc.start()
    try:
        assert failure(url, site.host).code == "TOO_LARGE"
        assert tracemalloc.get_traced_memory()[1] < 3 * MAX_BYTES
    finally:
        tracemalloc.stop()


def test_a_caller_can_set_a_lower_limit(site):
    rules = AddressGuard(allow_private_hosts=[site.host])
    with pytest.raises(ToolError, match="limit of 1,000 bytes"):
        asyncio.run(fetch(site.serve("/", site.endless), rules, max_bytes=1000))
