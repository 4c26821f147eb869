"""mem0 on the data of `benchmarks.recall`, in process, with Toolcrib's own embedding model.

    pip install mem0ai==2.2.1
    python -m benchmarks.peers.mem0_recall DATA.json

With fastembed and spaCy installed too, mem0 searches by keyword as well. It then downloads
Qdrant/bm25 and en_core_web_sm.
"""

import asyncio
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.recall import MODEL, metrics
from toolcrib.search.embeddings import fetch
from toolcrib.search.embeddings.models import Encoder
from toolcrib.search.index import unpack


class Embedder:
    def __init__(self, encoder):
        self._encoder = encoder

    def embed(self, text, memory_action=None):
        if memory_action == "search":
            return self._encoder.query(text).tolist()
        return unpack(self._encoder.stored(text), self._encoder.size)[0].tolist()

    def embed_batch(self, texts, memory_action="add"):
        return [self.embed(text, memory_action) for text in texts]


def scores(folder, encoder, items, questions):
    from mem0 import Memory

    # With infer=False and the embedder replaced, neither OpenAI client is ever called.
    unused = {"provider": "openai", "config": {"api_key": "unused"}}
    qdrant = {"path": f"{folder}/qdrant", "embedding_model_dims": encoder.size}
    memory = Memory.from_config(
        {
            "llm": unused,
            "embedder": unused,
            "vector_store": {"provider": "qdrant", "config": qdrant},
            "history_db_path": ":memory:",
        }
    )
    memory.embedding_model = Embedder(encoder)
    for item in items:
        memory.add(item["text"], user_id="user", metadata={"keys": item["keys"]}, infer=False)
    for question in questions:
        found = memory.search(question["question"], top_k=10, filters={"user_id": "user"})
        yield metrics(question, [each["metadata"]["keys"] for each in found["results"]])


def main():
    conversations = json.loads(Path(sys.argv[1]).read_bytes())["conversations"]
    encoder = Encoder(asyncio.run(fetch(MODEL)))
    print("| Store | R@10 | R@5 | MRR |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=scratch)
        for kind in ("facts", "turns"):
            rows = [
                row
                for n, each in enumerate(conversations)
                for row in scores(f"{scratch}/{kind}{n}", encoder, each[kind], each["questions"])
            ]
            means = (100 * statistics.mean(column) for column in zip(*rows, strict=True))
            print(f"| {kind} |", *(f"{mean:.1f} |" for mean in means), flush=True)


if __name__ == "__main__":
    main()
