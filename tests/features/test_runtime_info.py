import pytest


def test_it_reports_the_profile_and_only_the_host_of_its_url(plain_site):
    url = "https://user:hunter2@llm.example:8443/v1?key=abc"
    agent = plain_site.agent(
        provider="ollama", model=3.1, base_url=url, policy={"max_iterations": 25}
    )
    info = agent.ok("runtime_info")
    assert (info["agent"], info["model"], info["base_url_host"]) == (agent.id, "3.1", "llm.example")
    assert (info["execution_mode"], info["diff"], info["diff_count"]) == ("interactive", [], 0)
    assert info["policy"]["max_iterations"] == 25
    assert info["memory"]["scopes"] == info["directives"]["scopes"] == ["shared", agent.id]
    assert {"temperature", "window_size", "allowed_tools", "now", "sandbox"} <= set(info)
    assert "burst" not in info


def test_it_reports_the_burst_only_in_one(plain_site):
    agent = plain_site.agent(burst={"burst_ticks": 15})
    info = agent.post("runtime_info", "", {"Burst-Tick": "0"}).json()["result"]
    assert info["execution_mode"] == "burst"
    assert (info["burst"]["burst_ticks"], info["burst"]["tick_index"]) == (15, 0)


@pytest.mark.slow
def test_the_diff_is_against_the_last_snapshot_across_a_restart(new_site, new_database):
    site = new_site(new_database()).start()
    agent = site.agent(model="small")
    agent.ok("runtime_info")
    site.stop()
    agent.change(model="large", policy={"stasis_mode": True})
    site.start()
    assert agent.ok("runtime_info")["diff"] == [
        {"field": "model", "old": "small", "new": "large"},
        {"field": "policy.stasis_mode", "old": False, "new": True},
    ]
    assert agent.ok("runtime_info")["diff_count"] == 0


def test_each_user_has_a_diff_of_their_own_and_the_profiles_local_time(site):
    agent = site.agent(per_user=True, model="small", timezone="Asia/Kolkata")
    ann, bob = agent.as_user("ann"), agent.as_user("bob")
    assert ann.ok("runtime_info")["local_time"].endswith("+05:30")
    bob.ok("runtime_info")
    agent.change(model="large")
    assert [each.ok("runtime_info")["diff_count"] for each in (ann, bob, ann)] == [1, 1, 0]
