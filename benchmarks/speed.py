"""Toolcrib beside its peers, on loopback, in interleaved rounds.

python -m benchmarks.speed [--rounds 5] [--seconds 4] [--peers DIR] [--only echo,add,mcp,start]
"""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from benchmarks import load
from tests.harness import TOOLCRIB, Site
from tests.postgres import free_port

PEERS = Path(__file__).with_name("peers")
BARE = [sys.executable, PEERS / "bare.py", "PORT"]
# The bare route, after importing the libraries that Toolcrib needs before its first reply.
WITH_LIBRARIES = """
import aiosqlite, filelock, regex, sqlalchemy.ext.asyncio, typer, yaml
import runpy, sys
runpy.run_path(sys.argv.pop(1), run_name="__main__")"""
NEEDS = {
    "mcpo": ["mcpo", "mcp<2", "fastapi<0.136", "uvicorn[standard]"],
    "fastmcp": ["fastmcp", "uvicorn[standard]"],
}
OFFLINE = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}
HELLO, ADD = {"message": "hello"}, {"action": "add", "task": "Price a rain gauge"}
PROTOCOL = "2026-07-28"
MCP_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Mcp-Protocol-Version": PROTOCOL,
    "Mcp-Method": "tools/call",
    "Mcp-Name": "echo",
}
MCP_META = {
    "io.modelcontextprotocol/protocolVersion": PROTOCOL,
    "io.modelcontextprotocol/clientCapabilities": {},
}
MCP_CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "echo", "arguments": HELLO, "_meta": MCP_META},
}
COMPARED = {
    "echo": ["bare", "mcpo", "mcpo, tuned"],
    "add": ["transaction", "transaction, tuned"],
    "keyed add": ["transaction", "transaction, tuned"],
    "mcp": ["fastmcp, tuned"],
}


def installed(folder, name):
    """Each peer has an environment of its own, since their needs clash."""
    programs = folder / name / "bin"
    if not (programs / name).exists():
        subprocess.run([sys.executable, "-m", "venv", folder / name], check=True)
        subprocess.run([programs / "pip", "install", "-q", *NEEDS[name]], check=True)
    return programs


@contextmanager
def serving(*command, env=None):
    """Yields the port, which stands for PORT in the command, and the process's id."""
    port = free_port()
    command = [str(port if word == "PORT" else word) for word in command]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=env or os.environ | OFFLINE, **silent) as process:
        try:
            while not answers(port):
                assert process.poll() is None, command
                time.sleep(0.01)
            yield port, process.pid
        finally:
            process.terminate()


def answers(port):
    with suppress(OSError):
        with suppress(HTTPError):
            build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/healthz").close()
        return True
    return False


def repeating(path, body, expected, headers=None):
    return partial(load.repeating, load.request(path, body, headers), expected)


def keyed_adds(path, headers):
    while True:
        body = yield load.request(path, ADD, headers | {"Idempotency-Key": secrets.token_hex(8)})
        assert b'"added"' in body, body


def targets(stack, site, peers, only):
    """By name: the port, the process, and what makes a connection's script."""
    key = {"Authorization": f"Bearer {site.run('keys', 'create', 'assistant').stdout.strip()}"}
    ours, base = (site.http.base_url.port, site.process.pid), "/profiles/assistant"

    def start(*command):
        return stack.enter_context(serving(*command))

    if "echo" in only:
        yield "echo", (*ours, repeating(f"{base}/tools/echo", HELLO, b'"result":"hello"', key))
        echo = repeating("/echo", HELLO, b'"result":"hello"')
        yield "bare", (*start(*BARE), echo)
        yield "uvicorn", (*start(sys.executable, PEERS / "plain.py", "PORT"), echo)
        programs = installed(peers, "mcpo")
        mcpo = [programs / "mcpo", "--host", "127.0.0.1", "--port", "PORT"]
        behind = ["--", programs / "python", PEERS / "stdio_echo.py"]
        for name, more in [("mcpo", []), ("mcpo, tuned", ["--log-level", "WARNING"])]:
            peer = start(*mcpo, *more, *behind, *more[1:])
            yield name, (*peer, repeating("/echo", HELLO, b'"hello"'))
    if "add" in only:
        path = f"{base}/tools/task_inbox"
        yield "add", (*ours, repeating(path, ADD, b'"added"', key))
        for name, more in [("transaction", []), ("transaction, tuned", ["tuned"])]:
            peer = start(*BARE, site.home.root / f"{name}.db", *more)
            yield name, (*peer, repeating("/add", ADD, b'"added"'))
        yield "keyed add", (*ours, partial(keyed_adds, path, key))
    if "mcp" in only:
        yield "mcp", (*ours, repeating(f"{base}/mcp", MCP_CALL, b'"hello"', MCP_HEADERS | key))
        fastmcp = start(installed(peers, "fastmcp") / "python", PEERS / "fast_echo.py", "PORT")
        yield "fastmcp, tuned", (*fastmcp, repeating("/mcp", MCP_CALL, b'"hello"', MCP_HEADERS))


def throughput(site, options):
    with ExitStack() as stack:
        chosen = dict(targets(stack, site.start(), options.peers, options.only))
        rounds = {name: [] for name in chosen}
        for seconds in [1] + [options.seconds] * options.rounds:
            for name, (port, pid, script) in chosen.items():
                rounds[name].append(load.run(port, pid, script, seconds))
    site.stop()
    calls = Counter({name: sum(each.calls for each in rounds[name]) for name in rounds})
    made = sum(calls[name] for name in COMPARED)
    with site.database() as db:
        logged = db.exec_driver_sql("SELECT count(*) FROM calls").scalar()
        tasks = db.exec_driver_sql("SELECT count(*) FROM tasks").scalar()
    assert (logged, tasks) == (made, calls["add"] + calls["keyed add"])

    rounds = {name: measured[1:] for name, measured in rounds.items()}  # less the warm-up
    for name, measured in rounds.items():
        rate, cpu = median(r.per_second for r in measured), median(r.cpu_ms for r in measured)
        print(f"{name:18} {rate:8,.0f} calls/s  {cpu:6.3f} ms of CPU a call")
    for name, peers in COMPARED.items():
        for peer in peers if name in rounds else ():
            pairs = zip(rounds[name], rounds[peer], strict=True)
            ratios = sorted(ours.per_second / theirs.per_second for ours, theirs in pairs)
            print(f"{name} / {peer}: {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
    print(f"All {made:,} of Toolcrib's calls are in its log.")


def start_up(site, rounds):
    commands = {
        "toolcrib": [*TOOLCRIB, "serve", "--home", site.home.root, "--port", "PORT"],
        "bare": BARE,
        "bare, with our libraries": [sys.executable, "-c", WITH_LIBRARIES, *BARE[1:]],
    }
    seen = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            began = time.monotonic()
            with serving(*command, env=site.env) as (_, pid):
                took = time.monotonic() - began
                time.sleep(2)
                seen[name].append((took, load.resident_mb(pid)))
    for place, what in enumerate(["start, seconds", "idle memory, MB"]):
        medians = {name: median(each[place] for each in seen[name]) for name in commands}
        for name, value in medians.items():
            print(f"{what}, {name}: {value:.2f} = {value / medians['bare']:.2f} of bare")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--peers", type=Path, default=Path.home() / ".cache/toolcrib-peers")
    parser.add_argument("--only", default="echo,add,mcp,start")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        site = Site(Path(scratch) / "home")
        site.run("init")
        try:
            throughput(site, options)
            if "start" in options.only:
                start_up(site, options.rounds)
        finally:
            site.stop()


if __name__ == "__main__":
    main()
