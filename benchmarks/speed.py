"""Toolcrib beside its peers, on loopback, in interleaved rounds.

python -m benchmarks.speed [--rounds 5] [--seconds 4] [--peers DIR] [--only echo,add,mcp,start]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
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


def targets(stack, site, peers, only):
    """By name: the port, the process, a request, and what its reply must hold."""
    key = {"Authorization": f"Bearer {site.run('keys', 'create', 'assistant').stdout.strip()}"}
    ours, base = (site.http.base_url.port, site.process.pid), "/profiles/assistant"

    def start(*command):
        return stack.enter_context(serving(*command))

    bare = [sys.executable, PEERS / "bare.py", "PORT"]
    if "echo" in only:
        yield "echo", (*ours, load.request(f"{base}/tools/echo", HELLO, key), b'"result":"hello"')
        yield "bare", (*start(*bare), load.request("/echo", HELLO), b'"result":"hello"')
        programs = installed(peers, "mcpo")
        mcpo = [programs / "mcpo", "--host", "127.0.0.1", "--port", "PORT"]
        behind = ["--", programs / "python", PEERS / "stdio_echo.py"]
        for name, more in [("mcpo", []), ("mcpo, tuned", ["--log-level", "WARNING"])]:
            peer = start(*mcpo, *more, *behind, *more[1:])
            yield name, (*peer, load.request("/echo", HELLO), b'"hello"')
    if "add" in only:
        yield "add", (*ours, load.request(f"{base}/tools/task_inbox", ADD, key), b'"added"')
        for name, more in [("transaction", []), ("transaction, tuned", ["tuned"])]:
            peer = start(*bare, site.home.root / f"{name}.db", *more)
            yield name, (*peer, load.request("/add", ADD), b'"added"')
    if "mcp" in only:
        yield "mcp", (*ours, load.request(f"{base}/mcp", MCP_CALL, MCP_HEADERS | key), b'"hello"')
        fastmcp = start(installed(peers, "fastmcp") / "python", PEERS / "fast_echo.py", "PORT")
        yield "fastmcp, tuned", (*fastmcp, load.request("/mcp", MCP_CALL, MCP_HEADERS), b'"hello"')


def throughput(site, options):
    with ExitStack() as stack:
        chosen = dict(targets(stack, site.start(), options.peers, options.only))
        rounds = {name: [] for name in chosen}
        for seconds in [1] + [options.seconds] * options.rounds:
            for name, (port, pid, sent, expected) in chosen.items():
                script = partial(load.repeating, sent, expected)
                rounds[name].append(load.run(port, pid, script, seconds))
    site.stop()
    made = sum(each.calls for name in ("echo", "add", "mcp") for each in rounds.get(name, ()))
    with site.database() as db:
        logged = db.exec_driver_sql("SELECT count(*) FROM calls").scalar()
        tasks = db.exec_driver_sql("SELECT count(*) FROM tasks").scalar()
    assert (logged, tasks) == (made, sum(each.calls for each in rounds.get("add", ())))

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
        "bare": [sys.executable, PEERS / "bare.py", "PORT"],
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
        ours, bare = (median(each[place] for each in seen[name]) for name in commands)
        print(f"{what}: {ours:.2f} / {bare:.2f} = {ours / bare:.2f}")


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
