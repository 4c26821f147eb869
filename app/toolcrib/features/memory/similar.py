"""Which memories say nearly what a new one says."""

from dataclasses import dataclass, field
from typing import Any

from toolcrib.db import Connection, Database
from toolcrib.db.rows import digest
from toolcrib.features.memory import keyword as memory_search
from toolcrib.features.memory import vectors
from toolcrib.features.memory.embedder import BATCH, Embedder
from toolcrib.features.memory.keyword import Hits
from toolcrib.features.memory.store import Filter
from toolcrib.search.models import Models
from toolcrib.search.words import query_terms

NAMED = 3
QUICK_TEXT = 1000
"""Up to so many characters, a loaded model takes a few hundredths of a second at most."""


@dataclass
class Comparison:
    hits: Hits = field(default_factory=list)
    model: str = ""
    vectors: dict[str, bytes] = field(default_factory=dict)

    def others(self, own_id: str) -> list[dict[str, Any]]:
        return [
            {"id": row.id, "text": row.text[:300], "similarity": round(score, 2)}
            for row, score in self.hits
            if row.id != own_id
        ][:NAMED]

    def keep_vector(self, db: Connection) -> None:
        """Call this once the text is stored, so that its vector is not made again."""
        if self.vectors:
            vectors.save(db, self.model, self.vectors)


class Similar:
    def __init__(self, db: Database, models: Models, embedder: Embedder) -> None:
        self._db = db
        self._models = models
        self._embedder = embedder
        self._busy = False

    async def compare(self, text: str, only: Filter, threshold: float) -> Comparison:
        """By meaning where that keeps no add waiting, and else by shared words."""
        found, complete = Comparison(), False
        if len(text) <= QUICK_TEXT and not self._busy:
            self._busy = True
            try:
                found, complete = await self._by_meaning(text, only, threshold)
            finally:
                self._busy = False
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
        mirror = self._embedder.mirror()
        if mirror is None or not await mirror.catch_up(within=100):
            return Comparison(), False
        if len(await mirror.unembedded(BATCH)) == BATCH:  # the model has a backlog
            return Comparison(), False
        vector = await self._models.run(mirror.encoder.stored, text)
        scores, complete = await mirror.nearest(vector, only, NAMED + 1)
        close = {seq: score for seq, score in scores.items() if score >= threshold}
        hits = await self._db.read(memory_search.by_seq, close, only.conditions()) if close else []
        made = {digest(text.strip()): vector}
        return Comparison(hits, mirror.encoder.prepared.identity, made), complete


def _by_words(db: Connection, text: str, only: Filter, threshold: float) -> Hits:
    """Similarity is the share of the two texts' words that both have."""
    own = query_terms(text)
    # Deal the words into one hand more than a similar text can lack: it holds one hand whole.
    hands = min(int(len(own) * (1 - threshold / (2 - threshold))) + 1, len(own))
    groups = [own[start::hands] for start in range(min(hands, 16))]
    scored = []
    for row in memory_search.with_a_group(db, groups, only.conditions(), limit=20):
        other = set(query_terms(row.text))
        scored.append((row, 2 * len(other.intersection(own)) / (len(other) + len(own))))
    return [hit for hit in scored if hit[1] >= threshold]
