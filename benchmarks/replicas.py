"""Durable writes on a PostgreSQL that is some way off: beside pgbench, and an older release.

python -m benchmarks.replicas [--seconds 3] [--old CHECKOUT] [rates scaling frozen failing]
"""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import re
import secrets
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import psycopg
import uvloop
from sqlalchemy import make_url

from benchmarks import load
from tests.harness import Site, in_parallel
from tests.postgres import Cluster
from toolcrib.cli.options import opened

NEAR, FAR = 0.002, 0.04
USERS = 64

# What a program with no service in between would send for the same rows, on the same tables.
_ID = "md5(random()::text)"
_CALL = f"""INSERT INTO calls (id, profile, tool, action, state, ok, denied, started_at, user_id)
    VALUES ({_ID}, 'busy', 'tool', 'action', 'done', true, false, 0, :client_id);"""
_EVENT = f"""INSERT INTO events (kind, id, profile, user_id, details, at)
    VALUES ('task', {_ID}, 'busy', :client_id, '{{}}', 0);"""
PGBENCH = {
    "task_inbox.add": f"""BEGIN;
        INSERT INTO tasks (id, profile, task, status, attempt, created_at, user_id)
        VALUES ({_ID}, 'busy', 'Work', 'pending', 0, 0, :client_id); {_EVENT} {_CALL} COMMIT;""",
    "next and ack": f"""BEGIN;
        UPDATE tasks SET status = 'leased' WHERE seq = (
            SELECT seq FROM tasks WHERE user_id = :client_id::text AND profile = 'busy'
            AND status = 'pending' ORDER BY created_at, seq LIMIT 1 FOR UPDATE SKIP LOCKED);
        {_CALL} COMMIT; BEGIN;
        UPDATE tasks SET status = 'acknowledged'
        WHERE user_id = :client_id::text AND profile = 'busy' AND status = 'leased';
        {_EVENT} {_CALL} COMMIT;""",
    "memory.add": f"""BEGIN; SELECT pg_advisory_xact_lock(:client_id);
        SELECT id FROM memories WHERE digest = 'new' AND scope_key = :client_id::text;
        INSERT INTO memory_versions (id, version, digest, line) VALUES ({_ID}, 1, {_ID}, '{{}}');
        INSERT INTO memories (id, version, revision, scope, scope_key, category, tags, tier,
            created_at, erased, digest, text, terms)
        VALUES ({_ID}, 1, 1, 'busy', :client_id, '', '[]', '', 0, false, {_ID}, 'Late', 'late');
        {_CALL} COMMIT;""",
}


class Relay(asyncio.Protocol):
    def __init__(self, delay, other=None):
        self.delay, self.other = delay, other

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if self.delay.value:
            asyncio.get_running_loop().call_later(self.delay.value, self.send, data)
        else:
            self.send(data)

    def send(self, data):
        if not self.other.transport.is_closing():
            self.other.transport.write(data)

    def connection_lost(self, error):
        asyncio.get_running_loop().call_later(FAR, self.other.transport.close)


def delay_replies(listener, target, delay):
    """A TCP proxy on loopback that holds back what the server sends."""

    async def serve():
        loop, at_once = asyncio.get_running_loop(), multiprocessing.RawValue("d", 0)
        listener.setblocking(False)
        while True:
            client, _ = await loop.sock_accept(listener)
            replies = Relay(delay, requests := Relay(at_once))
            requests.other = replies
            await loop.create_connection(lambda: replies, "127.0.0.1", target)  # noqa: B023
            await loop.connect_accepted_socket(lambda: requests, client)

    uvloop.run(serve())


def call(site, user, tool, **body):
    headers = {"Authorization": f"Bearer {site.key}", "Toolcrib-User": user}
    return load.request(f"/profiles/busy/tools/{tool}", body, headers)


def adding_tasks(site, user):
    return load.repeating(call(site, user, "task_inbox", action="add", task="Work"), b'"added"')


def taking_tasks(site, user):
    while True:
        task = json.loads((yield call(site, user, "task_inbox", action="next")))["result"]["task"]
        reply = yield call(site, user, "task_inbox", action="ack", task_id=task["id"])
        assert b'"acknowledged"' in reply, reply


def adding_memories(site, user):
    while True:
        text = f"Order {secrets.token_hex(8)} is late."
        reply = yield call(site, user, "memory", action="add", text=text)
        assert b'"stored"' in reply, reply


def failing(site, user):
    return load.repeating(call(site, user, "task_inbox", action="ack", task_id="0"), b"NOT_FOUND")


LOADS = {
    "task_inbox.add": adding_tasks,
    "next and ack": taking_tasks,
    "memory.add": adding_memories,
}


def clients(sites, script, count=USERS, name="user"):
    return [(s, script(s, f"{name}{n}")) for n, s in zip(range(count), itertools.cycle(sites))]


async def start(some, seconds):
    loop, until = asyncio.get_running_loop(), time.monotonic() + seconds
    made = []
    for site, script in some:
        made.append(client := load.Connection(script, until))
        await loop.create_connection(lambda c=client: c, "127.0.0.1", site.http.base_url.port)
    return made


def measure(counted, seconds, beside=()):
    """Calls a second of the `counted` clients, and how busy the machine's cores were."""

    async def main():
        began = time.monotonic()
        made = await start([*counted, *beside], seconds)
        counts = await asyncio.gather(*(each.done for each in made))
        return sum(counts[: len(counted)]) / (time.monotonic() - began)

    psutil.cpu_percent()
    return uvloop.run(main()), psutil.cpu_percent()


def cpu_of(sites):
    return sum(load.cpu_seconds(site.process.pid) for site in sites)


class Bench:
    def __init__(self, stack, seconds):
        self.seconds, self.cluster = seconds, Cluster()
        stack.callback(self.cluster.remove)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=256))
        self.delay = multiprocessing.RawValue("d", NEAR)
        arguments = self.listener, self.cluster.port, self.delay
        (proxy := multiprocessing.Process(target=delay_replies, args=arguments)).start()
        stack.callback(proxy.kill)

    def new_database(self):
        direct = make_url(self.cluster.new_database())
        return str(direct.set(port=self.listener.getsockname()[1]))

    @contextmanager
    def replicas(self, count, url, env):
        """With a home each, and nothing in common but the database."""
        env = {**env, "TOOLCRIB_OPERATOR_KEY": secrets.token_hex(20)}
        sites = [Site(self.folder / secrets.token_hex(4), url, env=env) for _ in range(count)]
        try:
            for site in sites:
                site.agent("busy", per_user=True)
            in_parallel(lambda n: sites[n].start(), count)
            measure(clients(sites, adding_memories, 16) + clients(sites, adding_tasks), 1)
            yield sites
        finally:
            in_parallel(lambda n: sites[n].stop(), count)

    def pgbench(self):
        with opened(url := self.new_database()), psycopg.connect(url, autocommit=True) as db:
            began = time.perf_counter()
            for _ in range(200):
                db.execute("SELECT 1")
            print(f"A round trip takes {(time.perf_counter() - began) * 5:.1f} ms.")
        for name, script in PGBENCH.items():
            (file := self.folder / "script.sql").write_text(script.replace(";", ";\n"))
            options = ["-n", f"-c{USERS}", f"-T{round(self.seconds)}", f"-f{file}", url]
            shown = subprocess.check_output(
                [self.cluster.programs / "pgbench", *options], text=True
            )
            print(f"pgbench, {name}: {float(re.search('tps = ([0-9.]+)', shown)[1]):,.0f} a second")

    def rates(self, label, sites):
        measure(clients(sites, adding_tasks), self.seconds)  # for `next` to take
        for (name, script), count in itertools.product(LOADS.items(), (1, 4)):
            spent, began = -cpu_of(sites[:count]), time.monotonic()
            rate, busy = measure(clients(sites[:count], script), self.seconds)
            share = (spent + cpu_of(sites[:count])) / (time.monotonic() - began)
            rate /= 2 if script is taking_tasks else 1
            print(
                f"{label}, {name}, {count} of 4: {rate:,.0f} a second, cores {busy:.0f}% busy,",
                end=" ",
            )
            print(f"{share / rate * 1000:.1f} ms of the replicas' CPU for each")

    def scaling(self, label, sites):
        self.delay.value = FAR
        rates = [measure(clients(sites[:n], adding_memories, 32 * n), self.seconds) for n in (1, 4)]
        self.delay.value = NEAR
        (one, _), (four, busy) = rates
        print(
            f"{label}, memory.add {FAR * 1000:.0f} ms away: {one:,.0f} a second on one replica, "
            f"{four:,.0f} on four ({four / one:.1f} times), cores {busy:.0f}% busy"
        )

    def frozen(self, label, sites):
        """One replica stops in the midst of its writes. Half of the other's users are its too."""

        async def count(made):
            before = sum(each.count for each in made)
            await asyncio.sleep(2)
            return (sum(each.count for each in made) - before) / 2

        async def main():
            theirs = await start(clients(sites[:2], adding_memories, 32, "both"), 6)
            theirs += await start(clients(sites[1::-1], adding_memories, 32, "both"), 6)
            others = await start(clients(sites[1:2], adding_memories, 32, "apart"), 6)
            await asyncio.sleep(1)
            before = await count(others)
            sites[0].process.send_signal(signal.SIGSTOP)
            try:
                await asyncio.sleep(0.3)
                return before, await count(others)
            finally:
                sites[0].process.send_signal(signal.SIGCONT)
                await asyncio.gather(
                    *(each.done for each in theirs + others), return_exceptions=True
                )

        before, during = uvloop.run(main())
        print(f"{label}, others' memory.add: {before:,.0f} a second, {during:,.0f} in a freeze")

    def failing(self, label, sites):
        def beside(script):
            four = clients(sites[:1], script, 4, "neighbour")
            return measure(clients(sites[:1], adding_tasks), self.seconds / 2, four)[0]

        good, bad, bad_again, good_again = map(
            beside, (adding_tasks, failing, failing, adding_tasks)
        )
        print(
            f"{label}, task_inbox.add beside four loops: {(good + good_again) / 2:,.0f} a second "
            f"if those succeed, {(bad + bad_again) / 2:,.0f} if they fail"
        )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--old", type=Path, help="A checkout of the release to compare with.")
    parser.add_argument("parts", nargs="*", default=["rates", "scaling", "frozen", "failing"])
    options = parser.parse_args()
    releases = {"old": {"PYTHONPATH": str(options.old / "app")}} if options.old else {}
    with ExitStack() as stack:
        bench = Bench(stack, options.seconds)
        if "rates" in options.parts:
            bench.pgbench()
        for label, env in {**releases, "new": {}}.items():
            with bench.replicas(4, bench.new_database(), env) as sites:
                for part in options.parts:
                    if (label, part) != ("old", "scaling"):  # whose writes would time out
                        getattr(bench, part)(label, sites)
            if "failing" in options.parts:
                with bench.replicas(1, None, env) as sites:
                    bench.failing(f"{label} on SQLite", sites)


if __name__ == "__main__":
    main()
