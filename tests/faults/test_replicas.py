"""Two servers on one PostgreSQL and one home act as one service."""

import shutil
import signal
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


def start_two(root, url, smtp):
    """At the same moment, so that both find an empty database to migrate."""
    sites = [Site(root, url, mail_settings(smtp)) for _ in range(2)]
    try:
        yield in_parallel(lambda n: sites[n].start(), 2)
    finally:
        in_parallel(lambda n: sites[n].stop(), 2)


@pytest.fixture(scope="module")
def pair(tmp_path_factory, postgres, smtp):
    yield from start_two(tmp_path_factory.mktemp("home"), postgres.new_database(), smtp)


@pytest.fixture
def own_pair(tmp_path, postgres, smtp):
    smtp.mails.clear()
    yield from start_two(tmp_path / "home", postgres.new_database(), smtp)


def on_both(pair, **profile):
    agent = pair[0].agent(**profile)
    return [agent, Agent(pair[1], agent.id)]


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
    third = new_site(pair[0].database_url, copy).start()
    agent = pair[0].agent(policy={"stasis_mode": True})
    for site in (third, pair[0]):
        eventually(lambda: "has another profiles/ than this home" in site.log())  # noqa: B023
    assert "toolcrib_configurations 2.0" in third.http.get("/metrics").text
    assert "failure  replicas" in third.run("doctor", check=False).stdout
    third.agent(agent.id, **agent.profile)
    eventually(lambda: "toolcrib_configurations 1.0" in third.http.get("/metrics").text)
