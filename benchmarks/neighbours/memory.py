"""Memory: large batches, long queries, folders, erasure, and the operator's lists."""

import itertools
import random
import string

from benchmarks.neighbours import posting
from tests.harness import eventually
from toolcrib.search.models import ModelSettings

_random = random.Random(0)
_WORDS = [
    "".join(_random.choices(string.ascii_lowercase, k=_random.randint(3, 10)))
    for _ in range(20_000)
]
_HAN = [chr(code) for code in range(0x4E00, 0x5E00)]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def prose(chars):
    """Made-up words, as unevenly used as real ones, among English stop words."""
    words = _random.choices(_WORDS, cum_weights=_ZIPF, k=chars // 6)
    return " the ".join(words)[:chars]


def chinese(chars):
    """Each character gives two terms, nearly all of them different."""
    return "".join(_random.choices(_HAN, k=chars))


def _filled(site, count, chars):
    agent = site.agent()
    added = agent.ok("memory.bulk_add", memories=[prose(chars) for _ in range(count)])
    return agent, [each["id"] for each in added["stored"]]


def _adding(agent, texts, **fields):
    """Each round adds the texts anew, and searches for the last."""

    def send(round):
        notes = [{"text": f"r{round}n{n} {text}", **fields} for n, text in enumerate(texts)]
        stored = agent.ok("memory.bulk_add", memories=notes)["stored"]
        found = agent.ok("memory.search", query=f"r{round}n{len(texts) - 1}")["memories"]
        assert (len(stored), found[0]["id"]) == (len(texts), stored[-1]["id"])

    return send


def _with_model(site):
    site.write_settings({"tool_config": {"memory": ModelSettings().model_dump()}})
    agent = site.agent()
    agent.ok("memory.add", text="The first note.")
    eventually(lambda: agent.ok("memory.search", query="note")["retrieval"] == "hybrid")
    return agent


def case_bulk_add(bench):
    return _adding(bench.site.agent(), [prose(3990) for _ in range(1000)])


def case_bulk_add_with_model(bench):
    return _adding(_with_model(bench.site), [prose(3990) for _ in range(1000)])


def case_bulk_add_chinese(bench):
    return _adding(bench.site.agent(), [chinese(7990) for _ in range(50)])


def case_bulk_add_tagged(bench):
    return _adding(bench.site.agent(), ["A note."] * 1000, tags=[prose(80) for _ in range(100)])


def case_bulk_replace(bench):
    agent, ids = _filled(bench.site, 1000, 3990)
    texts = {id: prose(3990) for id in ids}

    def send(round):
        notes = [{"text": f"{round} {text}", "replaces": id} for id, text in texts.items()]
        assert len(agent.ok("memory.bulk_add", memories=notes)["stored"]) == len(ids)

    return send


def case_bulk_delete(bench):
    agent, texts = bench.site.agent(), [prose(4000) for _ in range(1000)]

    def send(_):
        ids = [each["id"] for each in agent.ok("memory.bulk_add", memories=texts)["stored"]]
        assert agent.ok("memory.bulk_delete", memory_ids=ids)["deleted_count"] == len(texts)

    return send


def case_megabyte_of_tags(bench):
    arguments = {"action": "add", "text": "A note.", "tags": ["word"] * 125_000}
    return posting(bench.site.agent(), "memory", arguments, "at most 100")


def case_long_add(bench):
    agent = bench.site.agent()
    return lambda _: agent.ok("memory.add", text=chinese(8000))


def case_long_query(bench):
    agent, _ = _filled(bench.site, 1000, 4000)
    return lambda _: agent.ok("memory.search", query=prose(8000), limit=1000)


def case_long_query_with_model(bench):
    agent = _with_model(bench.site)
    agent.ok("memory.bulk_add", memories=[prose(300) for _ in range(1000)])
    return lambda _: agent.ok("memory.search", query=prose(8000), limit=1000)


def case_recall_by_tags(bench):
    agent, tags = bench.site.agent(), [prose(80) for _ in range(200)]
    notes = [{"text": f"Note {n}", "tags": tags[:100]} for n in range(300)]
    agent.ok("memory.bulk_add", memories=notes)
    return lambda _: agent.ok("memory.recall", tags=[*tags[101:], tags[99]], limit=1000)


def case_long_history(bench):
    agent = bench.site.agent()
    notes = [{"text": prose(8000), "topic_id": "plan"} for _ in range(1000)]
    id = agent.ok("memory.bulk_add", memories=notes)["stored"][0]["id"]

    def send(_):
        assert agent.ok("memory.history", memory_id=id)["truncated"]
        assert len(bench.site.get(f"/operator/memories/{id}")["versions"]) == len(notes)

    return send


def case_folder(bench):
    """A document of 2 MB and 100 small ones, all rewritten in each round."""
    agent = bench.site.agent(memory={"folders": {"manual": "manual"}})
    sections = [f"## Part {n}\n{prose(2000)}\n" for n in range(1000)]
    files = {"book.md": sections} | {f"{n}.md": sections[n : n + 2] for n in range(100)}

    def send(round):
        for name, parts in files.items():
            text = "".join(parts).replace("Part", f"Part {round}") + f"\nend{round}"
            bench.site.write(f"manual/{name}", text, wait=False)
        search = {"query": f"end{round}", "limit": 200}
        eventually(lambda: agent.ok("memory.search", **search)["count"] > 50)

    return send


def case_erase_memories(bench):
    _, ids = _filled(bench.site, 1000, 4000)
    return lambda n: bench.site.http.delete(f"/operator/memories/{ids[n]}").raise_for_status()


def case_erase_user(bench):
    user, texts = bench.site.agent(per_user=True).as_user("ann"), [prose(4000) for _ in range(1000)]

    def send(_):
        user.ok("memory.bulk_add", memories=texts)
        bench.site.http.delete("/operator/users", params={"user": "ann"}).raise_for_status()

    return send


def case_operator_lists(bench):
    _filled(bench.site, 1000, 8000)

    def send(_):
        for only in ({}, {"query": _WORDS[0]}):
            assert bench.site.get("/operator/memories", limit=1000, **only)["items"]

    return send
