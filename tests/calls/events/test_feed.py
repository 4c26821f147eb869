import time
from concurrent.futures import ThreadPoolExecutor

from tests.harness import eventually, in_parallel
from toolcrib.calls.events import store
from toolcrib.cli.options import opened
from toolcrib.core import times
from toolcrib.core.caller import Caller


def feed(agent, **params):
    response = agent.request("GET", "events", params=params)
    assert response.status_code == 200, response.text
    return response.json()


def happened(agent, **params):
    return [(event["kind"], event["id"]) for event in feed(agent, **params)["items"]]


def test_each_kind_of_event_comes_once_and_in_order(site):
    agent = site.agent(per_user=False, require_approval=["echo"]).as_user("ann", "chat")
    task = agent.ok("task_inbox.add", task="x")["id"]
    agent.ok("task_inbox.add", task="never", dry_run=True)
    for _ in range(2):
        agent.ok("task_inbox.ack", task_id=task)
    call = agent.ok("echo", message="hi")["call_id"]
    site.http.post(f"/operator/approvals/{call}/reject")
    message = agent.ok("creator_inbox.send", subject="s", body="b")["id"]
    site.http.post(f"/operator/inbox/{message}/reply", json={"body": "Fine."})
    assert happened(agent) == [
        *(("task_ready", task), ("task_ended", task), ("call_held", call), ("call_ended", call)),
        *(("inbox_message", message), ("inbox_reply", message)),
    ]
    page = feed(agent)
    assert {(event["user"], event["conversation"]) for event in page["items"]} == {("ann", "chat")}
    assert happened(agent, cursor=feed(agent, limit=4)["next"]) == happened(agent)[4:]
    assert feed(agent, cursor=page["next"]) == {"items": [], "next": page["next"]}
    assert agent.request("GET", "events", params={"cursor": "soon"}).status_code == 400


def test_a_user_in_the_query_is_refused_and_a_cache_buster_is_not(plain_site):
    response = plain_site.agent().request("GET", "events", params={"user": "ann"})
    assert (response.status_code, "user" in response.json()["message"]) == (422, True)
    assert plain_site.agent().request("GET", "events", params={"_": "123"}).status_code == 200


def test_a_task_wakes_its_receiver_and_its_end_also_its_sender(site):
    boss, worker = site.agent().as_user(None, "chat"), site.agent(tasks={"lease_seconds": 60})
    task = boss.ok("task_inbox.add", task="x", profile=worker.id)["id"]
    for retry in (True, False):
        worker.ok("task_inbox.next")
        worker.ok("task_inbox.fail", task_id=task, reason="no", retry=retry)
    assert happened(worker) == [("task_ready", task), ("task_ready", task), ("task_ended", task)]
    assert {event["conversation"] for event in feed(worker)["items"]} == {None}
    (ended,) = feed(boss)["items"]
    assert (ended["kind"], ended["status"], ended["conversation"]) == (
        "task_ended",
        "failed",
        "chat",
    )


def test_a_user_gets_only_their_own_events_and_the_application_gets_all(site):
    for per_user in (True, False):
        agent = site.agent(per_user=per_user)
        ann, bob = agent.as_user("ann", own_key=True), agent.as_user("bob")
        hers, his = (each.ok("task_inbox.add", task="x")["id"] for each in (ann, bob))
        assert (happened(ann), happened(bob)) == ([("task_ready", hers)], [("task_ready", his)])
        assert [event["user"] for event in feed(agent)["items"]] == ["ann", "bob"]


def test_each_long_poll_wakes_for_its_own_event_alone(site):
    agent = site.agent(per_user=True)
    users = [agent.as_user(f"user {n}") for n in range(6)]
    assert happened(agent, wait=0.1) == []
    with ThreadPoolExecutor(6) as pool:
        polls = [pool.submit(happened, user, wait=60) for user in users]
        time.sleep(0.3)
        for user, poll in zip(users, polls, strict=True):
            assert not poll.done()
            task = user.ok("task_inbox.add", task="x", in_seconds=0.1)["id"]
            assert poll.result() == [("task_ready", task)]


def test_a_reader_misses_nothing_while_two_workers_write(site):
    agent, seen, cursor = site.agent(), [], "0"

    def caught_up():
        nonlocal cursor
        page = feed(agent, cursor=cursor, wait=1, limit=7)
        cursor = page["next"]
        seen.extend(event["id"] for event in page["items"])
        return len(seen) >= 60

    with ThreadPoolExecutor() as pool:
        added = pool.submit(in_parallel, lambda _: agent.ok("task_inbox.add", task="x")["id"], 60)
        eventually(caught_up)
    assert sorted(seen) == sorted(added.result())


def test_events_keep_their_order_when_the_clock_goes_back_and_old_ones_are_pruned(
    new_database, tmp_path, monkeypatch
):
    with opened(new_database() or f"sqlite:///{tmp_path}/test.db") as database:
        for name, now in [("old", 100), ("new", 900), ("set back", 800)]:
            monkeypatch.setattr(times, "now", lambda now=now: now)
            with database.transaction() as db:
                store.add(db, "task_ready", Caller("ann"), name)
            with database.transaction() as db:
                store.latest(db)
        with database.transaction() as db:
            assert store.prune(db, before=500, limit=10) == 1
            assert [event.id for event in store.after(db, 0, 10)] == ["new", "set back"]
