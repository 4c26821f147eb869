"""How long every page and list takes in a full database, and what an erasure costs. Linux only.

python -m benchmarks.console [--calls 1000000] [--memories 100000] [--users 100000] [--postgres]
"""

import argparse
import itertools
import json
import os
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import func, literal, select

from benchmarks.recall_scale import cpu_seconds, milliseconds
from benchmarks.scratch import scratch_site
from toolcrib.auth import users
from toolcrib.calls import store as calls
from toolcrib.calls.record import CallRecord, id_at
from toolcrib.core import times
from toolcrib.db.tables import call_counts
from toolcrib.db.tables import calls as table

PROFILES = [f"agent{n}" for n in range(6)]
WORDS = [f"word{n}" for n in range(20_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
BLOCK = 1000
ROUNDS = 5
# Filters that match nothing are here since they read the most.
LISTS = [
    "/approvals",
    "/approvals?show=decided",
    "/inbox",
    "/inbox?status=unread&profile=agent5",
    "/tasks",
    "/tasks?profile=agent0",
    "/tasks?status=failed",
    "/memories",
    "/memories?scope=agent1",
    "/memories?query=word40+word700",
    "/memories?query=word0+word1",
    "/memories?deleted=true",
    "/memories?deleted=true&query=nothing",
    "/calls",
    "/calls?ok=false",
    "/calls?profile=agent0&tool=email",
    "/calls?profile=agent0&tool=echo",
    "/calls?tool=echo&ok=false",
    "/calls?profile=agent1&ok=false",
    "/calls?user=user7",
    "/calls?query=nothing",
    "/calls?since=2020-01-01&until=2020-01-02",
    "/users",
]
PAGES = [
    "/calls?failed=true",
    "/users?query=R99",
    "",
    "?period=month",
    "/pulse",
    "/memory?id=m7",
    "/profiles",
    "/profiles/agent0",
    "/settings",
    "/tools",
    "/user?user=user7",
    "/conversation?profile=agent0&user=user7&conversation=chat7",
]


def sentence():
    return " ".join(random.choices(WORDS, cum_weights=ZIPF, k=16))


def a_call(instant):
    """agent0 makes half of the calls. agent1 makes most others: all echo, and none fails."""
    profile = random.choices(PROFILES, [50, 42, 2, 2, 2, 2])[0]
    tool = "echo" if profile == "agent1" else random.choice(["memory", "task_inbox", "bash"])
    ok = profile == "agent1" or random.random() > 0.1
    entry = CallRecord(profile, tool, {"text": sentence()}, started_at=instant)
    entry.user_id, entry.conversation = f"user{instant % 100}", f"chat{instant % 100}"
    return entry.ended(ok, {"text": sentence()}).as_stored()


def fill_calls(site, count):
    """One block of calls, copied to every part of the last 29 days."""
    start, blocks = times.now() - 29 * times.DAY, count // BLOCK
    with site.database() as db:
        calls.add_all(db, [a_call(start + n) for n in range(BLOCK)])
    with site.database() as db:  # the counts are written as a transaction ends
        first = select(table).where(table.c.id < id_at(start + BLOCK)).subquery()
        for block in range(1, blocks):
            instant = start + block * (29 * times.DAY // blocks)
            head = literal(id_at(instant)[:12])
            new = {"id": head + func.substr(first.c.id, 13), "started_at": literal(instant)}
            copy = select(*(new.get(column.name, column) for column in first.c))
            db.execute(table.insert().from_select(table.c.keys(), copy))
        counts = [dict(row._mapping) for row in db.execute(select(call_counts))]
        hours = range(times.HOUR, 29 * times.DAY, times.HOUR)
        later = [{**row, "hour": row["hour"] + hour} for hour in hours for row in counts]
        db.execute(call_counts.insert(), later)


def fill(site, prefix, count, fields):
    path, start = site.home.root.parent / "rows.jsonl", times.now() - times.DAY
    with path.open("w") as file:
        for n in range(count):
            row = {"id": f"{prefix}{n}", "created_at": times.iso(start + n), **fields(n)}
            print(json.dumps(row), file=file)
    with path.open("rb") as file:
        assert (
            site.http.post("/operator/import", content=file, timeout=None).json()["added"] == count
        )


def fill_all(site, args):
    def agent():
        return random.choice(PROFILES[:5])

    def memory(n):
        gone = {} if n % 1000 else {"deleted_at": "2026-01-01T00:00:00Z"}
        return {"scope": agent(), "text": sentence(), **gone}

    fill(site, "m", args.memories, memory)
    done = {"status": "acknowledged"}
    fill(site, "t", args.memories, lambda n: {"profile": agent(), "task": sentence(), **done})
    fill(site, "i", args.memories // 10, lambda n: {"from": agent(), "subject": sentence()})
    site.stop()
    fill_calls(site, args.calls)
    with site.database() as db:
        for start in range(0, args.users, 500):
            users.note(db, [f"user{n}" for n in range(start, start + 500)])
        if db.dialect.name == "postgresql":
            db.exec_driver_sql("ANALYZE")  # as autovacuum would have by now


def measure(site, paths):
    """The paths take turns, so that a change in the machine's load hits them all."""
    wall, cpu = ({path: [] for path in paths} for _ in range(2))
    for path in paths * ROUNDS:
        start, before = time.perf_counter(), cpu_seconds(site)
        site.http.get(path).raise_for_status()
        wall[path].append((time.perf_counter() - start) * 1000)
        cpu[path].append((cpu_seconds(site) - before) * 1000)
    print(f"{'ms':52} median    best  server CPU")
    for path, took in wall.items():
        median, used = statistics.median(took), statistics.median(cpu[path])
        print(f"{path:52} {median:6.0f} {min(took):7.0f} {used:11.0f}")


def erasure(site, agent):
    def write():
        time.sleep(0.02)
        return milliseconds(agent, "task_inbox.add", task="Water the plants.")

    idle, busy = [write() for _ in range(100)], []
    with ThreadPoolExecutor(1) as pool:
        start, before = time.perf_counter(), cpu_seconds(site)
        erasing = pool.submit(site.http.delete, "/operator/memories/m7", timeout=None)
        while not erasing.done():
            busy.append(write())
    took, cpu = time.perf_counter() - start, cpu_seconds(site) - before
    print(f"erase: {took:.1f} s, server CPU {cpu:.1f} s, {erasing.result().json()}")
    for name, spans in (("before", idle), ("during", busy)):
        print(
            f"a write {name} it: median {statistics.median(spans):.0f} ms, most {max(spans):.0f} ms"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--memories", type=int, default=100_000, help="and as many tasks")
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--postgres", action="store_true", help="use a throwaway cluster")
    args = parser.parse_args()
    random.seed(0)
    with scratch_site(args.postgres) as site:
        *_, agent = (site.agent(name, require_approval=["echo"]) for name in PROFILES)
        fill_all(site.start(), args)
        site.start().http.post("/console/login", data={"key": site.key})
        held = [agent.ok("echo", message=sentence())["call_id"] for _ in range(100)]
        pages = [f"/console{path}" for path in (*PAGES, *LISTS, f"/calls/{held[0]}")]
        lists = [
            f"/operator{path}" for path in (*LISTS, "/calls?limit=1000", "/memories?limit=1000")
        ]
        measure(site, ["/healthz", *pages, *lists])
        erasure(site, agent)
        print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
