"""What many keys and users cost: a server with 100,000 beside one with 10.

python -m benchmarks.keys [--keys 100000] [--postgres]
"""

import argparse
import random
import time
from contextlib import ExitStack
from statistics import median

import psutil

from benchmarks.scratch import scratch_site
from toolcrib.auth import keys, users
from toolcrib.core import times
from toolcrib.db import insert_all, tables

ROUNDS = 5
REQUESTS = 120


def fill(site, count):
    """One key for each user. Returns the keys."""
    site.agent("assistant")
    site.run("keys", "list")
    made = {f"user-{number:06}": keys.generate() for number in range(count)}
    same = {"kind": "user", "name": "assistant", "created_at": times.now()}
    rows = [
        {"id": f"{number:08x}", "user_id": user, "digest": keys.hashed(key), **same}
        for number, (user, key) in enumerate(made.items())
    ]
    with site.database() as db:
        insert_all(db, tables.keys, rows)
        users.note(db, made)
    return list(made.values())


def requests(site, made):
    def echo(key, status):
        headers = {"Authorization": f"Bearer {key}"}
        path = "/profiles/assistant/tools/echo"
        assert site.http.post(path, json={"message": "x"}, headers=headers).status_code == status

    def list_users():
        prefix = f"user-{random.randrange(len(made)):06}"[:-1]
        assert len(site.get("/operator/users", prefix=prefix)["items"]) == 10

    return {
        "echo, with any user's key": lambda: echo(random.choice(made), 200),
        "a wrong key": lambda: echo(keys.generate(), 401),
        "ten users, by prefix": list_users,
        "the newest ten keys": lambda: site.get("/operator/keys", limit=10),
    }


def cpu_ms(site, request):
    """The server's CPU time for one request, its background work included."""
    server = psutil.Process(site.process.pid)
    before = sum(server.cpu_times()[:2])
    for _ in range(REQUESTS):
        request()
    time.sleep(0.1)  # the log's backlog
    return (sum(server.cpu_times()[:2]) - before) / REQUESTS * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=100_000)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    random.seed(0)
    with ExitStack() as stack:
        sites, figures = {}, {}
        for count in (10, options.keys):
            site = stack.enter_context(scratch_site(options.postgres))
            sites[site] = requests(site, fill(site, count))
            server = psutil.Process(site.start().process.pid)
            figures["CPU to start, s", site] = [sum(server.cpu_times()[:2])]
            figures["memory, MB", site] = [server.memory_info().rss / 1e6]
        for _ in range(ROUNDS):
            for site, kinds in sites.items():
                for name, request in kinds.items():
                    figures.setdefault((f"{name}, ms", site), []).append(cpu_ms(site, request))
    print(f"{'':32}{10:>9}{options.keys:>9}{'ratio':>9}")
    for name in dict.fromkeys(name for name, _ in figures):
        few, many = (median(figures[name, site]) for site in sites)
        print(f"{name:32}{few:9.2f}{many:9.2f}{many / few:9.2f}")


if __name__ == "__main__":
    main()
