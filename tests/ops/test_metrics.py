import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import eventually, in_parallel


def scrape(site, profile=None):
    """Values by name and labels, less the profile's. A new connection may reach any worker."""
    response = site.http.get("/metrics", headers={"Connection": "close"})
    assert response.status_code == 200
    return {
        (sample.name.removeprefix("toolcrib_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
        if sample.labels.pop("profile", None) == profile
    }


def test_every_worker_counts_the_calls_of_all(site):
    agent = site.agent(allowed_tools=["echo", "task_inbox", "memory"], require_approval=["memory"])
    in_parallel(lambda n: agent.ok("echo", message="hello"), 40)
    in_parallel(lambda n: agent.fails(f'made "up"\n{n}'.replace("\n", "%0A")), 5)
    in_parallel(lambda n: agent.ok("task_inbox.add", task="work", key=f"key {n % 3}"), 9)
    agent.fails("task_inbox.ack", task_id="none")
    agent.ok("memory.add", text="held")
    expected = {
        ("calls_total", "echo", "ok"): 40,
        ("calls_total", "ok", "task_inbox"): 3,
        ("calls_total", "failed", "task_inbox"): 1,
        ("calls_total", "", "denied"): 5,
        ("call_duration_seconds_count", "echo", "ok"): 40,
        ("open_calls", "pending_approval"): 1,
        ("open_calls", "running"): 0,
        ("open_tasks", "pending"): 3,
        ("open_tasks", "leased"): 0,
    }
    eventually(lambda: expected.items() <= scrape(site, agent.id).items())
    for found in in_parallel(lambda _: scrape(site, agent.id), 8):
        assert expected.items() <= found.items()
        assert found["call_duration_seconds_sum", "ok", "task_inbox"] > 0
        assert 0 < found["open_tasks_oldest_seconds", "pending"] < 600
    assert scrape(site)["database_size_bytes",] > 0


@pytest.mark.slow
def test_counters_outlast_a_restart_and_the_logs_pruning(new_site):
    site = new_site(settings={"retention": {"calls_days": 1e-9}})
    site.write("profiles/broken.yaml", "[")
    agent = site.start().agent()
    agent.ok("creator_inbox.send", subject="Hello", body="There")
    site.kill()
    site.start()
    eventually(lambda: not site.get("/operator/calls")["items"])
    assert scrape(site, agent.id)["calls_total", "creator_inbox", "ok"] == 1
    ones = {("unread_messages",): 1, ("broken_profiles",): 1, ("database_up",): 1}
    ones["database_writable",] = 1
    assert ones.items() <= scrape(site).items()


def test_it_needs_a_metrics_or_an_operator_key(plain_site):
    agent = plain_site.agent()
    assert httpx.get(f"{plain_site.url}/metrics", trust_env=False).status_code == 401
    for kind, status in [({"profile": agent.id}, 403), ({"metrics": True}, 200)]:
        headers = plain_site.new_key(**kind)
        assert plain_site.http.get("/metrics", headers=headers).status_code == status
