"""How often `tools.search` finds the right tool, and how fast it is among 2,000, over HTTP.

    python -m benchmarks.tool_search DATA.json [--methods keyword default rerank] [--speed]

The data has `tools`, from name to description, and `queries`, a list of {"query", "tool"}.
docs/benchmarks.md#tool-search has the method.
"""

import argparse
import json
import statistics
import time
from itertools import cycle, islice
from pathlib import Path

from benchmarks.scratch import scratch_site
from tests.sources.openapi.server import document, operation
from toolcrib.search.models import ModelSettings
from toolcrib.sources.mount import tool_names

MODEL = ModelSettings().embedding_model
METHODS = {
    "keyword": {"embedding_model": None},
    "default": {"embedding_model": MODEL},
    "minilm": {"embedding_model": "Xenova/all-MiniLM-L6-v2"},
    "rerank": {"embedding_model": MODEL, "rerank": True},
}


def mount(site, tools, method):
    """As the operations of an API, which is never called."""
    paths = {
        f"/{n}": {"get": operation(k, description=v)} for n, (k, v) in enumerate(tools.items())
    }
    site.write("api.json", json.dumps(document(paths)))
    apis = {"api": {"openapi": "api.json", "base_url": site.url}}
    site.write_settings({"apis": apis, "tool_config": {"memory": METHODS[method]}})
    site.run("model")
    agent = site.agent(allowed_tools=["api__*", "memory"], deferred_tools=["api__*"])
    # The models are the service's, so memory's reply tells when they have loaded.
    agent.ok("memory.add", text="ready")
    wanted = "keyword" if method == "keyword" else "hybrid", method == "rerank"
    while True:
        found = agent.ok("memory.search", query="ready")
        loaded = (found["retrieval"], "reranked" in found) == wanted
        if loaded and "note" not in agent.ok("tools.search", query="ready"):
            return agent
        time.sleep(1)


def accuracy(site, data, method):
    agent, names = mount(site, data["tools"], method), tool_names("api__", data["tools"])
    first = five = 0
    for each in data["queries"]:
        found = [tool["name"] for tool in agent.ok("tools.search", query=each["query"])["tools"]]
        first += names[each["tool"]] in found[:1]
        five += names[each["tool"]] in found
    shares = (f"{100 * hits / len(data['queries']):.1f} |" for hits in (first, five))
    print(f"| {method} |", *shares, flush=True)


def speed(site, data, method):
    """The same 2,000 texts as tools and as memories, searched in turns."""
    repeated = enumerate(islice(cycle(data["tools"].items()), 2000))
    tools = {f"{name}{n}": text for n, (name, text) in repeated}
    agent = mount(site, tools, method)
    notes = [{"text": f"{name}: {text}"} for name, text in tools.items()]
    for start in (0, 1000):
        agent.ok("memory.bulk_add", memories=notes[start : start + 1000])
    while agent.ok("memory.search", query="ready")["retrieval"] == "partial":
        time.sleep(1)
    took = {"tools.search": [], "memory.search": []}
    for each in data["queries"][::4]:
        for tool, times in took.items():
            start = time.perf_counter()
            agent.ok(tool, query=each["query"], limit=5)
            times.append(1000 * (time.perf_counter() - start))
    ours, memory = map(statistics.median, took.values())
    print(f"{method}: tools {ours:.1f} ms, memories {memory:.1f} ms, ratio {ours / memory:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["keyword", "default"])
    parser.add_argument("--speed", action="store_true", help="time it, in place of its accuracy")
    args = parser.parse_args()
    with scratch_site(postgres=False) as site:
        site.start()
        for method in args.methods:
            (speed if args.speed else accuracy)(site, json.loads(args.data.read_bytes()), method)


if __name__ == "__main__":
    main()
