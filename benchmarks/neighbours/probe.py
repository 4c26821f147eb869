"""The neighbour: small calls at a steady pace, from a process of its own."""

import asyncio
import multiprocessing
import re
import time
from contextlib import contextmanager

import psutil

from benchmarks.load import request

PACE_SECONDS = 0.01
CALLS = {
    "echo": ("echo", {"message": "hello"}),
    "add": ("task_inbox", {"action": "add", "task": "Work"}),
}


@contextmanager
def probing(site, profile):
    """Yields a dict that gets, at the end, each call's latencies and the server's peak memory."""
    ours, theirs = multiprocessing.Pipe()
    arguments = theirs, site.http.base_url.port, site.key, profile, site.process.pid
    process = multiprocessing.get_context("spawn").Process(target=_main, args=arguments)
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield (found := {})
        ours.send("stop")
        found |= ours.recv()
    finally:
        process.kill()
        process.join()


def _main(*arguments):
    asyncio.run(_probe(*arguments))


async def _probe(pipe, port, key, profile, pid):
    """Calls go out on time, even while earlier ones wait. So a stall counts for all it delays."""
    headers, server = {"Authorization": f"Bearer {key}"}, psutil.Process(pid)
    found, idle = {name: [] for name in CALLS} | {"megabytes": []}, []

    async def call(name):
        tool, arguments = CALLS[name]
        began = time.perf_counter()
        # The server closes a connection after five idle seconds.
        while idle and idle[-1][0] < began - 3:
            idle.pop()[2].close()
        _, reader, writer = idle.pop() if idle else (0, *await _connect(port))
        writer.write(request(f"/profiles/{profile}/tools/{tool}", arguments, headers))
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        assert body.startswith(b'{"ok":true'), body
        found[name].append(time.perf_counter() - began)
        idle.append((time.perf_counter(), reader, writer))

    pipe.send("ready")
    async with asyncio.TaskGroup() as calls:
        while not pipe.poll():
            for name in CALLS:
                calls.create_task(call(name))
                await asyncio.sleep(PACE_SECONDS)
            found["megabytes"].append(server.memory_info().rss / 2**20)
    pipe.send(found)


def _connect(port):
    return asyncio.open_connection("127.0.0.1", port)
