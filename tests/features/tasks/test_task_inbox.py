import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import eventually, in_parallel

LEASED = {"lease_seconds": 600}


def status(agent, task_id):
    return agent.ok("task_inbox.list", task_id=task_id)["tasks"][0]["status"]


def test_a_list_of_long_tasks_has_the_newest_that_fit_and_says_so(site):
    agent = site.agent()
    ids = [agent.ok("task_inbox.add", task="x" * 25_000)["id"] for _ in range(6)]
    listed = agent.ok("task_inbox.list")
    assert [task["id"] for task in listed["tasks"]] == [ids[5], ids[4]]
    assert "truncated" in listed


def test_a_task_goes_to_its_receiver_and_the_result_comes_back(site):
    boss, worker = site.agent(), site.agent(tasks=LEASED)
    added = boss.ok("task_inbox.add", task="count the seeds", profile=worker.id)
    assert boss.ok("task_inbox.next") == {"status": "empty"}

    task = worker.ok("task_inbox.next")["task"]
    assert set(task) == {"id", "task", "from", "created_at", "attempt", "lease_expires_at"}
    assert (task["id"], task["from"], task["attempt"]) == (added["id"], boss.id, 1)
    assert status(boss, task["id"]) == "leased"

    done = {"status": "acknowledged", "id": task["id"]}
    assert worker.ok("task_inbox.ack", task_id=task["id"], result="412") == done
    assert worker.ok("task_inbox.ack", task_id=task["id"], result="other") == done
    (seen,) = boss.ok("task_inbox.list")["tasks"]
    assert (seen["status"], seen["result"]) == ("acknowledged", "412")


def test_the_oldest_task_comes_first_and_with_no_lease_is_handed_out_for_good(site):
    agent = site.agent()
    ids = [agent.ok("task_inbox.add", task=f"task {n}")["id"] for n in range(3)]
    taken = [agent.ok("task_inbox.next")["task"] for _ in ids]
    assert [task["id"] for task in taken] == ids
    assert agent.ok("task_inbox.extend", task_id=ids[0])["lease_expires_at"] is None
    assert taken[0]["lease_expires_at"] is None
    assert agent.ok("task_inbox.list", status="done")["count"] == 3


def test_parallel_callers_on_two_workers_never_share_a_task(site):
    agent = site.agent()
    added = in_parallel(lambda n: agent.ok("task_inbox.add", task=f"task {n}")["id"], 120)
    taken = in_parallel(lambda _: agent.ok("task_inbox.next"), 140)
    found = [each["task"]["id"] for each in taken if each["status"] == "found"]
    assert len(set(added)) == 120
    assert sorted(found) == sorted(added)


def test_another_agent_can_neither_see_nor_touch_a_task(site):
    sender, receiver, stranger = site.agent(), site.agent(), site.agent()
    task_id = sender.ok("task_inbox.add", task="private", profile=receiver.id)["id"]
    assert stranger.fails("task_inbox.next", profile=receiver.id)["error"] == "PERMISSION_DENIED"
    assert stranger.fails("task_inbox.list", profile=receiver.id)["error"] == "PERMISSION_DENIED"
    assert stranger.ok("task_inbox.list", task_id=task_id)["tasks"] == []
    assert stranger.fails("task_inbox.ack", task_id=task_id)["error"] == "NOT_FOUND"
    assert sender.fails("task_inbox.ack", task_id=task_id)["error"] == "PERMISSION_DENIED"
    assert receiver.ok("task_inbox.next", profile=receiver.id)["task"]["id"] == task_id


def test_a_task_for_nobody_is_refused_with_the_nearest_name(site):
    agent = site.agent()
    result = agent.fails("task_inbox.add", task="x", profile=agent.id + "x")
    assert result["error"] == "NOT_FOUND"
    assert f"'{agent.id}'?" in result["message"]
    agent.ok("task_inbox.add", task="mine", profile="self")
    assert agent.ok("task_inbox.next")["task"]["task"] == "mine"
    assert agent.fails("task_inbox.add", task=" \n")["error"] == "INVALID_ARGUMENTS"


def test_a_dry_run_answers_as_the_real_call_would_and_changes_nothing(site):
    agent = site.agent(tasks=LEASED)
    assert agent.ok("task_inbox.add", task="x", dry_run=True)["dry_run"] is True
    assert agent.ok("task_inbox.next", dry_run=True) == {"status": "empty", "dry_run": True}
    task_id = agent.ok("task_inbox.add", task="real", dry_run="false")["id"]
    assert agent.ok("task_inbox.next", dry_run=True)["task"]["id"] == task_id
    assert agent.ok("task_inbox.next")["task"]["attempt"] == 1
    before = agent.ok("task_inbox.list")
    for action, more in [("ack", {}), ("extend", {"seconds": 5}), ("fail", {"reason": "no"})]:
        assert agent.ok(f"task_inbox.{action}", task_id=task_id, dry_run=True, **more)["dry_run"]
    assert agent.fails("task_inbox.ack", task_id="none", dry_run=True)["error"] == "NOT_FOUND"
    assert agent.ok("task_inbox.list") == before


def test_a_lease_that_runs_out_requeues_until_the_attempts_are_spent(site):
    agent = site.agent(tasks={"lease_seconds": 0.2, "max_attempts": 2})
    task_id = agent.ok("task_inbox.add", task="slow")["id"]
    assert agent.ok("task_inbox.next")["task"]["attempt"] == 1
    assert agent.ok("task_inbox.next", wait_seconds=30)["task"]["attempt"] == 2
    eventually(lambda: status(agent, task_id) == "failed")
    (message,) = site.get("/operator/inbox", profile=agent.id)["items"]
    assert task_id in message["subject"]
    agent.ok("task_inbox.ack", task_id=task_id)
    assert status(agent, task_id) == "acknowledged"


def test_extend_moves_the_lease_and_fail_may_requeue(site):
    agent = site.agent(tasks=LEASED)
    task_id = agent.ok("task_inbox.add", task="x")["id"]
    assert agent.fails("task_inbox.extend", task_id=task_id)["error"] == "CONFLICT"
    first = agent.ok("task_inbox.next")["task"]["lease_expires_at"]
    assert agent.ok("task_inbox.extend", task_id=task_id, seconds=9000)["lease_expires_at"] > first
    again = agent.ok("task_inbox.fail", task_id=task_id, reason="rain", retry=True)
    assert again == {"status": "requeued", "id": task_id}
    assert agent.ok("task_inbox.next")["task"]["attempt"] == 2
    assert agent.ok("task_inbox.fail", task_id=task_id, reason="hail")["status"] == "failed"
    assert agent.ok("task_inbox.list")["tasks"][0]["result"] == "hail"
    assert agent.ok("task_inbox.next") == {"status": "empty"}


def test_a_long_poll_gets_a_task_that_comes_later(site):
    agent = site.agent()
    assert agent.ok("task_inbox.next", wait_seconds=0.1) == {"status": "empty"}
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(agent.ok, "task_inbox.next", wait_seconds=30)
        time.sleep(0.3)
        task_id = agent.ok("task_inbox.add", task="late")["id"]
        assert poll.result()["task"]["id"] == task_id


def test_a_long_poll_whose_client_left_claims_nothing(site):
    agent = site.agent()
    body = '{"action": "next", "wait_seconds": 30}'
    with socket.create_connection(("127.0.0.1", site.http.base_url.port)) as client:
        client.sendall(
            f"POST /profiles/{agent.id}/tools/task_inbox HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {site.key}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        time.sleep(1)
    eventually(lambda: site.get("/operator/calls", profile=agent.id)["items"], 20)
    agent.ok("task_inbox.add", task="mine")
    assert agent.ok("task_inbox.next")["task"]["attempt"] == 1


@pytest.mark.parametrize("text", ["a\0b", "\uffff0041", "line\u2028end", "温室 🌱", "'; --"])
def test_any_text_comes_back_as_it_went_in(site, text):
    agent = site.agent()
    agent.ok("task_inbox.add", task=text)
    assert agent.ok("task_inbox.next")["task"]["task"] == text
    assert agent.fails("task_inbox.ack", task_id=text)["error"] == "NOT_FOUND"


def test_a_cut_list_says_so(site):
    agent = site.agent()
    ids = [agent.ok("task_inbox.add", task="x" * 40_000)["id"] for _ in range(2)]
    listed = agent.ok("task_inbox.list")
    assert [task["id"] for task in listed["tasks"]] == ids[1:]
    assert "truncated" in listed


def test_what_is_accepted_can_be_read_back_whole(site):
    agent = site.agent()
    assert "50000" in agent.fails("task_inbox.add", task='"' * 30_000)["message"]
    task_id = agent.ok("task_inbox.add", task="t" * 50_000)["id"]
    assert agent.ok("task_inbox.next")["task"]["task"] == "t" * 50_000
    agent.ok("task_inbox.ack", task_id=task_id, result="r" * 50_000)
    assert agent.ok("task_inbox.list")["tasks"][0]["result"] == "r" * 50_000
