"""Tasks and the inbox: the longest texts, and many at once."""

import time

from tests.harness import eventually
from toolcrib.core.limits import BATCH_CALLS
from toolcrib.features.tasks.store import MAX_CHARS

LONGEST = "word " * (MAX_CHARS // 5 - 1)


def _turns(agent, count, arguments, tool="task_inbox"):
    for _ in range(count):
        reply = agent.turn([arguments] * BATCH_CALLS, tool=tool).raise_for_status()
        assert "error" not in reply.text, reply.text[:500]


def case_add_long(bench):
    agent = bench.site.agent()
    return lambda _: _turns(agent, 1, {"action": "add", "task": LONGEST})


def case_list_long(bench):
    _turns(agent := bench.site.agent(), 8, {"action": "add", "task": LONGEST})
    return lambda _: agent.ok("task_inbox.list", limit=1000)


def case_operator_list_long(bench):
    _turns(agent := bench.site.agent(), 8, {"action": "add", "task": LONGEST})
    return lambda _: bench.site.get("/operator/tasks", profile=agent.id, limit=1000)


def case_many_fire_at_once(bench):
    agent = bench.site.agent()

    def send(_):
        due = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() + 3))
        _turns(agent, 4, {"action": "add", "task": LONGEST, "at": due, "repeat": "0 0 29 2 *"})
        eventually(lambda: agent.ok("task_inbox.next", wait_seconds=5)["status"] == "found")

    return send


def case_cron_that_never_fires(bench):
    agent = bench.site.agent()
    return lambda _: agent.fails("task_inbox.add", task="Work", repeat="* * */31 2 MON#5")


def case_inbox(bench):
    agent, message = bench.site.agent(), {"action": "send", "subject": "Hi", "body": "x" * 8000}
    _turns(agent, 8, message, "creator_inbox")

    def send(_):
        assert bench.site.get("/operator/inbox", order="urgency", limit=1000)["items"]
        agent.ok("creator_inbox.replies")
        agent.ok("runtime_info")

    return send
