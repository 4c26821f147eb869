import asyncio
import json

import pytest

from tests.harness import in_parallel
from toolcrib.app import create_service
from toolcrib.core.home import Home

BURST = {"Burst-Tick": "3"}
AGENT_TOOLS = {
    "echo",
    "task_inbox",
    "continuation_update",
    "memory",
    "directives",
    "runtime_info",
    "creator_inbox",
    "web_search",
    "email",
}


def denial(agent, name):
    how = f"profiles/{agent.id}.yaml -> allowed_tools"
    return {"error": "TOOL_NOT_ALLOWED", "tool": name, "how_to_enable": how}


def test_a_star_gives_every_built_in_tool(plain_site):
    assert set(plain_site.agent().tools()) >= AGENT_TOOLS


@pytest.mark.parametrize("name", ["memory", "no_such_tool"])
@pytest.mark.parametrize("body", ['{"action": "add", "text": "x"}', "{broken"])
def test_unlisted_and_unknown_tools_get_the_same_exact_denial(plain_site, name, body):
    agent = plain_site.agent(allowed_tools=["echo"])
    response = agent.post(name, body)
    assert (response.status_code, response.json()["ok"]) == (200, False)
    assert response.json()["result"] == denial(agent, name)
    assert list(agent.tools()) == ["echo"]


def test_an_allowlist_by_action_holds_for_calls_and_definitions(plain_site):
    agent = plain_site.agent(allowed_tools=["memory.search", "continuation_update.read"])
    for spelling in ("delete", "DELETE"):
        assert agent.fails("memory", action=spelling, memory_id="x") == denial(
            agent, "memory.delete"
        )
    assert agent.fails("continuation_update", content="x") == denial(
        agent, "continuation_update.append"
    )
    assert agent.fails("memory.forget")["message"] == "'action' must be one of: search."
    memory = agent.tools()["memory"]
    fields = memory["parameters"]["properties"]
    filters = {"scope", "category", "tags", "since", "until"}
    assert set(fields) == {"action", "query", "limit", *filters}
    assert (fields["action"]["enum"], "delete" in memory["description"]) == (["search"], False)
    assert agent.tools()["continuation_update"]["parameters"]["required"] == ["mode"]


def test_in_stasis_only_runtime_info_works_whatever_the_allowlist_says(plain_site):
    agent = plain_site.agent(allowed_tools=["echo"], policy={"stasis_mode": True})
    assert list(agent.tools()) == ["runtime_info"]
    assert agent.ok("runtime_info")["policy"]["stasis_mode"] is True
    assert agent.fails("echo", message="x")["error"] == "STASIS"
    assert agent.fails("memory.recall") == denial(agent, "memory")


def test_a_burst_narrows_the_allowlist_and_never_widens_it(plain_site):
    burst = {"allowed_tools": ["memory.recall", "directives"]}
    agent = plain_site.agent(allowed_tools=["echo", "memory"], burst=burst)
    assert list(agent.tools(BURST)) == ["memory"]
    assert agent.post("echo", {"message": "x"}, BURST).json()["result"] == denial(agent, "echo")
    assert agent.post("directives", {"action": "list"}, BURST).json()["ok"] is False
    assert agent.post("memory", {"action": "recall"}, BURST).json()["ok"] is True
    assert agent.ok("echo", message="x") == "x"
    assert agent.post("echo", {}, {"Burst-Tick": "soon"}).status_code == 400


def test_memory_that_is_switched_off_is_neither_listed_nor_callable(plain_site):
    agent = plain_site.agent(allowed_tools=["memory"], memory={"enabled": False})
    assert agent.tools() == {}
    assert "memory.enabled" in agent.fails("memory.recall")["message"]


def test_the_rate_limit_holds_across_workers_and_for_one_profile_only(site):
    agent = site.agent(policy={"calls_per_minute": 10})
    responses = in_parallel(lambda _: agent.post("echo", {"message": "x"}), 30)
    refused = [each for each in responses if each.status_code == 429]
    assert len(refused) == 20
    assert 1 <= int(refused[0].headers["Retry-After"]) <= 60
    assert "calls_per_minute" in refused[0].json()["message"]
    assert site.agent().ok("echo", message="x") == "x"

    with site.database() as db:
        db.exec_driver_sql(f"UPDATE rate_hits SET at = at - 60000000 WHERE owner = '{agent.id}'")
    assert agent.ok("echo", message="x") == "x"


def test_dispatch_gives_the_result_or_the_denial_as_a_string(new_site, monkeypatch):
    monkeypatch.delenv("TOOLCRIB_DATABASE_URL", raising=False)
    site = new_site()
    agent = site.agent(allowed_tools=["echo"])

    async def main():
        service = create_service(Home(site.home.root))
        async with service.running():
            assert await service.registry.dispatch(agent.id, "echo", {"message": "hi"}) == "hi"
            denied = await service.registry.dispatch(agent.id, "memory", {})
            assert json.loads(denied) == denial(agent, "memory")
            for tool in service.registry.tools.values():
                assert set(tool.definition()) == {"name", "description", "parameters"}
                assert "INVALID_ARGUMENTS" in await tool.execute({"no_such_field": 1})

    asyncio.run(main())


def test_a_turn_larger_than_the_rate_limit_runs_nothing(plain_site):
    agent = plain_site.agent(policy={"calls_per_minute": 2})
    assert agent.turn([{"action": "add", "task": "x"}] * 3).status_code == 429
    assert agent.ok("task_inbox.list")["count"] == 0
