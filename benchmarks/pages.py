"""Main-text extraction beside trafilatura: F1 and CPU time, interleaved in one run.

    uv run --with trafilatura benchmarks/pages.py PAGES.jsonl.gz

Each line of the file is {"type", "html", "text"}. The text is the true main text. Both it and an
extractor's output, less link targets, are lower-cased and compared as multisets of four-word runs.
No extractor gets a page's URL. CPU time leaves out the download and a reader process's start.
"""

import argparse
import gc
import gzip
import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import mean
from typing import NamedTuple

import trafilatura

from toolcrib.documents.formats import read

LINK_TARGET = re.compile(r"\]\((?:[^()\n]|\([^()\n]*\))*\)")


class Score(NamedTuple):
    kind: str
    f1: float
    precision: float
    recall: float
    cpu_ms: float


def toolcrib(html: str) -> str:
    """What `scrape` returns, with its parts joined."""
    return read("https://example.com/", "text/html; charset=utf-8", html.encode()).text


def peer(**options: bool) -> Callable[[str], str]:
    return lambda html: trafilatura.extract(html, output_format="markdown", **options) or ""


EXTRACTORS = {
    "Toolcrib": toolcrib,
    "trafilatura": peer(),
    "trafilatura, favor_recall": peer(favor_recall=True),
}


def shingles(text: str) -> Counter[tuple[str, ...]]:
    tokens = re.findall(r"\w+", LINK_TARGET.sub("]", text).replace("\\_", "_").lower())
    starts = range(max(len(tokens) - 3, 1) if tokens else 0)
    return Counter(tuple(tokens[start : start + 4]) for start in starts)


def compare(output: str, truth: str) -> tuple[float, float, float]:
    found, wanted = shingles(output), shingles(truth)
    if not (shared := (found & wanted).total()):
        return 0, 0, 0
    precision, recall = shared / found.total(), shared / wanted.total()
    return 2 * precision * recall / (precision + recall), precision, recall


def measure(path: str) -> dict[str, list[Score]]:
    scores = defaultdict(list)
    for extract in EXTRACTORS.values():
        extract("<html><body><p>Imports and caches are not part of a page's cost.</p>")
    gc.freeze()
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for page in map(json.loads, lines):
            for name, extract in EXTRACTORS.items():
                start = time.process_time()
                output = extract(page["html"])
                gc.collect()  # Each pays for its own garbage.
                cpu_ms = (time.process_time() - start) * 1000
                accuracy = compare(output, page["text"])
                scores[name].append(Score(page["type"], *accuracy, cpu_ms))
    return scores


def summarize(scores: list[Score]) -> dict[str, float]:
    kinds = dict.fromkeys(score.kind for score in scores)
    return {
        "F1": mean(s.f1 for s in scores),
        "Precision": mean(s.precision for s in scores),
        "Recall": mean(s.recall for s in scores),
        **{f"F1, {kind}": mean(s.f1 for s in scores if s.kind == kind) for kind in kinds},
        "CPU ms a page": mean(s.cpu_ms for s in scores),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages")
    columns = {name: summarize(s) for name, s in measure(parser.parse_args().pages).items()}
    for column in columns.values():
        column["CPU, trafilatura = 1"] = (
            column["CPU ms a page"] / columns["trafilatura"]["CPU ms a page"]
        )
    print("| |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for row in columns["Toolcrib"]:
        digits = 1 if row == "CPU ms a page" else 3
        print(f"| {row} |", " | ".join(f"{c[row]:.{digits}f}" for c in columns.values()), "|")


if __name__ == "__main__":
    main()
