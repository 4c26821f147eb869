"""What a user's calls cost among 100,000 users, beside their cost among 10. Linux and SQLite.

    python -m benchmarks.users fill FOLDER [--users 100000]
    python -m benchmarks.users time FOLDER [--calls 300]
    python -m benchmarks.users memory FOLDER [--calls 10000]

Each user has 20 memories and a pending task, and a shared scope has 200 memories. The stored
vectors are random, and queries go through the real model. Each call is for a random user, so among
100,000 nearly every search has to load its scope. `fill` writes 3.4 GB.
"""

import argparse
import random
import sqlite3
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from benchmarks.recall import METHODS, MODEL
from benchmarks.recall_scale import DIMENSIONS, megabytes
from tests.harness import Agent, Site, eventually
from toolcrib.db import Database
from toolcrib.db.migrate import migrate
from toolcrib.db.rows import digest
from toolcrib.features.memory import keyword
from toolcrib.features.memory.scopes import Scope

PROFILE, FEW, NOTES_EACH, SHARED_NOTES = "support", 10, 20, 200
VERBS = ["asked about", "ordered", "returned", "complained about", "prefers", "paid for"]
THINGS = ["invoice", "router", "parcel", "refund", "plan", "warranty", "cable", "account"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
TEXTS = [
    f"The customer {verb} the {thing} on {day}, under reference {number}."
    for number in range(100, 120)
    for verb in VERBS
    for thing in THINGS
    for day in DAYS
]

# Each user's notes lie far apart, as they would after months of use.
_MEMORIES = """
INSERT INTO memories (id, version, revision, scope, scope_key, user_id, category, tags, tier,
    created_at, erased, digest, text, terms, embedded_by)
SELECT printf('%020x', place * 10000000 + s.n), 1, place * 10000000 + s.n + 1, scope, scope_key,
    user_id, 'other', '[]', 'canon', place, 0, digest, text, terms, :model
FROM places CROSS JOIN scopes AS s CROSS JOIN notes
WHERE place < size AND notes.n = (s.n * 7919 + place * 251) % :texts"""
_REST = """
INSERT INTO memory_scopes (scope_key, scope, user_id, epoch)
SELECT scope_key, scope, user_id, '' FROM scopes;
INSERT INTO vectors (seq, model, digest, data)
SELECT seq, embedded_by, digest, vector FROM memories CROSS JOIN notes USING (digest);
INSERT INTO tasks (id, profile, sender, user_id, task, status, attempt, created_at)
SELECT 'task' || n, scope, scope, user_id, 'Call back.', 'pending', 0, n FROM scopes
WHERE user_id IS NOT NULL;"""


class User(Agent):
    def __init__(self, site, number):
        super().__init__(site, PROFILE)
        self._header = {"Toolcrib-User": f"user{number}"}

    def post(self, tool, body, headers=None, **options):
        return super().post(tool, body, self._header, **options)

    def milliseconds(self, tool, **arguments):
        start = time.perf_counter()
        result = self.ok(tool, **arguments)
        return 1000 * (time.perf_counter() - start), result


def fill(folder, users):
    """In SQL, since 2,000,000 adds would take hours. Vectors are random, and no versions kept."""
    site = Site(folder)
    site.agent(PROFILE, per_user=True, memory={"scopes": ["shared"]})
    migrate(database := Database(site.database_url))
    database.engine.dispose()
    made = np.random.default_rng(0).standard_normal((len(TEXTS), DIMENSIONS))
    made = (made / np.linalg.norm(made, axis=1, keepdims=True)).astype("<f2")
    notes = [
        (n, text, digest(text), keyword.terms_of(text), made[n].tobytes())
        for n, text in enumerate(TEXTS)
    ]
    sizes = {Scope(PROFILE, f"user{n}"): NOTES_EACH for n in range(users)}
    scopes = [
        (n, scope.name, scope.user, scope.key, size)
        for n, (scope, size) in enumerate([*sizes.items(), (Scope("shared"), SHARED_NOTES)])
    ]
    with closing(sqlite3.connect(site.home.database)) as db:
        db.executescript(
            """PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000;
            CREATE TEMP TABLE notes (
                n INTEGER PRIMARY KEY, text, digest TEXT UNIQUE, terms, vector);
            CREATE TEMP TABLE scopes (n, scope, user_id, scope_key, size);
            CREATE TEMP TABLE places (place)"""
        )
        db.executemany("INSERT INTO notes VALUES (?, ?, ?, ?, ?)", notes)
        db.executemany("INSERT INTO scopes VALUES (?, ?, ?, ?, ?)", scopes)
        db.executemany("INSERT INTO places VALUES (?)", zip(range(SHARED_NOTES)))
        listed = "SELECT name, sql FROM sqlite_master WHERE sql LIKE '%INDEX % ON memories %'"
        indexes = dict(db.execute(listed))
        db.executescript("".join(f"DROP INDEX {name};" for name in indexes))
        db.execute(_MEMORIES, {"model": MODEL, "texts": len(TEXTS)})
        db.executescript(";".join([*indexes.values(), _REST]))


def started(stack, folder, method):
    """The server, and how many users it has."""
    site = Site(folder, settings={"tool_config": {"memory": METHODS[method]}})
    with closing(sqlite3.connect(site.home.database)) as db:
        (users,) = db.execute("SELECT count(user_id) FROM memory_scopes").fetchone()
    stack.callback(site.stop)
    return site.start(), users


def search(user, retrieval):
    """The time of one search, or None if it was not yet answered that way."""
    query = f"when did the customer ask about the {random.choice(THINGS)}?"
    took, found = user.milliseconds("memory.search", query=query)
    return took if (found["retrieval"], found["count"]) == (retrieval, 10) else None


def next_task(user):
    user.ok("task_inbox.add", task="Call back.")
    took, result = user.milliseconds("task_inbox.next")
    assert result["task"]["task"] == "Call back."
    return took


def compare(folder, calls):
    """The two servers take turns, so that a change in the machine's load hits both."""
    with ExitStack() as stack:
        servers = [started(stack, folder / name, "keyword") for name in ("few", "many")]
        print(f"| Median ms | {FEW} users | {servers[1][1]:,} users | Ratio |\n|---|---|---|---|")

        def row(name, call):
            turns = [[call(User(s, random.randrange(n))) for s, n in servers] for _ in range(calls)]
            few, many = map(statistics.median, zip(*turns, strict=True))
            print(f"| {name} | {few:.1f} | {many:.1f} | {many / few:.2f} |", flush=True)

        row("`echo`", lambda user: user.milliseconds("echo", message="hello")[0])
        row("`task_inbox.next`", next_task)
        row("`memory.search`, by keyword", lambda user: search(user, "keyword"))
        for site, _ in servers:
            site.write_settings({"tool_config": {"memory": METHODS["default"]}})
            eventually(lambda site=site: search(User(site, 0), "hybrid"), 600)
        row("`memory.search`", lambda user: search(user, "hybrid"))


def memory(folder, calls):
    with ExitStack() as stack:
        site, users = started(stack, folder / "many", "default")
        eventually(lambda: search(User(site, 0), "hybrid"), 600)
        chosen = (User(site, n) for n in random.sample(range(users), min(calls, users)))
        clients = stack.enter_context(ThreadPoolExecutor(4))
        for done, took in enumerate(clients.map(lambda user: search(user, "hybrid"), chosen), 1):
            assert took
            if done % 1000 == 0:
                print(f"{done} users searched: peak {megabytes(site, 'VmHWM'):.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("step", choices=["fill", "time", "memory"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--calls", type=int)
    args = parser.parse_args()
    random.seed(0)
    if args.step == "fill":
        fill(args.folder / "few", FEW)
        fill(args.folder / "many", args.users)
    elif args.step == "time":
        compare(args.folder, args.calls or 300)
    else:
        memory(args.folder, args.calls or 10_000)


if __name__ == "__main__":
    main()
