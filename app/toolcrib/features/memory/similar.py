"""Which memories say nearly what a new one says, or are outdated by it."""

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
from toolcrib.features.memory.statements import CLOSE, Statement
from toolcrib.search.words import query_terms

NAMED = 3
CANDIDATES = 20
RELATED = 0.3
"""A note that is less similar than this is seldom outdated by the new one."""
QUICK_TEXT = 1000
"""Up to so many characters, a loaded model takes a few hundredths of a second at most."""


@dataclass
class Comparison:
    hits: Hits = field(default_factory=list)
    outdated: set[str] = field(default_factory=set)
    model: str = ""
    vector: vectors.Made | None = None

    def others(self, own_id: str) -> list[dict[str, Any]]:
        return [
            {"id": row.id, "text": row.text[:300], "similarity": round(score, 2)}
            | ({"may_be_outdated": True} if row.id in self.outdated else {})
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
        found, complete, new = Comparison(), False, Statement(text)
        if len(text) <= QUICK_TEXT and (keys := tuple(only.keys)) not in self._busy:
            self._busy.add(keys)
            try:
                found, complete = await self._by_meaning(text, only, min(threshold, RELATED))
            finally:
                self._busy.remove(keys)
        by_meaning = {row.id: score for row, score in found.hits}
        if groups := [*new.lookups(), *([] if complete else _groups(text, threshold))]:
            hits = await self._db.read(_by_words, text, groups, only)
            found.hits += [hit for hit in hits if hit[0].id not in by_meaning]
        for row, _ in found.hits:
            if new.outdates(Statement(row.text), close=by_meaning.get(row.id, 0) >= CLOSE):
                found.outdated.add(row.id)
        kept = (hit for hit in found.hits if hit[1] >= threshold or hit[0].id in found.outdated)
        found.hits = sorted(kept, key=lambda hit: -hit[1])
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
        scores = await indexes.run(lambda: nearest(texts, data, encoder, CANDIDATES))
        close = {seq: score for seq, score in scores.items() if score >= threshold}
        hits = await self._db.read(queries.by_seq, close, only.conditions()) if close else []
        made = vectors.Made(digest(text.strip()), data)
        return Comparison(hits, model=encoder.prepared.identity, vector=made), not waiting


def _groups(text: str, threshold: float) -> list[list[str]]:
    """Pigeonhole filter: a similar text lacks at most k words, so one of k+1 groups is whole."""
    own = query_terms(text)
    count = min(int(len(own) * (1 - threshold / (2 - threshold))) + 1, len(own))
    return [own[start::count] for start in range(min(count, 16))]


def _by_words(db: Connection, text: str, groups: list[list[str]], only: Filter) -> Hits:
    """Similarity is the share of the two texts' words that both have."""
    own, scored = set(query_terms(text)), []
    for row in keyword.with_a_group(db, groups, only.keys, only.conditions(), CANDIDATES):
        other = set(query_terms(row.text))
        scored.append((row, 2 * len(other & own) / (len(other) + len(own))))
    return scored
