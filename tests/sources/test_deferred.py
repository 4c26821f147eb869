"""`deferred_tools`, and the tool `tools` that finds and calls them."""

import json

import pytest

from tests.api.dialects.providers import FORMATS, as_a_model_must, check, parameters_of
from tests.harness import Site
from tests.mcp.peers import post
from tests.models import E5, using
from tests.sources.openapi.server import NUMBER, Recorder, document, fields, operation
from toolcrib.core.jsontext import MAX_VALUES

pytestmark = pytest.mark.slow

PATHS = {
    "/refunds": {
        "post": operation("refund", body=fields(amount=NUMBER), summary="Give money back."),
        "get": operation("listRefunds", summary="Each refund, with the refund's state."),
        "delete": operation("deleteRefunds", summary="Erase the record of money given back."),
    },
    **{f"/r/{n}": {"get": operation(f"report{n}", summary="A report. " * 9)} for n in range(2000)},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Recorder() as api:
        apis = {"billing": {"openapi": "billing.json", "base_url": api.url}}
        site = Site(tmp_path_factory.mktemp("home"), settings={"apis": apis})
        site.write("billing.json", json.dumps(document(PATHS)))
        yield site.start()
        site.stop()


@pytest.fixture(scope="module")
def agent(site):
    return site.agent(
        allowed_tools=["echo", "billing__*", "!billing__delete*"],
        deferred_tools=["billing__*"],
        require_approval=["billing__refund"],
    )


def found(agent, query, **more):
    return [each["name"] for each in agent.ok("tools.search", query=query, **more)["tools"]]


@pytest.mark.parametrize("format", FORMATS)
def test_two_thousand_tools_add_little_to_the_list(site, agent, format):
    plain = site.agent(allowed_tools=["echo"])
    before, after = (
        site.http.get(f"/profiles/{a.id}/tools?format={format}") for a in (plain, agent)
    )
    assert len(after.text) - len(before.text) < 1000
    _, tools = after.json()
    check(tools, format)
    assert "billing (2002)" in after.text
    meant = {"action": "call", "name": "echo", "arguments": {"message": "hi"}}
    assert agent.ok("tools", **as_a_model_must(meant, parameters_of(tools))) == "hi"


def test_a_long_list_comes_over_mcp_in_pages(site):
    agent, pages = site.agent(allowed_tools=["billing__*"]), [{}]
    while len(pages) == 1 or "nextCursor" in pages[-1]:
        params = {"cursor": pages[-1].get("nextCursor")}
        pages.append(post(agent, "tools/list", params).json()["result"])
    assert len(pages) > 2
    assert [tool["name"] for page in pages[1:] for tool in page["tools"]] == list(agent.tools())
    assert "error" in post(agent, "tools/list", {"cursor": "-1"}).json()


def test_a_forwarded_call_may_hold_as_many_values_as_a_direct_one(agent):
    raised = {"max_json_values": 2 * MAX_VALUES}
    agent = agent.site.agent(deferred_tools=["billing__*"], policy=raised)
    arguments = {"amount": [0] * (MAX_VALUES + 1)}
    direct = agent.fails("billing__refund", **arguments)
    assert direct["message"].startswith("amount")
    assert agent.fails("tools.call", name="billing__refund", arguments=arguments) == direct


def test_search_gives_definitions_of_allowed_tools_only(agent):
    [best] = agent.ok("tools.search", query="give money back", limit=1)["tools"]
    assert (best["name"], best["description"]) == ("billing__refund", "Give money back.")
    assert best["parameters"]["properties"] == {"amount": NUMBER}
    for query in ("billing__deleteRefunds", "erase the record", "bash"):
        assert not {"billing__deleteRefunds", "bash"} & set(found(agent, query, limit=50))
    assert len(found(agent, "report")) == 5


@pytest.mark.parametrize(
    "query", ["billing__refund", "Refund", "use `billing__refund` to list refunds"]
)
def test_an_exact_name_comes_first(agent, query):
    assert found(agent, query)[0] == "billing__refund"


def test_a_call_through_tools_is_a_call_of_that_tool(site, agent):
    reply = agent.call("tools.call", name="billing__report7")
    row = site.get(f"/operator/calls/{reply['call_id']}")
    assert (reply["result"], row["tool"]) == (agent.ok("billing__report7"), "billing__report7")
    held = agent.call("tools.call", name="billing__refund", arguments='{"amount": "5"}')
    assert held["result"]["status"] == "pending_approval"
    site.http.post(f"/operator/approvals/{held['call_id']}/approve").raise_for_status()
    assert agent.state(held["call_id"], wait=30)["result"] == {"fine": True}
    for name in ("billing__deleteRefunds", "bash", "nothing"):
        assert agent.fails("tools.call", name=name)["error"] == "TOOL_NOT_ALLOWED"


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": "tools", "arguments": {"action": "search", "query": "x"}},
        {"name": "functions.tools"},
        {"name": "echo", "arguments": '{"message": "cut'},
        {"name": "echo", "message": "beside"},
        {},
    ],
)
def test_a_faulty_call_runs_nothing(agent, arguments):
    assert agent.fails("tools.call", **arguments)["error"] == "INVALID_ARGUMENTS"


@pytest.mark.parametrize(
    "profile",
    [
        {"allowed_tools": ["echo"]},
        {"allowed_tools": ["echo", "memory", "!tools"], "deferred_tools": ["memory"]},
        {"deferred_tools": ["*"], "policy": {"stasis_mode": True}},
    ],
)
def test_without_deferred_tools_or_leave_there_is_no_search(site, profile):
    agent = site.agent(**profile)
    assert len(tools := agent.tools()) == 1 and "tools" not in tools
    agent.fails("tools.search", query="x")
    agent.fails("tools.call", name="echo", arguments={"message": "hi"})


def test_search_follows_the_profile_and_a_burst(site):
    agent = site.agent(
        allowed_tools=["memory", "echo"],
        deferred_tools=["memory.delete", "echo"],
        burst={"allowed_tools": ["echo"]},
    )
    assert "delete" not in agent.tools()["memory"]["parameters"]["properties"]["action"]["enum"]
    [memory] = agent.ok("tools.search", query="memory")["tools"]
    assert memory["parameters"]["properties"]["action"]["enum"] == ["delete"]
    in_burst = agent.post("tools", {"action": "search", "query": "memory"}, {"Burst-Tick": "0"})
    assert in_burst.json()["result"] == {"tools": []}
    agent.change(allowed_tools=["echo"])
    assert found(agent, "memory") == []


def test_a_list_too_long_for_a_provider_names_deferred_tools(site, agent):
    long = site.agent(allowed_tools=["billing__report1??", "billing__report2??"])
    assert len(long.tools()) == 200
    advice = "It lists 200 tools, and Chat Completions takes 128. Name the rarer ones in deferred"
    assert f"{long.id}: {advice}" in site.log()
    report = site.run("doctor", check=False).stdout
    assert f"{long.id}: {advice}" in report and f"{agent.id}: It lists" not in report


def test_with_a_model_the_first_search_finds_a_tool_by_meaning(new_site):
    site = new_site(settings=using(E5))
    agent = site.start().agent(deferred_tools=["*"])
    assert "email" in found(agent, "Could you write to my landlord?", limit=3)
