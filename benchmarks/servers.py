"""What the sandbox adds to a started server, and many users taking turns on one.

    python -m benchmarks.servers [--users 1000]

The server is a small Python script, which each user's first call starts. Memory is the
proportional set size, with the sandbox's keeper.
"""

import argparse
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product
from statistics import median

import psutil

from benchmarks.scratch import scratch_site
from tests.mcp.peers import notes

STARTS, MAX_INSTANCES, AT_ONCE = 20, 5, 16


def entry(**more):
    """The notes server, on a Python that skips its packages and so starts in milliseconds."""
    given = notes(**more)
    script = given["args"][0]
    grants = {"network": "public", "read": [script]}
    return {"sandbox": grants, **given, "args": ["-IS", script]}


def children(site):
    return psutil.Process(site.process.pid).children(recursive=True)


def asked(ask, if_gone):
    """A process may end at any moment, which must not spoil the sample of the others."""
    try:
        return ask()
    except psutil.Error:
        return if_gone


def megabytes(site):
    sizes = (asked(each.memory_full_info, None) for each in children(site))
    return sum(size.pss for size in sizes if size) / 2**20


def start_costs():
    """A user's first call, and each further instance's memory. The three take turns."""
    with ExitStack() as stack:
        agents = {}
        for name in ("none", "bubblewrap", "landlock"):
            server = entry(max_instances=100, **({"sandbox": False} if name == "none" else {}))
            site = stack.enter_context(scratch_site(postgres=False))
            config = {"bash": {"sandbox": name}}
            site.write_settings({"mcp_servers": {"it": server}, "tool_config": config})
            agents[name] = site.start().agent(per_user=True)
        for agent in agents.values():
            agent.as_user("first").ok("it__show")
        before = {name: megabytes(agent.site) for name, agent in agents.items()}
        times = {name: [] for name in agents}
        for n, name in product(range(STARTS), agents):
            user, began = agents[name].as_user(f"u{n}"), time.perf_counter()
            user.ok("it__show")
            times[name].append((time.perf_counter() - began) * 1000)
        for name, agent in agents.items():
            size = (megabytes(agent.site) - before[name]) / STARTS
            took = f"median {median(times[name]):.0f} ms, least {min(times[name]):.0f} ms"
            print(f"{name}: first call {took}; {size:.1f} MB each")


def take_turns(users):
    with scratch_site(postgres=False) as site:
        site.write_settings({"mcp_servers": {"it": entry(max_instances=MAX_INSTANCES)}})
        agent, done, counts, sizes = site.start().agent(per_user=True), threading.Event(), [], []

        def sample():
            found = [each for each in children(site) if "-IS" in asked(each.cmdline, ())]
            # One that ended while the list was made must not count beside its successor.
            counts.append(sum(each.is_running() for each in found))
            sizes.append(megabytes(site))

        def watch():
            while not done.wait(0.25):
                sample()

        def call(n):
            reply = agent.as_user(f"u{n}").call("it__add", text=n)
            return reply["ok"] and f'"notes": [{n}], "saved": [{n}]' in reply["result"]

        began = time.perf_counter()
        with ThreadPoolExecutor(AT_ONCE + 1) as pool:
            watching = pool.submit(watch)
            try:
                right = sum(pool.map(call, range(users)))
            finally:
                done.set()
        watching.result()
        sample()  # a short run may end before the first
        print(
            f"{right} of {users} users got their own state, in {time.perf_counter() - began:.0f} s."
            f" At most {max(counts)} of {MAX_INSTANCES} servers ran, in {max(sizes):.0f} MB."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1000)
    users = parser.parse_args().users
    start_costs()
    take_turns(users)


if __name__ == "__main__":
    main()
