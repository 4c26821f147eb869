"""What size and time do to the service.

python -m benchmarks.growth size [--rows 1000000]    the queue, large beside small
python -m benchmarks.growth soak [--minutes 10]      memory, descriptors and the WAL under load
python -m benchmarks.growth import [--rows 1000000]  time and memory of importing a vault
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median

import psutil

from benchmarks import load
from tests.harness import TOOLCRIB, Site
from toolcrib.calls import store as calls
from toolcrib.calls.record import CallRecord
from toolcrib.core import times
from toolcrib.db import insert_all
from toolcrib.db.rows import new_id
from toolcrib.db.tables import tasks

WORDS = [f"{a}{b}{c}" for a in "bdfgklmprst" for b in "aeiou" for c in ("n", "l", "ter", "mo", "x")]


def caller(site):
    def request(tool, key=None, **arguments):
        headers = {
            "Authorization": f"Bearer {site.key}",
            **({"Idempotency-Key": key} if key else {}),
        }
        return load.request(f"/profiles/assistant/tools/{tool}", arguments, headers)

    return request


def result_of(body):
    reply = json.loads(body)
    assert reply["ok"], reply
    return reply["result"]


def fill(site, rows):
    """Half of the tasks wait in the queue that is measured, and half are finished."""
    site.run("keys", "list")
    for start in range(0, rows, 20_000):
        instants = [times.now() - times.DAY + n for n in range(start, min(start + 20_000, rows))]
        task = {"profile": "assistant", "sender": "coder", "task": "An old task", "attempt": 0}
        old = [
            {
                **task,
                "id": new_id(),
                "created_at": at,
                "status": ("pending", "acknowledged")[at % 2],
            }
            for at in instants
        ]
        entries = (CallRecord("assistant", "echo", {}, started_at=at) for at in instants)
        with site.database() as db:
            insert_all(db, tasks, old)
            calls.add_all(db, [entry.ended(True, "hello").as_stored() for entry in entries])


def size(scratch, options):
    took = {rows: {"add": [], "next": [], "ack": []} for rows in (1000, options.rows)}
    with ExitStack() as stack:
        sites = {rows: Site(scratch / str(rows)) for rows in took}
        for rows, site in sites.items():
            site.run("init")
            fill(site, rows)
            stack.callback(site.start().stop)

        def script(rows):
            request = caller(sites[rows])

            def timed(action, **arguments):
                sent = time.perf_counter()
                result = result_of((yield request("task_inbox", action=action, **arguments)))
                took[rows][action].append(time.perf_counter() - sent)
                return result

            while True:
                yield from timed("add", task="A new task")
                task = (yield from timed("next"))["task"]
                yield from timed("ack", task_id=task["id"])

        for _ in range(8):
            for rows, site in sites.items():
                load.run(
                    site.http.base_url.port, site.process.pid, lambda r=rows: script(r), 0.5, 1
                )
    for action in ("add", "next", "ack"):
        small, large = (median(took[rows][action]) * 1000 for rows in took)
        print(f"{action:5} {large:.2f} ms / {small:.2f} ms = {large / small:.2f}")


def soak(scratch, options):
    site = Site(scratch / "home")
    site.run("init")
    request, numbers = caller(site.start()), count()

    def script():
        while True:
            text = " ".join(random.choices(WORDS, k=8)) + f" {next(numbers)}"
            result_of((yield request("echo", message=text)))
            result_of((yield request("task_inbox", key=text, action="add", task=text)))
            if task := result_of((yield request("task_inbox", action="next"))).get("task"):
                result_of((yield request("task_inbox", action="ack", task_id=task["id"])))
            stored = result_of((yield request("memory", action="add", text=text)))
            result_of((yield request("memory", action="search", query=text)))
            result_of((yield request("memory", action="delete", memory_id=stored["id"])))
            result_of((yield request("directives", action="search", query="mail")))
            assert b"TOOL_NOT_ALLOWED" in (yield request("bash", command="true"))

    try:
        pid, wal = site.process.pid, Path(f"{site.home.database}-wal")
        for minute in range(1, options.minutes + 1):
            done = load.run(site.http.base_url.port, pid, script, 60)
            memory, open_files = load.resident_mb(pid), psutil.Process(pid).num_fds()
            print(
                f"minute {minute:2}: {done.per_second:5.0f} calls/s, {memory:4.0f} MB, "
                f"{open_files} descriptors, WAL {wal.stat().st_size / 2**20:.1f} MB"
            )
    finally:
        site.stop()


def import_(scratch, options):
    random.seed(0)
    with (scratch / "vault.jsonl").open("w") as file:
        for _ in range(options.rows):
            row = {"id": f"{random.getrandbits(48):012x}", "version": 1, "scope": "shared"}
            text = " ".join(random.choices(WORDS, k=12))
            more = {"created_at": "2026-02-01T09:00:00-06:00", "tags": ["a"], "text": text}
            file.write(json.dumps(row | more) + "\n")
    site, began = Site(scratch / "home"), time.monotonic()
    command = [*TOOLCRIB, "import", scratch / "vault.jsonl", "--home", site.home.root]
    process = subprocess.Popen(command, env=site.env)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"{time.monotonic() - began:.0f} s, at most {usage.ru_maxrss / 1024:.0f} MB")


def main():
    runs = {"size": size, "soak": soak, "import": import_}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=runs)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--minutes", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs[options.what](Path(scratch), options)


if __name__ == "__main__":
    main()
