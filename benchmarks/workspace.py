"""What the sandboxes and the file tools cost, over HTTP. Linux only.

python -m benchmarks.workspace [--repository PATH] [--rounds 200]
"""

import argparse
import http.client
import json
import os
import statistics
import subprocess
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from tests.harness import Site, eventually

TARGET_LINES = 50_000


class Client:
    """One kept connection, with less overhead of its own than httpx."""

    def __init__(self, site, profile="coder"):
        self.connection = http.client.HTTPConnection(urlsplit(site.url).netloc, timeout=300)
        self.headers = {"Authorization": f"Bearer {site.key}"}
        self.profile = profile

    def __call__(self, tool, **arguments):
        path = f"/profiles/{self.profile}/tools/{tool}"
        self.connection.request("POST", path, json.dumps(arguments).encode(), self.headers)
        return json.load(self.connection.getresponse())["result"]


def timed(function, *args, **options):
    start = time.perf_counter()
    result = function(*args, **options)
    return (time.perf_counter() - start) * 1000, result


def start_cost(site, rounds):
    call, bare, boxed = Client(site), [], []
    for _ in range(rounds):
        bare.append(timed(subprocess.run, ["bash", "-c", "echo hello"], capture_output=True)[0])
        took, result = timed(call, "bash", command="echo hello")
        assert result["stdout"] == "hello\n", result
        boxed.append(took)
    return "; ".join(
        f"{pick.__name__} {pick(boxed):.1f} ms, bare {pick(bare):.1f} ms"
        for pick in (statistics.median, min)
    )


def memory_rise(site, tool, **arguments):
    """The server's peak during the call, over what it held before."""
    process = Path(f"/proc/{site.process.pid}")

    def megabytes(field):
        return int((process / "status").read_text().split(f"{field}:")[1].split()[0]) / 1024

    (process / "clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    took, result = timed(Client(site), tool, **arguments)
    assert "END" in json.dumps(result), result
    return f"+{max(megabytes('VmHWM') - before, 0):.1f} MB, in {took / 1000:.1f} s"


def slowdown(site, command, rounds):
    """The `echo` tool's median, alone and beside twenty commands, in alternating spells."""
    root, alone, beside = site.home.workspaces / "coder", [], []
    wait = f"touch up.$N; {command} & until [ -e done ]; do sleep 0.5; done"

    def sample():
        call = Client(site)
        return [timed(call, "echo", message="x")[0] for _ in range(rounds)]

    for _ in range(3):
        alone += sample()
        with ThreadPoolExecutor(20) as pool:
            runs = [pool.submit(Client(site), "bash", command=f"N={n}; {wait}") for n in range(20)]
            eventually(lambda: len(list(root.glob("up.*"))) == 20)
            beside += sample()
            (root / "done").touch()
        assert all(run.result()["exit_code"] == 0 for run in runs)
        for path in [*root.glob("up.*"), root / "done"]:
            path.unlink()
    alone, beside = statistics.median(alone), statistics.median(beside)
    return f"{beside:.2f} ms, alone {alone:.2f} ms: {beside / alone:.1f}x"


def copy_sources(source, target):
    lines = files = 0
    for path in sorted(source.rglob("*.py")):
        if lines >= TARGET_LINES:
            break
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(data := path.read_bytes())
        lines, files = lines + data.count(b"\n"), files + 1
    return f"{lines:,} lines in {files} files"


def measure_bash(site, rounds):
    yield "echo hello", start_cost(site, rounds)
    yield "500 MB of output", memory_rise(site, "bash", command="yes | head -c 500M; echo END")
    yield "echo beside 20 sleeping commands", slowdown(site, "sleep 60", rounds)
    yield "echo beside 20 that print without end", slowdown(site, "yes", rounds)


def measure_files(site, repository):
    root = site.home.workspaces / "coder"
    size = copy_sources(repository, root / "repo")
    for pattern in ("no_such_name", r"(?i)\w+error\(.*\bnever\b"):
        runs = [timed(Client(site), "search_files", pattern=pattern, path="repo") for _ in range(5)]
        assert all(result["truncated"] is False for _, result in runs)
        yield f"search {pattern} in {size}", f"{statistics.median(t for t, _ in runs):.0f} ms"

    (root / "hard").write_text("a" * 80 + "!")
    took, result = timed(Client(site), "search_files", pattern="^(a|aa)+$", path="hard")
    yield "a pathological pattern", f"{result['error']} after {took / 1000:.1f} s"

    with (root / "big").open("w") as file:
        file.writelines([("x" * 99 + "\n") * 10_000] * 2000 + ["END\n"])
    last = memory_rise(site, "read_file", path="big", offset=20_000_001)
    yield "the last line of a 2 GB file", last


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repository", type=Path, default=Path(sysconfig.get_path("stdlib")))
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    print(f"uid {os.getuid()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder) / "home")
        site.agent("coder", workspace={"write": ["/tmp"]})
        site.start()
        try:
            for sandbox in ("bubblewrap", "landlock"):
                site.write_settings({"tool_config": {"bash": {"sandbox": sandbox}}})
                for name, figure in measure_bash(site, options.rounds):
                    print(f"{sandbox}: {name}: {figure}", flush=True)
            for name, figure in measure_files(site, options.repository):
                print(f"{name}: {figure}", flush=True)
        finally:
            site.stop()


if __name__ == "__main__":
    main()
