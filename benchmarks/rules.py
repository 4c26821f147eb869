"""What rules cost a call, what a long conversation costs, and what many profiles cost.

python -m benchmarks.rules [--only rules,totals,conversation,profiles,cut]
    [--rounds 3] [--seconds 2]
"""

import argparse
import json
import os
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import load
from benchmarks.scratch import scratch_site
from toolcrib.calls.record import for_log
from toolcrib.core.profiles import Profiles

HELLO = {"message": "hello"}
PAGE_TOOL = '''
import random
from toolcrib import Tool, action

class Page(Tool):
    """50 KB of words, with 100 links that no other page has."""
    name = "page"

    @action("read")
    async def page(self):
        words = " ".join(random.choices(["rain", "gauge", "price", "the", "of", "weather"], k=90))
        links = (f"https://example.org/{random.getrandbits(64):x}" for _ in range(100))
        return "\\n".join(f"{words} {link}" for link in links)[-50_000:]
'''


EARLIER_CALLS = """
WITH RECURSIVE earlier(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM earlier WHERE n < ?)
INSERT INTO totals (key, called, judged_as, at, before, after, is_last, expires_at)
SELECT ?, 'echo.', 'echo.', ? - n * 1000000, -n, 1 - n, false, ? * 2 FROM earlier"""


def ten(when):
    return [{"tools": ["echo"], "when": when.format(n), "then": "deny"} for n in range(10)]


def say_hello(agent):
    agent.request("POST", "said", json={"text": "hello"}).raise_for_status()


def cpu_of_each(site, agents, options):
    """The server's CPU for an echo, in ms: the median of interleaved rounds."""
    rounds = {name: [] for name in agents}
    for _ in range(options.rounds):
        for name, agent in agents.items():
            headers = {**agent.headers, "Authorization": f"Bearer {site.key}"}
            sent = load.request(f"/profiles/{agent.id}/tools/echo", HELLO, headers)
            script = partial(load.repeating, sent, b'"result":"hello"')
            port = site.http.base_url.port
            found = load.run(port, site.process.pid, script, options.seconds, options.connections)
            rounds[name].append(found.cpu_ms)
    first = median(next(iter(rounds.values())))
    for name, each in rounds.items():
        ms = median(each)
        print(f"{name:30} {ms:.3f} ms {ms - first:+.3f} {ms / first:.2f}x", flush=True)


def rules(options):
    with scratch_site(postgres=False) as site:
        agents = {
            name: site.agent(rules=each).as_user("ann", "chat")
            for name, each in [
                ("no rules", []),
                ("ten on the arguments", ten("size(args.message) > 9{0} || user == 'u{0}'")),
                ("ten with exposed", ten("exposed && size(args.message) > 9{0}")),
                (
                    "ten with exposed and vouched",
                    ten("exposed && !vouched(args.message) && {0} >= 0"),
                ),
            ]
        }
        site.start()
        for agent in agents.values():
            say_hello(agent)
            agent.ok("echo", **HELLO)
        for options.connections in (32, 1):
            print(f"\n{options.connections} at once")
            cpu_of_each(site, agents, options)


def totals(options):
    """The rows are copies of one real call's, spread over the window."""
    with scratch_site(postgres=False) as site:
        rule = {"tools": ["echo"], "when": "count('30d') < 0", "then": "deny", "per": "profile"}
        agents = {"no rules": site.start().agent()}
        for count in (100, options.calls):
            agent = agents[f"after {count} calls"] = site.agent(rules=[rule])
            agent.ok("echo", **HELLO)
            with site.database() as db:
                key, at = db.exec_driver_sql("SELECT key, max(at) FROM totals").one()
                db.exec_driver_sql(EARLIER_CALLS, (count, key, at, at))
        options.connections = 1
        cpu_of_each(site, agents, options)


def conversation(options):
    with scratch_site(postgres=False) as site:
        site.write("tools/page.py", PAGE_TOOL)
        rule = {"tools": ["echo"], "when": "exposed && !seen(args.message)", "then": "deny"}
        agent = site.start().agent(rules=[rule])
        chats = {f"{n} results": agent.as_user("ann", str(n)) for n in (10, 1000)}
        for chat, count in zip(chats.values(), (10, 1000), strict=True):
            say_hello(chat)
            before = load.cpu_seconds(site.process.pid)
            for _ in range(count):
                chat.ok("page")
        each_ms = (load.cpu_seconds(site.process.pid) - before) * 1000 / count
        print(f"\nCPU for a call that gives 50 KB: {each_ms:.1f} ms")
        with site.database() as db:
            print(
                "Values kept:",
                db.exec_driver_sql("SELECT count(*) FROM conversation_values").scalar(),
            )
        options.connections = 1
        cpu_of_each(site, chats, options)


def profiles(options):
    """In this process, as CPU time."""
    text = "description: Support\nallowed_tools: [echo, memory]\npolicy: {calls_per_minute: 60}\n"
    for count in (10, 1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            for n in range(count):
                Path(folder, f"p{n}.yaml").write_text(text)
            found, spans = Profiles(Path(folder)), []
            for step in (found.scan, partial(found.get, "p0"), found.scan):
                os.utime(Path(folder, "p0.yaml"))
                began = time.process_time()
                step()
                spans.append((time.process_time() - began) * 1000)
            print(
                "{:6} profiles: read all {:.0f} ms, one saved {:.2f} ms, scan {:.1f} ms".format(
                    count, *spans
                )
            )


def cut(options):
    value = 1
    for _ in range(4):
        value = {f"k{n}": value for n in range(19)}
    for name, step in [("encode", json.dumps), ("cut for the log", for_log)]:
        began = time.process_time()
        step(value)
        print(f"19 keys on 4 levels, {name}: {(time.process_time() - began) * 1000:.0f} ms")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", default="rules,totals,conversation,profiles,cut")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--calls", type=int, default=1_000_000)
    options = parser.parse_args()
    for part in (rules, totals, conversation, profiles, cut):
        if part.__name__ in options.only.split(","):
            part(options)


if __name__ == "__main__":
    main()
