"""Durable writes a second with one, two and four replicas, on a PostgreSQL that is 1 ms away.

python -m benchmarks.replicas [--seconds 3]
"""

import argparse
import asyncio
import multiprocessing
import secrets
import socket
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

import psycopg
import uvloop
from sqlalchemy import make_url

from benchmarks import load
from benchmarks.scratch import scratch_site
from tests.harness import Site

DELAY_SECONDS = 0.001
REPLICAS = (1, 2, 4)


def delay_replies(listener, target):
    """A TCP proxy on loopback that holds back what the server sends."""

    async def copy(reader, writer, delay):
        later = asyncio.get_running_loop().call_later
        while data := await reader.read(1 << 16):
            later(delay, writer.write, data)
        later(delay, writer.close)

    async def relay(from_client, to_client):
        to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", target)
        both = copy(from_client, to_server, 0), copy(from_server, to_client, DELAY_SECONDS)
        await asyncio.gather(*both, return_exceptions=True)

    async def serve():
        await (await asyncio.start_server(relay, sock=listener)).serve_forever()

    asyncio.run(serve())


def round_trip_ms(url):
    with psycopg.connect(url, autocommit=True) as connection:
        began = time.perf_counter()
        for _ in range(200):
            connection.execute("SELECT 1")
        return (time.perf_counter() - began) * 1000 / 200


def tasks(key):
    """Adding a task only inserts rows."""
    body = {"action": "add", "task": "Work"}
    return load.repeating(load.request("/profiles/busy/tools/task_inbox", body, key), b'"added"')


def memories(key):
    """Adding a memory first looks for a duplicate, inside the write lock."""
    while True:
        body = {"action": "add", "text": f"Order {secrets.token_hex(8)} is late."}
        reply = yield load.request("/profiles/busy/tools/memory", body, key)
        assert b'"stored"' in reply, reply


LOADS = [(tasks, 32), (tasks, 128), (tasks, 512), (memories, 32), (memories, 128)]


def adds_a_second(sites, script, clients, seconds):
    """The clients are spread evenly, and each waits for its reply."""
    key = {"Authorization": f"Bearer {sites[0].key}"}

    async def main():
        loop, began = asyncio.get_running_loop(), time.monotonic()

        def client():
            return load.Connection(script(key), began + seconds)

        ports = (sites[n % len(sites)].http.base_url.port for n in range(clients))
        made = [await loop.create_connection(client, "127.0.0.1", port) for port in ports]
        calls = sum(await asyncio.gather(*(connection.done for _, connection in made)))
        return calls / (time.monotonic() - began)

    return uvloop.run(main())


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    with ExitStack() as stack:
        home = stack.enter_context(scratch_site(postgres=True))
        direct = make_url(home.database_url)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        proxy = multiprocessing.Process(target=delay_replies, args=(listener, direct.port))
        proxy.start()
        stack.callback(proxy.kill)
        url = str(direct.set(port=listener.getsockname()[1]))
        home.agent("busy")
        print(f"A round trip: {round_trip_ms(url):.1f} ms, {round_trip_ms(str(direct)):.1f} direct")
        rates = defaultdict(list)
        for _ in range(3):
            # Only those that are measured run: an idle replica takes the lock too.
            with ExitStack() as running:
                sites = []
                for count in REPLICAS:
                    while len(sites) < count:
                        sites.append(Site(home.home.root, url).start())
                        running.callback(sites[-1].stop)
                    adds_a_second(sites, tasks, 128, 1)
                    for each in LOADS:
                        rates[each, count].append(adds_a_second(sites, *each, options.seconds))
    for script, clients in LOADS:
        medians = [median(rates[(script, clients), count]) for count in REPLICAS]
        shown = ", ".join(f"{rate:,.0f} ({rate / medians[0]:.2f})" for rate in medians)
        print(f"{script.__name__} a second, {clients} clients on 1, 2 and 4 replicas: {shown}")


if __name__ == "__main__":
    main()
