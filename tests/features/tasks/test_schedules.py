import pytest

from tests.harness import eventually, in_parallel
from toolcrib.core import times
from toolcrib.db.tables import tasks

YEARLY = "0 9 1 1 *"


def listed(agent, status):
    return agent.ok("task_inbox.list", status=status, limit=1000)["tasks"]


def make_due(site, profile):
    """As if the service had been down for three years."""
    with site.database() as db:
        theirs = (tasks.c.profile == profile, tasks.c.status == "scheduled")
        db.execute(tasks.update().where(*theirs).values(due_at=times.now() - 1100 * times.DAY))


def all_fired(agent):
    now = times.iso(times.now())
    return all(task["due_at"] > now for task in listed(agent, "scheduled"))


def test_a_delayed_task_is_scheduled_until_it_is_due(site):
    agent = site.agent(timezone="Asia/Tokyo")
    later = agent.ok("task_inbox.add", task="later", at="2999-01-01T09:00")
    assert later["due_at"].startswith("2999-01-01T00:00")
    assert agent.ok("task_inbox.next") == {"status": "empty"}
    assert agent.fails("task_inbox.ack", task_id=later["id"])["error"] == "CONFLICT"
    soon = agent.ok("task_inbox.add", task="soon", in_seconds=0.5)
    assert agent.ok("task_inbox.next", wait_seconds=30)["task"]["id"] == soon["id"]
    assert times.iso(times.now()) >= soon["due_at"]
    assert [task["id"] for task in listed(agent, "scheduled")] == [later["id"]]


def test_missed_firings_make_one_task_and_so_do_those_while_it_is_pending(site):
    agent = site.agent()
    ids = in_parallel(lambda _: agent.ok("task_inbox.add", task="x", repeat=YEARLY)["id"], 20)
    for _ in range(2):
        make_due(site, agent.id)
        eventually(lambda: all_fired(agent))
        assert sorted(task["schedule_id"] for task in listed(agent, "pending")) == sorted(ids)
    taken = agent.ok("task_inbox.next")["task"]
    make_due(site, agent.id)
    eventually(lambda: all_fired(agent))
    assert len(listed(agent, "pending")) == 20
    assert listed(agent, "pending")[0]["schedule_id"] == taken["schedule_id"]


def test_cancel_ends_a_schedule_with_its_pending_firing_but_no_task_that_is_taken(site):
    boss, worker, stranger = site.agent(), site.agent(), site.agent()
    add = {"task": "x", "profile": worker.id}
    repeating = boss.ok("task_inbox.add", **add, repeat=YEARLY, at="2001-01-01")["id"]
    eventually(lambda: listed(worker, "pending"))
    assert stranger.fails("task_inbox.cancel", task_id=repeating)["error"] == "NOT_FOUND"
    for agent in (boss, worker):
        assert agent.ok("task_inbox.cancel", task_id=repeating)["status"] == "cancelled"
    assert len(listed(worker, "cancelled")) == 2
    assert worker.ok("task_inbox.next") == {"status": "empty"}
    revived = worker.fails("task_inbox.fail", task_id=repeating, reason="x", retry=True)
    assert revived["error"] == "CONFLICT"

    taken = boss.ok("task_inbox.add", **add)["id"]
    worker.ok("task_inbox.next")
    assert boss.fails("task_inbox.cancel", task_id=taken)["error"] == "CONFLICT"
    assert site.http.post(f"/operator/tasks/{taken}/cancel").status_code == 409


def test_the_operator_schedules_sees_the_next_firing_and_cancels(site):
    agent = site.agent(timezone="Asia/Tokyo")
    body = {"profile": agent.id, "task": "x", "repeat": YEARLY}
    task = site.http.post("/operator/tasks", json=body).json()
    assert (task["status"], task["timezone"]) == ("scheduled", "Asia/Tokyo")
    assert "-01-01T00:00:00" in task["due_at"]
    assert site.get("/operator/tasks", profile=agent.id, status="scheduled")["items"] == [task]
    ended = site.http.post(f"/operator/tasks/{task['id']}/cancel").json()
    assert (ended["status"], ended["due_at"]) == ("cancelled", None)
    for bad in ({"repeat": "daily"}, {"in_second": 5}):
        assert site.http.post("/operator/tasks", json=body | bad).status_code == 422


def test_a_stale_worker_can_neither_extend_nor_fail_a_task_that_another_holds(site):
    agent = site.agent(tasks={"lease_seconds": 600})
    task_id = agent.ok("task_inbox.add", task="x")["id"]
    agent.ok("task_inbox.next")
    agent.ok("task_inbox.extend", task_id=task_id, attempt=1, seconds=0.01)
    assert agent.ok("task_inbox.next", wait_seconds=30)["task"]["attempt"] == 2
    stale = {"task_id": task_id, "attempt": 1}
    assert agent.fails("task_inbox.extend", **stale)["error"] == "CONFLICT"
    assert agent.fails("task_inbox.fail", **stale, reason="x", retry=True)["error"] == "CONFLICT"
    assert agent.ok("task_inbox.next") == {"status": "empty"}
    assert agent.ok("task_inbox.ack", **stale)["status"] == "acknowledged"


@pytest.mark.slow
def test_schedules_have_a_limit_and_outlast_a_crash_and_an_export(new_site, tmp_path):
    site = new_site(settings={"tool_config": {"task_inbox": {"max_scheduled": 2}}}).start()
    agent = site.agent("scout", per_user=True)
    ann, bob = agent.as_user("ann"), agent.as_user("bob")
    ann.ok("task_inbox.add", task="yearly", repeat=YEARLY, timezone="Asia/Tokyo")
    ann.ok("task_inbox.add", task="once", in_seconds=9000)
    assert "max_scheduled" in ann.fails("task_inbox.add", task="x", in_seconds=9)["message"]
    bob.ok("task_inbox.add", task="his", in_seconds=9000)
    ann.ok("continuation_update", content="her notes")
    ann.ok("creator_inbox.send", subject="hers", body="b")
    before = [site.get(f"/operator/{name}")["items"] for name in ("tasks", "inbox")]
    site.kill()

    site.run("export", tmp_path / "out")
    other = new_site()
    other.run("import", tmp_path / "out")
    moved = other.start().agent("scout", per_user=True)
    assert [other.get(f"/operator/{name}")["items"] for name in ("tasks", "inbox")] == before
    assert moved.as_user("ann").ok("task_inbox.next") == {"status": "empty"}
    assert "her notes" in moved.as_user("ann").ok("continuation_update.read")["content"]
    assert moved.as_user("bob").ok("continuation_update.read")["content"] == ""

    make_due(site, "scout")
    site.start()
    eventually(lambda: all_fired(ann))
    assert sorted(task["task"] for task in listed(ann, "pending")) == ["once", "yearly"]
