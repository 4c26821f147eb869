import json

import pytest


@pytest.fixture
def agent(plain_site):
    return plain_site.agent()


def test_the_tool_list_keeps_its_bytes_until_the_profile_changes(plain_site, agent):
    path = f"/profiles/{agent.id}/tools"
    first = plain_site.http.get(path)
    assert plain_site.get(f"{path}/echo") == first.json()[0]
    cached = {"If-None-Match": first.headers["ETag"]}
    assert plain_site.http.get(path, headers=cached).status_code == 304
    agent.change(allowed_tools=["memory"])
    assert plain_site.http.get(path, headers=cached).status_code == 200
    assert plain_site.http.get(f"{path}/echo").status_code == 404


@pytest.mark.parametrize(
    ("path", "status"),
    [("/profiles/nobody/tools", 404), ("/nowhere", 404), ("/operator/calls?limit=0", 422)],
)
def test_a_programmers_error_has_one_shape(plain_site, path, status):
    response = plain_site.http.get(path)
    assert (response.status_code, set(response.json())) == (status, {"error", "message"})


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (rb'{"message": "a\ud800b"}', "a\ufffdb"),
    ],
)
def test_odd_text_is_read_or_replaced(agent, body, text):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert agent.post("echo", body, form).json()["result"] == text


def test_a_request_past_ten_megabytes_is_refused_with_or_without_a_length(plain_site, agent):
    megabyte = b" " * 2**20
    path = f"/profiles/{agent.id}/tools/runtime_info"
    assert plain_site.http.post(path, content=megabyte * 10).json()["ok"] is True
    for target in (path, "/operator/approvals/x/reject"):
        for content in (megabyte * 10 + b" ", iter([megabyte] * 11)):
            response = plain_site.http.post(target, content=content)
            assert (response.status_code, response.json()["error"]) == (413, "TOO_LARGE")


def test_json_may_be_64_deep(agent):
    def message(depth):
        body = '{"message": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"
        return agent.post("echo", body).json()["result"]["message"]

    assert "64 levels" not in message(64)
    assert "64 levels" in message(65)


def test_a_long_result_is_cut_and_says_so(agent):
    result = agent.ok("echo", message="é" * 100_000)
    assert len(result) <= 64_000
    assert "[truncated" in result
    assert len(json.dumps(agent.fails("x" * 5000, **{"y" * 70_000: 1}))) < 1000


@pytest.mark.slow
def test_a_sub_path_works_whether_or_not_the_proxy_strips_it(new_site):
    site = new_site().start("--root-path", "/crib/")
    for prefix in ("", "/crib"):
        assert site.get(f"{prefix}/profiles") == []
        assert site.http.get(f"{prefix}/docs/assets/swagger-ui.css").status_code == 200
    assert site.get("/openapi.json")["servers"] == [{"url": "/crib"}]


def test_a_body_in_another_encoding_is_refused(plain_site):
    reply = plain_site.agent().post("echo", b'{"message": "caf\xe9"}').json()
    assert (reply["ok"], "utf-8" in reply["result"]["message"]) == (False, True)
