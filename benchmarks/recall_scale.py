"""Search time and memory in a large vault, and what embedding costs other calls. Linux only.

    python -m benchmarks.recall_scale DATA.json [--memories 100000] [--postgres]

The vault's vectors are random, since a scan takes as long whatever they hold. Queries, and the
memories added later, go through the real model.
"""

import argparse
import itertools
import json
import os
import statistics
import time
from pathlib import Path

import numpy as np
from sqlalchemy import select

from benchmarks.recall import METHODS, MODEL
from benchmarks.scratch import scratch_site
from tests.harness import eventually
from toolcrib.db.tables import memories, vectors

DIMENSIONS = 384
BACKLOG = 1000


def numbered(texts, label, count):
    return [f"{text} ({label} {n})" for n, text in zip(range(count), itertools.cycle(texts))]


def fill(site, scope, texts):
    vault = site.home.root.parent / "vault.jsonl"
    row = {"scope": scope, "created_at": "2026-01-01T00:00:00Z"}
    lines = (json.dumps({**row, "id": f"m{n}", "text": text}) for n, text in enumerate(texts))
    vault.write_text("\n".join(lines))
    site.run("import", vault)
    with site.database() as db:
        rows = db.execute(select(memories.c.seq, memories.c.digest)).all()
        made = np.random.default_rng(0).standard_normal((len(rows), DIMENSIONS), np.float32)
        made = (made / np.linalg.norm(made, axis=1, keepdims=True)).astype("<f2")
        pairs = zip(rows, made, strict=True)
        db.execute(
            vectors.insert(),
            [{**row._mapping, "model": MODEL, "data": data.tobytes()} for row, data in pairs],
        )
        db.execute(memories.update(), {"embedded_by": MODEL})


def cpu_seconds(site):
    fields = Path(f"/proc/{site.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(site, field):
    status = Path(f"/proc/{site.process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def milliseconds(agent, tool, **arguments):
    start = time.perf_counter()
    agent.ok(tool, **arguments)
    return (time.perf_counter() - start) * 1000


def until(agent, retrieval):
    def reached():
        time.sleep(0.2)
        return agent.ok("memory.search", query="ready")["retrieval"] == retrieval

    start = time.perf_counter()
    eventually(reached, 600)
    return time.perf_counter() - start


def searches(site, agent, questions):
    before = cpu_seconds(site)
    took = [milliseconds(agent, "memory.search", query=query) for query in questions]
    cpu = (cpu_seconds(site) - before) * 1000 / len(questions)
    p95 = statistics.quantiles(took, n=20)[-1]
    return f"median {statistics.median(took):.1f} ms, p95 {p95:.1f} ms, server CPU {cpu:.1f} ms"


def interference(site, agent, texts, questions):
    """Idle and busy rounds take turns, so that a change in the machine's load hits both."""
    took = {}
    for turn, busy in enumerate([False, True] * 3):
        if busy:
            agent.ok("memory.bulk_add", memories=numbered(texts, f"backlog {turn}", BACKLOG))
        for n, query in enumerate(questions[:30]):
            for tool, arguments in {
                "echo": {"message": "hello"},
                "task_inbox.add": {"task": "Water the plants."},
                "memory.add": {"text": f"{texts[n]} (round {turn})"},
                "memory.search": {"query": query},
            }.items():
                times = took.setdefault(tool, ([], []))[busy]
                times.append(milliseconds(agent, tool, **arguments))
        still = agent.ok("memory.search", query="ready")["retrieval"] == "partial"
        assert still == busy, "the backlog ran out before the round did"
        until(agent, "hybrid")
    for tool, rounds in took.items():
        idle, busy = map(statistics.median, rounds)
        print(f"{tool}: {idle:.1f} ms, while embedding {busy:.1f} ms: x{busy / idle:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--memories", type=int, default=100_000)
    parser.add_argument("--postgres", action="store_true", help="use a throwaway cluster")
    args = parser.parse_args()
    conversations = json.loads(args.data.read_bytes())["conversations"]
    texts = [item["text"] for each in conversations for item in each["turns"] + each["facts"]]
    questions = [q["question"] for each in conversations for q in each["questions"]][::4]
    with scratch_site(args.postgres) as site:
        agent = site.agent()
        fill(site, agent.id, numbered(texts, "note", args.memories))
        site.start()
        print(f"index of words loaded in {until(agent, 'keyword'):.1f} s")
        print("keyword:", searches(site, agent, questions), flush=True)
        site.write_settings({"tool_config": {"memory": METHODS["default"]}})
        print(f"model and index loaded in {until(agent, 'hybrid'):.1f} s")
        print("hybrid:", searches(site, agent, questions), flush=True)
        interference(site, agent, texts, questions)
        print(f"memory: {megabytes(site, 'VmRSS'):.0f} MB, peak {megabytes(site, 'VmHWM'):.0f} MB")
        print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
