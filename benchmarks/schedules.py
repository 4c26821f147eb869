"""What scheduled tasks cost while they wait, and how soon one is handed out when it is due.

python -m benchmarks.schedules [--tasks 1000000] [--postgres]
"""

import argparse
import time
from contextlib import ExitStack
from statistics import median

from benchmarks import load
from benchmarks.scratch import scratch_site
from toolcrib.core import times
from toolcrib.db import insert_all
from toolcrib.db.tables import tasks
from toolcrib.features.tasks.store import Draft, queues

IDLE_SECONDS = 15


def fill(site, count):
    """Ten for each user, due from tomorrow on. Half of them repeat."""
    site.run("keys", "list")
    for start in range(0, count, 20_000):
        rows = [
            Draft("assistant", "assistant", "Remind me", f"user {n // 10}").row("scheduled")
            | {"due_at": times.after(86_400 + n), "repeat": "0 9 * * *" if n % 2 else None}
            for n in range(start, min(start + 20_000, count))
        ]
        with site.database() as db:
            insert_all(db, tasks, rows)
    with site.database() as db:
        if db.dialect.name == "postgresql":  # as autovacuum would have by now
            db.exec_driver_sql("ANALYZE")


def seconds(work, *args):
    began = time.perf_counter()
    work(*args)
    return time.perf_counter() - began


def take(agent):
    agent.ok("task_inbox.add", task="Now")
    began = time.perf_counter()
    assert agent.ok("task_inbox.next")["status"] == "found"
    return time.perf_counter() - began


def lateness(agent, delay):
    due = agent.ok("task_inbox.add", task="Soon", in_seconds=delay)["due_at"]
    assert agent.ok("task_inbox.next", wait_seconds=10)["status"] == "found"
    return (times.now() - times.parse(due)) / times.SECOND


def count_queues(site):
    with site.database() as db:
        return median(seconds(queues, db) for _ in range(5))


def report(name, small, large):
    print(f"{name:24} {large * 1000:7.2f} ms / {small * 1000:7.2f} ms = {large / small:.2f}")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        sites = [stack.enter_context(scratch_site(options.postgres)) for _ in range(2)]
        for site, count in zip(sites, (1000, options.tasks), strict=True):
            fill(site, count)
        agents = [site.start().agent("assistant", per_user=True) for site in sites]
        agents = [agent.as_user("user 7") for agent in agents]
        rounds = [[take(agent) for agent in agents] for _ in range(300)]
        report("next, median", *map(median, zip(*rounds, strict=True)))
        before = [load.cpu_seconds(site.process.pid) for site in sites]
        time.sleep(IDLE_SECONDS)
        after = [load.cpu_seconds(site.process.pid) for site in sites]
        idle = ((b - a) / IDLE_SECONDS for a, b in zip(before, after, strict=True))
        report("idle, CPU a second", *idle)
        report("counting the queues", *map(count_queues, sites))
        late = [lateness(agents[1], 0.1 + n / 100) for n in range(20)]
        print(f"a long poll is late by {median(late):.2f} s, and at most {max(late):.2f} s")


if __name__ == "__main__":
    main()
