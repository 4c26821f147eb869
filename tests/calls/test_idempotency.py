from tests.harness import eventually, in_parallel


def test_parallel_calls_with_one_key_store_one_row(site):
    agent = site.agent()
    replies = in_parallel(lambda _: agent.call("task_inbox.add", key="k", task="once"), 20)
    assert replies == [replies[0]] * 20
    assert len(site.get("/operator/calls", profile=agent.id)["items"]) == 1
    assert agent.ok("task_inbox.list")["count"] == 1


def test_parallel_external_calls_with_one_key_run_once(site):
    agent = site.agent()
    replies = in_parallel(lambda _: agent.call("continuation_update", key="k", content="once"), 20)
    assert replies == [replies[0]] * 20
    assert agent.ok("continuation_update.read")["content"].count("once") == 1


def test_a_call_never_counts_against_its_own_repeats(site):
    once = {"tools": ["task_inbox.add"], "when": "count('1h') >= 1", "then": "deny"}
    agent = site.agent(rules=[once], policy={"calls_at_once": 1})
    replies = in_parallel(lambda _: agent.call("task_inbox.add", key="k", task="once"), 20)
    assert replies[0]["ok"] and replies == [replies[0]] * 20
    assert agent.fails("task_inbox.add", key="other", task="twice")["error"] == "PERMISSION_DENIED"


def test_a_repeat_gets_the_first_reply_even_where_the_answer_has_changed(site):
    agent = site.agent()
    tools = ("task_inbox.next", "task_inbox.list")
    first = [agent.call(tool, key=tool) for tool in tools]
    agent.ok("task_inbox.add", task="new")
    assert [agent.call(tool, key=tool) for tool in tools] == first


def test_a_key_belongs_to_one_call_of_one_profile(site):
    agent, other = site.agent(), site.agent()
    first = agent.call("task_inbox.add", key="k", task="a")
    reused = agent.post("task_inbox", {"action": "add", "task": "b"}, {"Idempotency-Key": "k"})
    assert (reused.status_code, reused.json()["error"]) == (409, "CONFLICT")
    assert other.call("task_inbox.add", key="k", task="a")["result"] != first["result"]
    assert agent.call("task_inbox", key="k", task="a", action="add") == first


def test_a_repeat_is_whole_after_a_crash_and_the_key_is_free_after_a_day(new_site, new_database):
    site = new_site(new_database()).start()
    agent = site.agent()
    first = agent.call("echo", key="k", message="x" * 20_000)
    site.kill()
    site.start()
    assert agent.call("echo", key="k", message="x" * 20_000) == first

    with site.database() as db:
        db.exec_driver_sql("UPDATE calls SET due_at = due_at - 86400000000")
    eventually(lambda: len(agent.state(first["call_id"])["result"]) <= 4096)
    assert agent.ok("echo", key="k", message="other") == "other"


def test_a_turn_that_reuses_a_key_runs_none_of_its_calls(site):
    agent = site.agent()
    assert agent.turn([{"action": "add"}, {"action": "add", "task": "B"}], "k").status_code == 200
    again = agent.turn([{"action": "add", "task": task} for task in "AC"], "k")
    assert again.status_code == 409
    assert [task["task"] for task in agent.ok("task_inbox.list")["tasks"]] == ["B"]
