"""Random runs of the queue and the memory store, each step checked against a plain reference."""

import asyncio
import itertools
from dataclasses import dataclass

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.faults.load import LONG
from toolcrib import Caller
from toolcrib.app import create_service
from toolcrib.calls.call import Call
from toolcrib.core import times
from toolcrib.core.profile import Profile
from toolcrib.db import tables
from toolcrib.db.migrate import migrate

# Shrinking a failure takes five minutes, and leaves it hardly shorter.
RUNS = settings(max_examples=300 if LONG else 10, phases=[Phase.generate])
LEASE, ATTEMPTS = 60, 2
who = st.sampled_from(["ann", "bob"])
picks = st.integers(0, 20)


@pytest.fixture
def world(new_site, new_database, monkeypatch):
    """The pipeline with no background work, on a clock that moves only when it is told to."""
    site = new_site(new_database())
    site.agent("ann"), site.agent("bob")
    monkeypatch.setenv("TOOLCRIB_DATABASE_URL", site.database_url)
    service = create_service(site.home)
    migrate(service.db)

    class World:
        now, numbers, db = times.now(), itertools.count(), service.db

        def call(profile, tool, action, /, **arguments):
            call = Call(Caller(profile.id), profile, tool, {"action": action, **arguments})
            return runner.run(service.pipeline.call(call)).result

    monkeypatch.setattr(times, "now", lambda: World.now)
    with asyncio.Runner() as runner:
        yield World
        runner.run(service.db.close())


@dataclass
class Task:
    id: str
    sender: str
    receiver: str
    status: str = "pending"
    attempt: int = 0
    until: int = 0

    def put_back(self):
        self.status = "failed" if self.attempt >= ATTEMPTS else "pending"


class Queue(RuleBasedStateMachine):
    """Ann leases her tasks, and Bob takes his for good."""

    def __init__(self, world):
        super().__init__()
        self.world, self.tasks = world, []
        with world.db.transaction() as db:
            db.execute(tables.tasks.delete())

    def call(self, me, action, **arguments):
        rules = {"lease_seconds": LEASE if me == "ann" else 0, "max_attempts": ATTEMPTS}
        profile = Profile(id=me, allowed_tools=["*"], tasks=rules)
        return self.world.call(profile, "task_inbox", action, **arguments)

    @rule(me=who, to=who)
    def add(self, me, to):
        self.tasks.append(Task(self.call(me, "add", task="work", profile=to)["id"], me, to))

    @rule(seconds=st.sampled_from([1, LEASE, LEASE + 1]))
    def wait(self, seconds):
        self.world.now += seconds * times.SECOND

    @rule(me=who)
    def next(self, me):
        for task in self.tasks:
            if task.status == "leased" and task.until < self.world.now:
                task.put_back()
        found = self.call(me, "next").get("task")
        if mine := [each for each in self.tasks if (each.receiver, each.status) == (me, "pending")]:
            task = mine[0]
            task.status = "leased" if me == "ann" else "done"
            task.attempt, task.until = task.attempt + 1, self.world.now + LEASE * times.SECOND
            assert (found["id"], found["attempt"]) == (task.id, task.attempt)
        else:
            assert found is None

    @precondition(lambda self: self.tasks)
    @rule(me=who, pick=picks, step=st.sampled_from(["ack", "extend", "fail", "retry"]))
    def settle(self, me, pick, step):
        task = self.tasks[pick % len(self.tasks)]
        failing = {"reason": "No", "retry": step == "retry"} if step in ("fail", "retry") else {}
        request = {"action": "fail" if failing else step, "task_id": task.id, **failing}
        rehearsed = self.call(me, **request, dry_run=True)
        self.lists_agree()
        result = self.call(me, **request)
        rehearsed.pop("dry_run", None)
        assert rehearsed == result
        error = None
        if me != task.receiver:
            error = "PERMISSION_DENIED" if me == task.sender else "NOT_FOUND"
        elif step == "ack":
            task.status = "acknowledged"
        elif step == "extend" and task.status in ("leased", "done"):
            task.until = self.world.now + LEASE * times.SECOND
        elif step == "extend" or task.status == "acknowledged":
            error = "CONFLICT"
        elif step == "retry" and task.status != "failed":
            task.put_back()
        else:
            task.status = "failed"
        assert result.get("error") == error

    @invariant()
    def lists_agree(self):
        for me in ("ann", "bob"):
            listed = self.call(me, "list", limit=100)["tasks"]
            mine = [task for task in reversed(self.tasks) if me in (task.sender, task.receiver)]
            assert [(each["id"], each["status"], each["attempt"]) for each in listed] == [
                (task.id, task.status, task.attempt) for task in mine
            ]


@dataclass
class Note:
    id: str
    scope: str
    text: str
    tags: list[str]
    topic: str | None
    version: int = 1
    live: bool = True


WORDS = ["otter", "violin", "東京", "glacier"]
texts = st.lists(st.sampled_from(WORDS), min_size=1, max_size=2).map(" ".join)
tags = st.sampled_from([["red"], ["red", "50%"], ["5_%"]])


class Memory(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world, self.notes, self.run = world, [], next(world.numbers)

    def scopes(self, me):
        return [f"shared-{self.run}", f"{me}-{self.run}"]

    def call(self, me, action, **arguments):
        profile = Profile(id=me, allowed_tools=["*"], memory={"scopes": self.scopes(me)})
        return self.world.call(profile, "memory", action, **arguments)

    def seen_by(self, me):
        return [note for note in self.notes if note.live and note.scope in self.scopes(me)]

    @rule(me=who, own=st.booleans(), text=texts, tags=tags, topic=st.sampled_from([None, "t"]))
    def add(self, me, own, text, tags, topic):
        scope = self.scopes(me)[own]
        result = self.call(me, "add", text=text, scope=scope, tags=tags, topic_id=topic)
        there = [note for note in self.seen_by(me) if note.scope == scope]
        on_topic = [note for note in there if topic and note.topic == topic]
        if twins := [note.id for note in on_topic or there if note.text == text]:
            assert (result["status"], result["id"] in twins) == ("duplicate", True)
        elif on_topic:
            (note,) = on_topic
            note.text, note.tags, note.version = text, tags, note.version + 1
            assert (result["status"], result["id"]) == ("stored", note.id)
        else:
            assert result["status"] == "stored"
            self.notes.append(Note(result["id"], scope, text, tags, topic))

    @precondition(lambda self: self.notes)
    @rule(
        me=who,
        pick=picks,
        change=st.fixed_dictionaries({"text": texts}) | st.just({"tags": ["red"]}),
    )
    def update(self, me, pick, change):
        note = self.notes[pick % len(self.notes)]
        result = self.call(me, "update", memory_id=note.id, **change)
        if note in self.seen_by(me):
            vars(note).update(change, version=note.version + 1)
            assert result["version"] == note.version
        else:
            assert result["error"] == "NOT_FOUND"

    @precondition(lambda self: self.notes)
    @rule(me=who, chosen=st.lists(picks, max_size=2))
    def delete(self, me, chosen):
        ids = [self.notes[pick % len(self.notes)].id for pick in chosen]
        gone = [note for note in self.seen_by(me) if note.id in ids]
        deleted = self.call(me, "bulk_delete", memory_ids=ids)["deleted"]
        assert sorted(deleted) == sorted(note.id for note in gone)
        for note in gone:
            note.live = False

    @rule(me=who, word=st.sampled_from(WORDS), wanted=st.none() | tags)
    def search(self, me, word, wanted):
        found = self.call(me, "search", query=word, tags=wanted, limit=100)["memories"]
        assert sorted(each["id"] for each in found) == sorted(
            note.id
            for note in self.seen_by(me)
            if word in note.text and (wanted is None or {*wanted} & {*note.tags})
        )

    @invariant()
    def pages_agree(self):
        for me in ("ann", "bob"):
            page = self.call(me, "recall", limit=4)
            listed = page["memories"]
            while page["next"]:
                page = self.call(me, "recall", limit=4, cursor=page["next"])
                listed += page["memories"]
            assert [(each["id"], each["text"], each["tags"]) for each in listed] == [
                (note.id, note.text, note.tags) for note in reversed(self.seen_by(me))
            ]


@pytest.mark.parametrize("machine", [Queue, Memory])
def test_it_does_what_the_reference_does(world, machine):
    run_state_machine_as_test(lambda: machine(world), settings=RUNS)
