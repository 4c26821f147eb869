"""On PostgreSQL, two connections overlap: the second runs while the first has yet to commit."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest
from sqlalchemy import func, select

from tests.harness import eventually
from toolcrib.auth import erasures, grants, keys, users, vault
from toolcrib.auth.identity import OPERATOR
from toolcrib.calls import approvals, rates, retention
from toolcrib.calls import store as calls
from toolcrib.calls.conversations import store as conversations
from toolcrib.calls.events import notifier
from toolcrib.calls.events import store as events
from toolcrib.calls.record import CallRecord
from toolcrib.calls.review import Approval
from toolcrib.cli.options import opened
from toolcrib.core import times
from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import RequestError, ToolError, Unavailable
from toolcrib.core.profile import Profile
from toolcrib.db import Conflict, Database, files, lock, tables
from toolcrib.db.bulk import write_deferred
from toolcrib.db.leases import Lease
from toolcrib.features.continuation import store as continuations
from toolcrib.features.inbox import store as inbox
from toolcrib.features.memory import store as memories
from toolcrib.features.memory.edits import Editor, Note
from toolcrib.features.memory.scopes import ScopeAccess
from toolcrib.features.tasks import routes as task_routes
from toolcrib.features.tasks import store as tasks
from toolcrib.features.tasks.timing import Schedule
from toolcrib.ops.users import store as erasing
from toolcrib.sources import store as mcp_state

pytestmark = pytest.mark.slow

PROFILE = Profile(id="a", allowed_tools=["*"], per_user=True)
ANN = Caller("a", "ann")
WAITING = "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
QUESTION = {"subject": "?", "body": "?", "type": "idea", "priority": "low", "needs_approval": True}


class Pair:
    def __init__(self, url, database):
        self.url, self.database = url, database
        self.waited = None

    def write(self, change, *args, **kwargs):
        with self.database.transaction_for(wait=60) as db:
            return change(db, *args, **kwargs)

    def rows(self, table):
        with self.database.snapshot() as db:
            return db.execute(select(table).order_by(*table.primary_key)).all()

    def overlap(self, first, second=None):
        """Both outcomes. The first commits once the second has ended, or waits for a lock."""
        with ThreadPoolExecutor(1) as pool:
            with self.database.transaction_for() as db:
                db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                outcome = first(db)
                write_deferred(db)
                other = pool.submit(self.write, second or first)
                eventually(lambda: other.done() or db.exec_driver_sql(WAITING).scalar())
                self.waited = not other.done()
            return outcome, other.exception() or other.result()


@pytest.fixture(scope="module")
def migrated(postgres):
    with opened(url := postgres.new_database()) as database:
        yield Pair(url, database)


@pytest.fixture
def pair(migrated):
    for table in tables.metadata.tables.values():
        migrated.write(lambda db, table=table: db.execute(table.delete()).rowcount)
    return migrated


def call(user="ann", **fields):
    return CallRecord("a", "echo", {"text": "private"}, user_id=user, **fields)


def ended(user="ann", **fields):
    return call(user, **fields).ended(True, "private")


def editor(user):
    return Editor(ScopeAccess(PROFILE, Caller("a", user)), memories.Author())


def remember(db, text, user="ann"):
    own = editor(user)
    line = memories.first_version(own.access.writable(), text=text)
    return own.add(db, [Note(line, {"text": text}, {})])[0]


def add_task(db, user="ann"):
    return tasks.add(db, tasks.Draft("a", "a", "work", user))


def claim(db, user="ann"):
    return tasks.claim(db, tasks.TaskAccess.of(PROFILE, user), PROFILE.tasks)


def test_two_users_wait_for_nothing_of_each_other(pair):
    def everything(db, user):
        rates.admit(db, Owner("a", user), 1, 10)
        remember(db, "The same text", user)
        add_task(db, user)
        tasks.change(db, claim(db, user), status="acknowledged")
        inbox.send(db, Caller("a", user), **QUESTION)
        approvals.hold(db, call(user, fingerprint="same"), PROFILE)
        calls.add(db, ended(user))

    for user in ("ann", "bob"):
        pair.write(add_task, user)
    assert pair.overlap(partial(everything, user="ann"), partial(everything, user="bob"))[1] is None
    assert not pair.waited


def test_one_of_two_approvers_wins(pair):
    held = pair.write(approvals.hold, call(), PROFILE)
    _, late = pair.overlap(lambda db: approvals.start(db, held, Approval(held, OPERATOR, None)))
    assert "already decided by operator" in str(late)


def test_an_approval_does_not_run_what_was_held_again_meanwhile(pair):
    held = pair.write(approvals.hold, call(approval={"shown": "old"}), PROFILE)
    approval, changed = Approval(held, OPERATOR, "old"), replace(held, approval={"shown": "new"})
    _, late = pair.overlap(
        lambda db: approvals.hold_again(db, changed, approval),
        lambda db: approvals.start(db, held, approval),
    )
    assert "has changed since" in str(late)


def test_neither_of_two_deciders_overwrites_the_other(pair):
    held = pair.write(approvals.hold, call(approval={"by": ["legal", "sales"]}), PROFILE)

    def approve(db, role):
        record = replace(held, approval={**held.approval, "approved": {role: "Eve"}})
        return approvals.hold_again(db, record, Approval(held, OPERATOR, None))

    _, late = pair.overlap(partial(approve, role="legal"), partial(approve, role="sales"))
    assert isinstance(late, approvals.Overtaken)


def test_the_same_call_is_held_once(pair):
    held = pair.overlap(lambda db: approvals.hold(db, call(fingerprint="same"), PROFILE))
    assert held[0].id == held[1].id


def test_an_idempotency_key_has_one_effect(pair):
    def keyed(db):
        add_task(db)
        calls.add(db, ended(key="once", key_index=0))

    assert isinstance(pair.overlap(keyed)[1], Conflict)
    assert len(pair.rows(tables.tasks)) == 1


def test_a_cursor_skips_no_event_that_commits_late(pair):
    def read(cursor):
        pair.write(events.latest)
        return pair.write(events.after, cursor, 10, Owner("a"))

    with pair.database.transaction_for() as db:
        events.add(db, "task_ready", ANN, "slow")
        write_deferred(db)
        pair.write(events.add, "task_ready", ANN, "quick")
        (quick,) = read(0)
    assert [event.id for event in [quick, *read(quick.seq)]] == ["quick", "slow"]


def test_two_readers_number_an_event_once(pair):
    pair.write(events.add, "task_ready", ANN, "one")
    assert pair.overlap(events.latest) == (pair.rows(tables.events)[0].seq,) * 2


def test_the_webhook_copies_and_claims_an_event_once(pair):
    pair.write(events.add, "task_ready", ANN, "one")
    pair.write(events.latest)
    assert pair.overlap(lambda db: notifier._enqueue(db, ["task_ready"])) == (True, False)
    assert [len(claimed) for claimed in pair.overlap(notifier._claim)] == [1, 0]


def test_replies_commit_in_the_order_of_their_cursors(pair):
    pair.overlap(lambda db: calls.add_reply(db, "a", body="yes"))
    assert pair.waited


def test_a_message_gets_one_decision(pair):
    asked = pair.write(inbox.send, ANN, **QUESTION)
    _, late = pair.overlap(lambda db: inbox.reply(db, asked, "", approved=True))
    assert "already decided" in str(late)


def test_a_scope_has_no_duplicate_lost_version_or_revision_out_of_order(pair):
    first, second = pair.overlap(lambda db: remember(db, "The roof is red"))
    assert second == {"status": "duplicate", "id": first["id"]}
    lines = pair.overlap(lambda db: editor("ann").update(db, first["id"], None, {"tags": []}))
    assert [line["version"] for line in lines] == [2, 3]
    pair.overlap(lambda db: remember(db, "Two"), lambda db: remember(db, "Three"))
    revisions = [row.revision for row in pair.rows(tables.memories)]
    assert pair.waited
    assert revisions == sorted(set(revisions))


def test_a_task_is_handed_out_once_and_holds_up_no_other(pair):
    added = [pair.write(add_task) for _ in range(3)]
    assert [task.id for task in pair.overlap(claim)] == added[:2]
    assert not pair.waited
    assert pair.overlap(claim)[1] is None


def test_a_task_that_is_being_claimed_cannot_be_cancelled(pair):
    task = pair.write(add_task)
    _, late = pair.overlap(claim, lambda db: task_routes.cancel(db, task))
    assert isinstance(late, RequestError)


def test_a_schedule_fires_once_and_its_cap_holds(pair):
    draft, schedule = tasks.Draft("a", "a", "work"), Schedule(1, "0 0 * * *", "UTC")
    _, late = pair.overlap(lambda db: tasks.add_scheduled(db, draft, schedule, limit=1))
    assert isinstance(late, ToolError)
    assert pair.overlap(lambda db: tasks.advance(db, inbox.send)) == (True, False)
    assert [task.status for task in pair.rows(tables.tasks)] == ["scheduled", "pending"]


def test_a_rate_limit_holds(pair):
    waits = pair.overlap(lambda db: rates.admit(db, Owner("a", "ann"), 1, limit=1))
    assert waits[0] == 0 < waits[1]


def test_a_secret_is_stored_under_one_key(pair):
    pair.overlap(lambda db: vault._record(db, "first"), lambda db: vault._record(db, "second"))
    assert [row.fingerprint for row in pair.rows(tables.secret_key)] == ["first"]


def test_a_conversation_stays_exposed(pair):
    talk = conversations.Conversation.of(replace(ANN, conversation="one"))
    use = partial(conversations.use, conversation=talk)
    pair.overlap(partial(use, exposes=True), partial(use, exposes=False))
    assert [row.exposed for row in pair.rows(tables.conversations)] == [True]


def test_a_document_and_a_message_between_workers_lose_no_update(pair):
    def append(db):
        continuations.put(db, "a", "u", (continuations.get_to_change(db, "a", "u") or "") + "x")

    pair.overlap(append)
    assert pair.write(continuations.get, "a", "u") == "xx"
    pair.write(mcp_state.put, "key", "value", None)
    assert pair.overlap(lambda db: mcp_state.take(db, "key")) == ("value", None)


def test_a_write_is_committed_before_an_erasure_begins_or_else_refused(pair):
    pair.overlap(lambda db: calls.add(db, ended("bob")), lambda db: erasures.begin(db, "bob"))
    assert pair.waited
    record = ended()
    _, late = pair.overlap(
        lambda db: erasures.begin(db, "ann"),
        lambda db: (remember(db, "private"), calls.add(db, record)),
    )
    assert "was erased" in str(late)
    assert pair.rows(tables.memories) == []


def test_an_erasure_that_is_due_is_claimed_once(pair):
    pair.write(erasures.begin, "ann")
    pair.write(lambda db: db.execute(tables.erasures.update().values(due_at=0)).rowcount)
    assert [bool(each) for each in pair.overlap(erasures.take_due)] == [True, False]


def test_an_erasure_misses_no_event_that_is_being_numbered_or_copied(pair):
    erase = partial(erasing.erase, table="events", user="ann")
    pair.write(events.add, "task_ready", ANN, "one")
    assert pair.overlap(events.latest, erase)[1] == 1
    pair.write(events.add, "task_ready", ANN, "two")
    pair.write(events.latest)
    pair.overlap(lambda db: notifier._enqueue(db, ["task_ready"]), erase)
    assert pair.waited  # so its next pass finds the notice


def test_pruning_puts_back_no_erased_text(pair):
    pair.write(calls.add, ended(key="old", key_index=0))
    pair.overlap(
        lambda db: erasing.erase(db, "calls", "ann"),
        lambda db: retention._release(db, times.now() + 365 * times.DAY, 10),
    )
    assert "private" not in str(pair.rows(tables.calls))


def test_shared_bytes_go_with_their_last_call_and_no_sooner(pair):
    def save(db, call_id):
        files.save(db, Owner("a", "ann"), call_id, [(b"same", "text/plain", "a.txt")])

    pair.write(save, "old")
    pair.overlap(partial(save, call_id="new"), lambda db: files.delete(db, ["old"]))
    assert len(pair.rows(tables.file_contents)) == 1
    pair.write(save, "newer")
    pair.overlap(lambda db: files.delete(db, ["new"]), lambda db: files.delete(db, ["newer"]))
    assert pair.rows(tables.file_contents) == []


def test_no_token_outlives_the_revocation_of_its_grant(pair):
    grant = grants.Grant("grant", "client", "a", "ann", "parent", {})
    code = pair.write(grants.add_secret, grant, "code")
    pair.overlap(lambda db: grants.redeem(db, grant, code), lambda db: grants.end(db, grant.id))
    assert pair.rows(tables.oauth_secrets) == pair.rows(tables.keys) == []
    assert pair.overlap(lambda db: keys.suspend(db, "a")) == (None, None)


def test_counts_and_users_make_no_hot_row_and_still_add_up(pair):
    pair.write(users.note, ["ann"])
    record = partial(ended, started_at=times.now() // times.HOUR * times.HOUR)
    pair.overlap(
        lambda db: calls.add(db, record()), lambda db: calls.add_all(db, [record().as_stored()])
    )
    assert not pair.waited
    later = times.now() + times.DAY
    assert pair.overlap(lambda db: calls.merge_counts(db, later, 10)) == (2, 0)
    assert [(row.writer, row.calls) for row in pair.rows(tables.call_counts)] == [("", 2)]


def run(pair, main):
    async def with_database():
        database = Database(pair.url)
        try:
            await main(database)
        finally:
            await database.close()

    asyncio.run(with_database())


def test_a_deadlock_is_tried_again(pair):
    def both(db, first, second):
        lock(db, first)
        time.sleep(0.05)
        lock(db, second)
        add_task(db)

    run(pair, lambda db: asyncio.gather(db.write(both, "a", "b"), db.write(both, "b", "a")))
    assert pair.write(lambda db: db.scalar(select(func.count()).select_from(tables.tasks))) == 2


def test_those_who_wait_for_a_frozen_transaction_hold_up_no_other_user(pair):
    async def main(database):
        with pair.database.transaction_for() as frozen:
            remember(frozen, "Not committed")
            waiting = [database.write(remember, f"Note {n}") for n in range(30)]
            for n in range(5):
                await database.write(remember, f"Note {n}", "bob")
            assert not any(each.done() for each in waiting)
        assert {each["status"] for each in await asyncio.gather(*waiting)} == {"stored"}

    run(pair, main)


def test_a_batch_outlives_a_refused_row_and_one_that_must_wait(pair):
    def keyed(db, key):
        calls.add(db, ended(user=key, key=key, key_index=0))

    async def main(database):
        def add(*keys):
            return [database.write_for(key, partial(keyed, key=key), batched=True) for key in keys]

        outcomes = await asyncio.gather(*add("a", "a", "b"), return_exceptions=True)
        assert sorted(type(each).__name__ for each in outcomes) == ["Conflict", *["NoneType"] * 2]
        with pair.database.transaction_for() as frozen:
            erasures.begin(frozen, "c")
            waiting, other = add("c", "d")
            await other
            assert not waiting.done()
            frozen.rollback()
        await waiting

    run(pair, main)
    assert sorted(row.key for row in pair.rows(tables.calls)) == ["a", "b", "c", "d"]


def test_a_write_outlasts_the_transaction_of_a_replica_that_never_wakes(pair):
    async def main(database):
        with pytest.raises(Unavailable), pair.database.transaction_for() as frozen:
            remember(frozen, "Never committed")
            await database.write(remember, "Waited")

    run(pair, main)
    assert [row.text for row in pair.rows(tables.memories)] == ["Waited"]


def test_a_machine_whose_clock_is_wrong_follows_the_database(pair, monkeypatch):
    right = time.time_ns
    monkeypatch.setattr(times, "_ahead", 0)
    monkeypatch.setattr(time, "time_ns", lambda: right() + 3600 * 10**9)
    pair.write(calls.add, call(due_at=right() // 1000 + times.MINUTE))
    assert pair.write(calls.due, ["running"], 10)
    run(pair, Database.follow_clock)
    assert not pair.write(calls.due, ["running"], 10)


def test_one_worker_has_a_lease_until_it_lets_go_or_is_late(pair, monkeypatch):
    async def main(database):
        leases = [Lease(database, "work") for _ in range(4)]
        taken = await asyncio.gather(*(each.take() for each in leases))
        assert sorted(taken) == [False, False, False, True]
        await leases.pop(taken.index(True)).release()
        assert [await each.take() for each in leases] == [True, False, False]
        later = times.after(11)
        monkeypatch.setattr(times, "now", lambda: later)
        assert [await each.take() for each in reversed(leases)] == [True, False, False]

    run(pair, main)
