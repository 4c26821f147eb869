import pytest

from toolcrib.core import times
from toolcrib.core.caller import Owner
from toolcrib.features.inbox import store as inbox
from toolcrib.features.tasks import store as tasks

pytestmark = pytest.mark.slow


def test_only_what_has_ended_ages_and_cursors_outlive_it(new_site, new_database):
    site = new_site(new_database()).start()
    agent = site.agent(per_user=True).as_user("ann")

    def prune(before):
        with site.database() as db:
            return tasks.prune(db, before, 100), inbox.prune(db, before, 100)

    def answer(text, **message):
        sent = agent.ok("creator_inbox.send", subject="s", body="é", **message)
        site.http.post(f"/operator/inbox/{sent['id']}/reply", json={"body": text})

    acked, failed, pending = (agent.ok("task_inbox.add", task="é")["id"] for _ in range(3))
    daily = agent.ok("task_inbox.add", task="é", repeat="@daily")["id"]
    agent.ok("task_inbox.ack", task_id=acked)
    agent.ok("task_inbox.fail", task_id=failed, reason="no")
    answer("undecided", needs_approval=True)
    answer("old")
    cursor, then = agent.ok("creator_inbox.replies")["next"], times.now()
    agent.ok("task_inbox.cancel", task_id=daily)
    assert site.http.post(f"/operator/tasks/{failed}/cancel").json()["result"] == "no"

    assert prune(then) == (1, 1)
    assert prune(times.now()) == (2, 0)
    assert [task["id"] for task in agent.ok("task_inbox.list")["tasks"]] == [pending]
    assert len(site.get("/operator/inbox", needs_approval=True)["items"]) == 1
    with site.database() as db:
        sizes = [store.stored_bytes(db, Owner(agent.id, "ann")) for store in (tasks, inbox)]
    assert sizes == [502, 503]
    answer("new")
    heard = agent.ok("creator_inbox.replies", cursor=cursor)["replies"]
    assert [reply["body"] for reply in heard] == ["new"]
