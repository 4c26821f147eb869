"""How often `memory.search` finds the evidence for a question, over HTTP.

    python -m benchmarks.recall DATA.json [--postgres] [--methods keyword default rerank]

docs/benchmarks.md#memory-search has the method. The data is:

    {"conversations": [{
      "turns": [{"keys": ["D1:3"], "text": "Speaker: what was said"}],
      "facts": [{"keys": ["D1:3"], "text": "An observation that a model drew from it"}],
      "questions": [{"question": "...", "evidence": ["D1:3"]}]}]}

MRR is one over the rank of the first hit, or 0 past ten.
"""

import argparse
import json
import random
import statistics
import time
from pathlib import Path

from benchmarks.scratch import scratch_site
from toolcrib.search.models import ModelSettings

MODEL = ModelSettings().embedding_model
METHODS = {
    "keyword": {"embedding_model": None},
    "default": {"embedding_model": MODEL},
    "rerank": {"embedding_model": MODEL, "rerank": True},
}


def metrics(question, found):
    """Recall at 10 and at 5, and the reciprocal rank. `found` has each result's keys."""
    evidence = set(question["evidence"])
    hits = [evidence & set(keys) for keys in found]
    recalls = (len(set().union(*hits[:k])) / len(evidence) for k in (10, 5))
    return *recalls, next((1 / rank for rank, hit in enumerate(hits, 1) if hit), 0)


class Store:
    """One conversation's turns or facts, in a scope of their own. Only the text is sent."""

    def __init__(self, site, items, questions):
        self.agent, self.questions, self.keys = site.agent(), questions, {}
        for start in range(0, len(items), 1000):
            part = items[start : start + 1000]
            added = self.agent.ok("memory.bulk_add", memories=[{"text": i["text"]} for i in part])
            assert not added["errors"], added["errors"]
            for each in added["stored"] + added["duplicates"]:
                self.keys.setdefault(each["id"], set()).update(part[each["index"]]["keys"])

    def search(self, query, method):
        """The memories, or None while the server cannot yet search by that method."""
        found = self.agent.ok("memory.search", query=query, limit=10)
        wanted = "keyword" if method == "keyword" else "hybrid", method == "rerank"
        ready = (found["retrieval"], "reranked" in found) == wanted
        return found["memories"] if ready else None

    def scores(self, method):
        """For each question: recall at 10 and at 5, the reciprocal rank, and seconds."""
        while self.search(self.questions[0]["question"], method) is None:
            time.sleep(1)
        for question in self.questions:
            start = time.perf_counter()
            found = self.search(question["question"], method)
            took = time.perf_counter() - start
            yield *metrics(question, [self.keys[memory["id"]] for memory in found]), took


def load(site, conversations):
    groups = {}
    for kind in ("turns", "facts"):
        groups[kind] = [Store(site, each[kind], each["questions"]) for each in conversations]
        groups[f"{kind}, shuffled"] = [
            Store(site, random.Random(0).sample(each[kind], len(each[kind])), each["questions"])
            for each in conversations
        ]
    return groups


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--postgres", action="store_true", help="use a throwaway cluster")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    args = parser.parse_args()
    with scratch_site(args.postgres) as site:
        groups = load(site.start(), json.loads(args.data.read_bytes())["conversations"])
        print("| Method | Store | R@10 | R@5 | MRR | Median ms |\n|---|---|---|---|---|---|")
        for method in args.methods:
            site.write_settings({"tool_config": {"memory": METHODS[method]}})
            site.run("model")
            for name, stores in groups.items():
                # Keywords take no account of order, and the reranker is slow.
                if "shuffled" in name and method != "default":
                    continue
                *shares, took = zip(
                    *(s for store in stores for s in store.scores(method)), strict=True
                )
                cells = [100 * statistics.mean(share) for share in shares]
                cells.append(1000 * statistics.median(took))
                print(f"| {method} | {name} |", *(f"{cell:.1f} |" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
