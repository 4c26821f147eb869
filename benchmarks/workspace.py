"""What the sandboxes and the file tools cost, over HTTP. Linux only.

python -m benchmarks.workspace [--tree PATH] [--rounds 200] [--only bash search files]
"""

import argparse
import http.client
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pydantic

from tests.harness import ROOT, Site, eventually

TREE_FILES, TREE_LINES = 6400, 1_700_000
PATTERNS = ["no_such_name", r"def \w+_nowhere\(", r"(?i)\w+error\(.*\bnever\b", r"\d{4}/\d\d/\d\d"]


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


def beside_a_crowd(site, rounds):
    """Another profile's `echo hello`, alone and while one profile starts fifty busy commands."""
    call, beside = Client(site, "other"), []
    alone = [timed(call, "bash", command="echo hello")[0] for _ in range(rounds // 4)]
    busy = {"command": "while :; do :; done", "timeout_seconds": 3}
    with ThreadPoolExecutor(50) as pool:
        runs = [pool.submit(Client(site), "bash", **busy) for _ in range(50)]
        while not all(run.done() for run in runs):
            beside.append(timed(call, "bash", command="echo hello")[0])
    assert all(run.result()["timed_out"] for run in runs)
    figures = statistics.median(beside), max(beside), statistics.median(alone)
    return "median {:.0f} ms, worst {:.0f} ms, alone {:.0f} ms".format(*figures)


def make_tree(target):
    """Real Python files from this environment, picked so that both counts come out right."""
    lines = files = 0
    source = Path(pydantic.__file__).parents[1]
    for path in sorted(source.rglob("*.py")):
        count = (data := path.read_bytes()).count(b"\n")
        if files < TREE_FILES and abs(lines + count - files * TREE_LINES / TREE_FILES) < 20_000:
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
            lines, files = lines + count, files + 1
    (target / ".git").mkdir()
    shutil.copy(ROOT / ".gitignore", target)
    print(f"{lines:,} lines in {files:,} files")


def measure_bash(site, rounds):
    yield "echo hello", start_cost(site, rounds)
    yield "echo hello beside another's 50 busy commands", beside_a_crowd(site, rounds)
    yield "500 MB of output", memory_rise(site, "bash", command="yes | head -c 500M; echo END")
    yield "echo beside 20 sleeping commands", slowdown(site, "sleep 60", rounds)
    yield "echo beside 20 that print without end", slowdown(site, "yes", rounds)


def measure_search(site, tree, rounds=7):
    """Over HTTP, alternating with ripgrep on the same tree."""
    call = Client(site)
    for pattern in PATTERNS:
        ours, theirs = [], []
        for _ in range(rounds):
            command = ["rg", "--hidden", "-n", "-e", pattern, tree]
            took, done = timed(subprocess.run, command, capture_output=True)
            theirs.append(took)
            took, result = timed(call, "search_files", pattern=pattern, path=str(tree), limit=2000)
            assert len(result["matches"]) == done.stdout.count(b"\n"), result
            ours.append(took)
        ours, theirs = statistics.median(ours), statistics.median(theirs)
        yield pattern, f"{ours:.0f} ms, ripgrep {theirs:.0f} ms: {ours / theirs:.1f}x"


def measure_files(site):
    root = site.home.workspaces / "coder"
    root.mkdir(parents=True, exist_ok=True)
    (root / "hard").write_text("a" * 80 + "!")
    took, result = timed(Client(site), "search_files", pattern="^(a|aa)+$", path="hard")
    yield "a pathological pattern", f"{result['error']} after {took / 1000:.1f} s"

    with (root / "big").open("w") as file:
        file.writelines([("x" * 99 + "\n") * 10_000] * 2000 + ["END\n"])
    last = memory_rise(site, "read_file", path="big", offset=20_000_001)
    yield "the last line of a 2 GB file", last


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, help="What to search. It is made if it is absent.")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--only", nargs="+", default=["bash", "search", "files"])
    options = parser.parse_args()
    print(f"uid {os.getuid()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")

    def report(title, figures):
        for name, figure in figures:
            print(f"{title}: {name}: {figure}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        tree = (options.tree or Path(folder) / "tree").resolve()
        if "search" in options.only and not tree.exists():
            make_tree(tree)
        site = Site(Path(folder) / "home")
        site.agent("coder", workspace={"read": [str(tree)]})
        site.agent("other")
        site.start()
        try:
            for sandbox in ("bubblewrap", "landlock"):
                site.write_settings({"tool_config": {"bash": {"sandbox": sandbox}}})
                if "bash" in options.only:
                    report(sandbox, measure_bash(site, options.rounds))
                if "search" in options.only:
                    report(f"search, ripgrep in {sandbox}", measure_search(site, tree))
            if "search" in options.only:
                site.write_settings({"tool_config": {"search_files": {"ripgrep": False}}})
                report("search, no ripgrep", measure_search(site, tree, rounds=3))
            if "files" in options.only:
                report("files", measure_files(site))
        finally:
            site.stop()


if __name__ == "__main__":
    main()
