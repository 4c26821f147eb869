from urllib.parse import quote

import pytest

from tests.harness import Site, eventually

DATA = bytes(range(256)) * 50_000  # more than a call's body may hold


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    settings = {"tool_config": {"bash": {"max_file_mb": 13}}}
    site = Site(tmp_path_factory.mktemp("home"), settings=settings).start()
    yield site
    site.stop()


def send(agent, method, path, content=None, **headers):
    url = f"/profiles/{agent.id}/files/{quote(path, safe='')}"
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return agent.site.http.request(method, url, content=content, headers=headers)


def root_of(agent):
    return agent.site.home.workspaces / agent.id


def test_a_file_goes_up_comes_down_and_is_deleted_all_on_record(site):
    agent, path = site.agent(), "in/Grüße 100%?.png"
    assert send(agent, "PUT", path, DATA).json()["bytes"] == len(DATA)
    assert (root_of(agent) / path).read_bytes() == DATA
    got = send(agent, "GET", path)
    assert (got.content, got.headers["content-type"]) == (DATA, "image/png")
    assert got.headers["content-disposition"].endswith("''Gr%C3%BC%C3%9Fe%20100%25%3F.png")
    assert send(agent, "DELETE", path).json()["status"] == "deleted"
    assert [send(agent, method, path).status_code for method in ("GET", "DELETE")] == [404, 404]
    rows = site.get("/operator/calls", profile=agent.id)["items"][::-1]
    assert [(row["tool"], row["result"].get("status")) for row in rows[:3]] == [
        ("write_file", "uploaded"),
        ("read_file", "downloaded"),
        ("write_file", "deleted"),
    ]


@pytest.mark.parametrize("name", ["a.html", "a.svg", "a.xhtml", "a.js", "a"])
def test_a_download_never_runs_as_a_page(site, name):
    agent = site.agent()
    send(agent, "PUT", name, b"<script>alert(1)</script>")
    headers = send(agent, "GET", name).headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-disposition"].startswith("attachment;")
    assert headers["x-content-type-options"] == "nosniff"
    assert headers["content-security-policy"].startswith("sandbox")


def test_a_broken_or_oversized_upload_leaves_the_old_file(site, connect):
    agent = site.agent()
    send(agent, "PUT", "a", b"old")
    head = f"PUT /profiles/{agent.id}/files/a HTTP/1.1\r\nAuthorization: Bearer {site.key}\r\n"
    head += "Host: a\r\nContent-Length: {}\r\n\r\n"
    assert b" 413 " in connect(site, head.format(2**40).encode()).recv(100)
    assert send(agent, "PUT", "a", iter([DATA, DATA])).status_code == 413

    def states():
        return [row["state"] for row in site.get("/operator/calls", profile=agent.id)["items"]]

    client = connect(site, head.format(100).encode() + b"new")
    eventually(lambda: "running" in states())
    client.close()
    eventually(lambda: "running" not in states())
    assert send(agent, "GET", "a").content == b"old"
    assert [each.name for each in root_of(agent).iterdir()] == ["a"]


def test_the_path_policy_holds(site):
    agent = site.agent()
    send(agent, "PUT", "dir/a", b"a")
    (root_of(agent) / "out").symlink_to(site.home.operator_key)
    (root_of(agent) / "in").symlink_to("dir/a")
    for method in ("GET", "PUT", "DELETE"):
        for path in ("out", "../../data/operator.key", str(site.home.settings)):
            assert send(agent, method, path).status_code == 403
        for path in ("dir", "", "a\0"):
            assert send(agent, method, path).status_code == 400
    assert send(agent, "DELETE", "in").status_code == 400
    assert send(agent, "GET", "in").content == b"a"


@pytest.mark.parametrize(
    ("profile", "statuses"),
    [
        ({"allowed_tools": ["read_file"]}, [403, 404, 403]),
        ({"allowed_tools": ["write_file"]}, [200, 403, 200]),
        ({"require_approval": ["read_file", "write_file"]}, [403, 403, 403]),
        ({"policy": {"stasis_mode": True}}, [403, 403, 403]),
        ({"per_user": True}, [400, 400, 400]),
    ],
)
def test_a_transfer_needs_the_rights_of_its_tool(site, profile, statuses):
    agent = site.agent(**profile)
    assert [send(agent, each, "a").status_code for each in ("PUT", "GET", "DELETE")] == statuses
    assert site.get("/operator/approvals", profile=agent.id)["items"] == []


def test_each_user_has_their_own_files(site):
    agent = site.agent(per_user=True)
    send(agent, "PUT", "a", b"mine", Toolcrib_User="ann")
    assert send(agent, "GET", "a", Toolcrib_User="ann").content == b"mine"
    assert send(agent, "GET", "a", Toolcrib_User="bob").status_code == 404


def test_a_form_is_not_stored_as_if_it_were_the_file(site):
    url = f"/profiles/{site.agent().id}/files/a"
    assert site.http.put(url, files={"file": b"a"}).status_code == 415


def test_no_model_is_offered_the_routes(site):
    paths = site.get(f"/profiles/{site.agent().id}/openapi.json")["paths"]
    assert "/tools/read_file" in paths
    assert not any("files/" in path for path in paths)


@pytest.mark.parametrize(
    ("when", "statuses"),
    [
        ("args.path.startsWith('locked/')", [403, 403, 200]),
        ("args.content.contains('secret')", [403, 403, 403]),
    ],
)
def test_rules_hold_and_one_that_reads_the_content_applies(site, when, statuses):
    agent = site.agent(rules=[{"tools": ["write_file"], "when": when, "then": "deny"}])
    requests = [("PUT", "x/../locked/a"), ("DELETE", "locked/a"), ("PUT", "free")]
    assert [send(agent, *each).status_code for each in requests] == statuses


def test_a_fixed_argument_is_not_passed_by(site):
    agent = site.agent(arguments={"write_file": {"append": True}})
    assert send(agent, "PUT", "log", b"all new").status_code == 403
