"""Two servers that share only a PostgreSQL database act as one service."""

import itertools
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.load import LONG, Load, letter, mail_settings
from tests.features.memory.test_memory_search import CAR, DOG, stocked, texts
from tests.harness import Agent, Site, eventually, in_parallel
from tests.models import E5, using
from tests.smtp import SmtpServer

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def smtp(tmp_path_factory):
    with SmtpServer(tmp_path_factory.mktemp("smtp")) as server:
        yield server


def start_two(roots, url, smtp):
    """At the same moment, so that both find an empty database to migrate."""
    env = {"TOOLCRIB_OPERATOR_KEY": "the-operator-key-of-both-replicas"}
    sites = [Site(root, url, mail_settings(smtp), env) for root in roots]
    try:
        yield in_parallel(lambda n: sites[n].start(), 2)
    finally:
        in_parallel(lambda n: sites[n].stop(), 2)


@pytest.fixture(scope="module")
def pair(tmp_path_factory, postgres, smtp):
    homes = [tmp_path_factory.mktemp("home") for _ in range(2)]
    yield from start_two(homes, postgres.new_database(), smtp)


@pytest.fixture
def own_pair(tmp_path, postgres, smtp):
    """These two share their home as well."""
    smtp.mails.clear()
    yield from start_two([tmp_path / "home"] * 2, postgres.new_database(), smtp)


def on_both(pair, **profile):
    agent = pair[0].agent(**profile)
    return [agent, pair[1].agent(agent.id, **profile)]


def test_each_task_goes_to_one_caller_and_wakes_a_poll_on_the_other(pair):
    agents = on_both(pair)
    added = in_parallel(lambda n: agents[n % 2].ok("task_inbox.add", task="work")["id"], 40)
    taken = in_parallel(lambda n: agents[n % 2].ok("task_inbox.next")["task"]["id"], 40)
    assert sorted(taken) == sorted(set(added))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(agents[0].ok, "task_inbox.next", wait_seconds=30)
        late = agents[1].ok("task_inbox.add", task="late")
        assert waiting.result()["task"]["id"] == late["id"]


def test_one_key_sent_to_both_at_once_runs_once(pair, smtp):
    agents = on_both(pair)
    for tool, arguments in [("task_inbox.add", {"task": "once"}), ("email", letter("once"))]:
        replies = in_parallel(lambda n: agents[n % 2].call(tool, key=tool, **arguments), 16)  # noqa: B023
        assert replies == [replies[0] | {"ok": True}] * 16
    assert (agents[0].ok("task_inbox.list")["count"], smtp.subjects.count("once")) == (1, 1)


def test_a_call_is_held_once_and_approved_once(pair, smtp):
    agents = on_both(pair, require_approval=["email"])
    (held,) = set(in_parallel(lambda n: agents[n % 2].ok("email", **letter("held"))["call_id"], 8))
    path = f"/operator/approvals/{held}/approve"
    statuses = in_parallel(lambda n: pair[n % 2].http.post(path).status_code, 8)
    assert sorted(statuses) == [200] + [409] * 7
    assert [agent.state(held, wait=60)["ok"] for agent in agents] == [True, True]
    assert smtp.subjects.count("held") == 1


def test_a_rate_limit_is_for_both_together(pair):
    agents = on_both(pair, policy={"calls_per_minute": 10})
    statuses = in_parallel(lambda n: agents[n % 2].post("runtime_info", {}).status_code, 30)
    assert sorted(statuses) == [200] * 10 + [429] * 20


def test_each_finds_at_once_what_the_other_remembers_and_not_what_it_forgot(pair):
    one, other = on_both(pair)

    def found(agent, query):
        return [each["id"] for each in agent.ok("memory.search", query=query)["memories"]]

    assert found(other, "lighthouse") == []
    id = one.ok("memory.add", text="The lighthouse is red")["id"]
    assert found(other, "lighthouse") == [id]
    other.ok("memory.update", memory_id=id, text="The windmill is red")
    assert (found(one, "lighthouse"), found(one, "windmill")) == ([], [id])
    one.ok("memory.delete", memory_id=id)
    assert found(other, "windmill") == []


def test_a_revoked_key_is_refused_by_the_other_within_two_seconds(pair):
    one, other = on_both(pair)
    key = pair[0].http.post("/operator/keys", json={"profile": one.id}).json()
    header = {"Authorization": f"Bearer {key['key']}"}
    assert other.post("echo", {"message": "hi"}, header).is_success
    assert pair[0].http.delete(f"/operator/keys/{key['id']}").is_success
    time.sleep(2)
    assert other.post("echo", {"message": "hi"}, header).status_code == 401


def test_nothing_is_left_of_a_user_who_is_erased_while_writing_to_both(pair):
    agents = [agent.as_user("leaver") for agent in on_both(pair, per_user=True)]
    is_erasing = threading.Event()

    def write(n):
        for turn in itertools.count():
            tool, field = [("memory", "text"), ("task_inbox", "task")][turn % 2]
            agents[n % 2].post(tool, {"action": "add", field: f"Private {n} {turn}"})
            if is_erasing.is_set():
                return

    def rows(query):
        with pair[0].database() as db:
            return db.exec_driver_sql(query).all()

    with ThreadPoolExecutor(9) as pool:
        writers = pool.map(write, range(8))
        eventually(lambda: agents[0].ok("task_inbox.list")["count"] > 8)
        erasing = pool.submit(pair[1].http.delete, "/operator/users?user=leaver")
        eventually(lambda: rows("SELECT * FROM erasures"))
        is_erasing.set()
        list(writers)
        assert erasing.result().is_success
    # A call that began after the erasure is the user's first again.
    ((ended_at,),) = eventually(lambda: rows("SELECT ended_at FROM erasures WHERE due_at IS NULL"))
    for table, at in [("memories", "created_at"), ("tasks", "created_at"), ("events", "at")]:
        assert not rows(f"SELECT * FROM {table} WHERE user_id = 'leaver' AND {at} < {ended_at}")


def test_files_are_served_only_by_the_replica_that_has_them(pair):
    one, other = (agent.as_user("ann") for agent in on_both(pair, per_user=True))
    one.ok("write_file", path="notes.txt", content="Here")
    for refused in (other.fails("read_file", path="notes.txt"), other.fails("bash_job.list")):
        assert refused["error"] == "UNAVAILABLE"
        assert str(pair[0].home.root) in refused["message"]
    other.as_user("bob").ok("write_file", path="notes.txt", content="There")
    one.ok("continuation_update.append", content="In the database")
    assert "In the database" in other.ok("continuation_update.read")["content"]
    for method, path in [("GET", "/operator/users/export"), ("DELETE", "/operator/users")]:
        sent = [site.http.request(method, path, params={"user": "ann"}) for site in pair[::-1]]
        assert [response.status_code for response in sent] == [409, 200]
    one, other = on_both(pair)
    one.ok("continuation_update.append", content="In a file")
    assert other.fails("continuation_update.read")["error"] == "UNAVAILABLE"


def test_a_frozen_replicas_call_is_unknown_until_it_wakes_and_counts_once(pair, smtp):
    one, other = on_both(pair)
    before = len(smtp.mails)
    smtp.gate.clear()
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(one.call, "email", key="slow", **letter("slow"))
        smtp.wait_for(before + 1)
        pair[0].process.send_signal(signal.SIGSTOP)
        try:
            repeat = other.post("email", letter("slow"), {"Idempotency-Key": "slow"}).json()
        finally:
            smtp.gate.set()
            pair[0].process.send_signal(signal.SIGCONT)
        assert repeat["result"]["error"] == "OUTCOME_UNKNOWN"
        assert sending.result()["call_id"] == repeat["call_id"]
    eventually(lambda: other.state(repeat["call_id"])["state"] == "done")
    assert smtp.subjects.count("slow") == 1
    lines = pair[1].http.get("/metrics").text.splitlines()
    counts = [line for line in lines if line.startswith("toolcrib_calls_total") and one.id in line]
    assert sum(float(line.split()[-1]) for line in counts) == 1


def test_clients_lose_nothing_while_each_replica_in_turn_is_killed(own_pair, smtp):
    with Load(own_pair, smtp) as load:
        for turn in range(20 if LONG else 2):
            site = own_pair[turn % 2]
            load.wait_for(40)
            site.kill()
            load.wait_for(20)  # from the other one alone
            site.http.close()
            site.start(port=site.http.base_url.port)
        load.wait_for(40)
    in_parallel(lambda n: own_pair[n].stop(), 2)
    load.check()


def test_search_by_meaning_goes_on_when_a_replica_is_killed(own_pair):
    own_pair[0].write_settings(using(E5))
    first = stocked(own_pair[0], [DOG, "The invoice is overdue."])
    assert texts(first, "what pet do they have")[0] == DOG
    survivor = Agent(own_pair[1], first.id)
    own_pair[0].kill()
    survivor.ok("memory.add", text=CAR)
    assert texts(survivor, "which vehicle is hers")[0] == CAR
    assert texts(survivor, "what pet do they have")[0] == DOG


def test_a_replica_with_another_home_is_reported_until_it_is_the_same(pair, new_site, tmp_path):
    copy = shutil.copytree(pair[0].home.root, tmp_path / "copy")
    env = {"TOOLCRIB_OPERATOR_KEY": pair[0].key}
    third = new_site(pair[0].database_url, copy, env=env).start()
    agent, _ = on_both(pair, policy={"stasis_mode": True})
    for site in (third, pair[0]):
        eventually(lambda: "has another profiles/ than this home" in site.log())  # noqa: B023
    assert "toolcrib_configurations 2.0" in third.http.get("/metrics").text
    assert "failure  replicas" in third.run("doctor", check=False).stdout
    third.agent(agent.id, **agent.profile)
    eventually(lambda: "toolcrib_configurations 1.0" in third.http.get("/metrics").text)
