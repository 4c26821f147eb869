"""Which memories say nearly what a new one says."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from toolcrib.db import Connection, Database
from toolcrib.db.rows import digest
from toolcrib.features.memory import keyword, queries, vectors
from toolcrib.features.memory.embedder import BATCH
from toolcrib.features.memory.queries import Filter, Hits
from toolcrib.features.memory.recall import Recall
from toolcrib.features.memory.scopes import Scope
from toolcrib.search.words import query_terms

NAMED = 3
QUICK_TEXT = 1000
"""Up to so many characters, a loaded model takes a few hundredths of a second at most."""


@dataclass
class Comparison:
    hits: Hits = field(default_factory=list)
    model: str = ""
    vector: vectors.Made | None = None

    def others(self, own_id: str) -> list[dict[str, Any]]:
        return [
            {"id": row.id, "text": row.text[:300], "similarity": round(score, 2)}
            for row, score in self.hits
            if row.id != own_id
        ][:NAMED]

    def keep_vector(self, db: Connection, own_id: str) -> None:
        """Call this once the text is stored, so that its vector is not made again."""
        if self.vector:
            vectors.save(db, self.model, {own_id: self.vector})


class Similar:
    def __init__(self, db: Database, recall: Recall) -> None:
        self._db = db
        self._recall = recall
        self._busy: set[tuple[str, ...]] = set()
        """The scopes of each add that is using the model."""

    async def compare(self, text: str, scopes: Sequence[Scope], threshold: float) -> Comparison:
        """By meaning where that keeps no add waiting for its like, and else by shared words."""
        only = Filter([scope for scope in scopes if scope.folder is None])
        found, complete = Comparison(), False
        if len(text) <= QUICK_TEXT and (keys := tuple(only.keys)) not in self._busy:
            self._busy.add(keys)
            try:
                found, complete = await self._by_meaning(text, only, threshold)
            finally:
                self._busy.remove(keys)
        if not complete:
            named = {row.id for row, _ in found.hits}
            hits = await self._db.read(_by_words, text, only, threshold)
            found.hits += [hit for hit in hits if hit[0].id not in named]
        found.hits.sort(key=lambda hit: -hit[1])
        return found

    async def _by_meaning(
        self, text: str, only: Filter, threshold: float
    ) -> tuple[Comparison, bool]:
        """And whether every memory in reach was compared."""
        indexes = self._recall.indexes()
        if indexes is None or (current := await indexes.current(only, pages=1)) is None:
            return Comparison(), False
        from toolcrib.search.ranking import nearest

        encoder, texts = indexes.encoder, await indexes.run(lambda: indexes.select(current, only))
        if (waiting := len(texts) - int(texts.embedded.sum())) >= BATCH:
            return Comparison(), False
        data = await self._recall.models.run(encoder.stored, text)
        scores = await indexes.run(lambda: nearest(texts, data, encoder, NAMED + 1))
        close = {seq: score for seq, score in scores.items() if score >= threshold}
        hits = await self._db.read(queries.by_seq, close, only.conditions()) if close else []
        made = vectors.Made(digest(text.strip()), data)
        return Comparison(hits, encoder.prepared.identity, made), not waiting


def _by_words(db: Connection, text: str, only: Filter, threshold: float) -> Hits:
    """Similarity is the share of the two texts' words that both have."""
    own = query_terms(text)
    # Pigeonhole filter: a similar text lacks at most k words, so it holds one of k+1 groups whole.
    count = min(int(len(own) * (1 - threshold / (2 - threshold))) + 1, len(own))
    groups = [own[start::count] for start in range(min(count, 16))]
    scored = []
    for row in keyword.with_a_group(db, groups, only.keys, only.conditions(), limit=20):
        other = set(query_terms(row.text))
        scored.append((row, 2 * len(other.intersection(own)) / (len(other) + len(own))))
    return [hit for hit in scored if hit[1] >= threshold]
