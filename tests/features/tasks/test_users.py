import time
from concurrent.futures import ThreadPoolExecutor

EMPTY = {"status": "empty"}


def texts(agent):
    return {task["task"] for task in agent.ok("task_inbox.list")["tasks"]}


def test_each_user_has_a_queue_of_their_own(site):
    agent = site.agent(per_user=True)
    ann, bob = agent.as_user("ann"), agent.as_user("Ann")
    hers = ann.ok("task_inbox.add", task="hers")["id"]
    assert (bob.ok("task_inbox.next"), texts(bob)) == (EMPTY, set())
    assert bob.ok("task_inbox.list", task_id=hers)["tasks"] == []
    for action in ("ack", "extend", "cancel"):
        assert bob.fails(f"task_inbox.{action}", task_id=hers)["error"] == "NOT_FOUND"
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(bob.ok, "task_inbox.next", wait_seconds=30)
        time.sleep(0.2)
        his = bob.ok("task_inbox.add", task="his")["id"]
        assert poll.result()["task"]["id"] == his
    assert ann.ok("task_inbox.next")["task"]["id"] == hers


def test_a_task_takes_its_user_to_a_shared_profile(site):
    office = site.agent(per_user=False)
    support = site.agent(per_user=True, tasks={"send_to": [office.id]})
    office.ok("task_inbox.add", task="anyone's")
    for user in ("ann", "bob"):
        support.as_user(user).ok("task_inbox.add", task=user, profile=office.id)
    assert texts(office) == {"anyone's", "ann", "bob"}
    bob = office.as_user("bob", own_key=True)
    assert texts(bob) == {"anyone's", "bob"}
    assert [bob.ok("task_inbox.next")["task"]["task"] for _ in range(2)] == ["anyone's", "bob"]
    assert bob.ok("task_inbox.next") == EMPTY
    assert office.ok("task_inbox.next")["task"]["user"] == "ann"
    assert texts(support.as_user("ann")) == {"ann"}
    assert "user" in office.fails("task_inbox.add", task="x", profile=support.id)["message"]


def test_the_operator_must_name_the_user_of_a_per_user_receiver(site):
    agent = site.agent(per_user=True)
    body = {"profile": agent.id, "task": "x"}
    for nobody in ({}, {"user": ""}, {"user": "{{USER_ID}}"}):
        assert site.http.post("/operator/tasks", json=body | nobody).status_code == 400
    hers, _ = (site.http.post("/operator/tasks", json=body | {"user": u}).json() for u in "ab")
    assert site.get("/operator/tasks", profile=agent.id, user="a")["items"] == [hers]
    assert agent.as_user("a").ok("task_inbox.next")["task"]["id"] == hers["id"]


def test_a_profile_named_operator_cannot_pass_for_the_operator(site):
    worker, namesake = site.agent(), site.agent("operator")
    real = site.http.post("/operator/tasks", json={"profile": worker.id, "task": "real"}).json()
    namesake.ok("task_inbox.add", task="its own", profile=worker.id)
    assert texts(namesake) == {"its own"}
    assert namesake.fails("task_inbox.cancel", task_id=real["id"])["error"] == "NOT_FOUND"
    senders = [worker.ok("task_inbox.next")["task"]["from"] for _ in range(2)]
    assert senders == ["operator", "profile:operator"]
    worker.ok("task_inbox.ack", task_id=real["id"])
    assert namesake.request("GET", "events").json()["items"] == []


def test_an_unknown_receiver_reveals_no_other_profile(site):
    agent, other = site.agent("asker"), site.agent()
    for name in ("nobody", other.id[:-1] + "z"):
        assert other.id not in agent.fails("task_inbox.add", task="x", profile=name)["message"]


def test_send_to_limits_the_receivers_and_per_user_has_none_by_default(plain_site):
    office, other = plain_site.agent(), plain_site.agent()
    for profile, reached in [
        ({"per_user": True}, []),
        ({"per_user": False, "tasks": {"send_to": None}}, []),
        ({"per_user": False, "tasks": {"send_to": [office.id]}}, [office.id]),
    ]:
        agent = plain_site.agent(**profile).as_user("ann")
        for name in (office.id, other.id, "nobody", agent.id, "me"):
            result = agent.call("task_inbox.add", task="x", profile=name)["result"]
            is_allowed = name in (*reached, agent.id, "me")
            assert result.get("error") == (None if is_allowed else "PERMISSION_DENIED")


def test_tasks_and_messages_fill_their_users_room_alone(plain_site):
    agent = plain_site.agent(per_user=True, policy={"max_stored_mb": 0.05})
    ann = agent.as_user("ann")
    task = ann.ok("task_inbox.add", task="x" * 30_000)["id"]
    ann.ok("creator_inbox.send", subject="s", body="x" * 8000)
    ann.ok("creator_inbox.send", subject="s", body="x" * 8000)
    assert ann.fails("creator_inbox.send", subject="s", body="x" * 8000)["error"] == "TOO_LARGE"
    assert ann.fails("task_inbox.add", task="x" * 8000)["error"] == "TOO_LARGE"
    for action, field in ("ack", "result"), ("fail", "reason"):
        refused = ann.fails(f"task_inbox.{action}", task_id=task, **{field: "x" * 8000})
        assert refused["error"] == "TOO_LARGE"
    ann.ok("task_inbox.ack", task_id=task, result="Done.")
    agent.as_user("bob").ok("task_inbox.add", task="x" * 8000)
