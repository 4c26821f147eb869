"""Which memories say nearly what a new one says, or are outdated by it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.db import Connection, Database
from toolcrib.db.rows import Rows
from toolcrib.features.memory import keyword, queries, vectors
from toolcrib.features.memory.embedder import BATCH
from toolcrib.features.memory.lines import digest_of
from toolcrib.features.memory.queries import Filter, Hits
from toolcrib.features.memory.scopes import Scope
from toolcrib.features.memory.search import MemorySearch
from toolcrib.features.memory.statements import CLOSE, Statement
from toolcrib.search.words import QUICK_CHARS, query_terms

NAMED = 3
CANDIDATES = 20
RELATED = 0.3
"""A note that is less similar than this is seldom outdated by the new one."""
QUICK_TEXT = 1000
"""Up to this many characters, a loaded model takes a few hundredths of a second at most."""
_GROUPS = 16


@dataclass
class Comparison:
    hits: Hits = field(default_factory=list)
    outdated: set[str] = field(default_factory=set)
    model: str = ""
    vector: vectors.Vector | None = None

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
    def __init__(self, db: Database, search: MemorySearch) -> None:
        self._db = db
        self._search = search
        self._busy: set[tuple[str, ...]] = set()
        """The scopes of each add that is using the model."""

    async def compare(self, text: str, scopes: Sequence[Scope], threshold: float) -> Comparison:
        """Find similar memories by meaning if that is quick, and otherwise by shared words."""
        only = Filter([scope for scope in scopes if scope.folder is None])
        found, complete, new = Comparison(), False, Statement(text)
        if len(text) <= QUICK_TEXT and (keys := tuple(only.keys)) not in self._busy:
            self._busy.add(keys)
            try:
                found, complete = await self._by_meaning(text, only, min(threshold, RELATED))
            finally:
                self._busy.remove(keys)
        by_meaning = {row.id: score for row, score in found.hits}
        own = await off_loop_if_large(text, lambda: query_terms(text), QUICK_CHARS)
        if groups := [*new.lookups(), *([] if complete else _groups(own, threshold))]:
            rows = await self._db.read(
                keyword.with_a_group, groups, only.keys, only.conditions(), CANDIDATES
            )
            texts = [row.text for row in rows]
            hits = await off_loop_if_large(texts, lambda: _by_words(set(own), rows), QUICK_CHARS)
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
        """The nearest memories, and whether every memory in reach was compared."""
        indexes = self._search.indexes()
        if indexes is None or (current := await indexes.current(only, pages=1)) is None:
            return Comparison(), False
        from toolcrib.search.ranking import nearest

        encoder, texts = indexes.encoder, await indexes.run(lambda: indexes.select(current, only))
        if (waiting := len(texts) - int(texts.embedded.sum())) >= BATCH:
            return Comparison(), False
        data = await self._search.models.run(encoder.stored, text)
        scores = await indexes.run(lambda: nearest(texts, data, encoder, CANDIDATES))
        close = {seq: score for seq, score in scores.items() if score >= threshold}
        hits = await self._db.read(queries.by_seq, close, only.conditions()) if close else []
        made = vectors.Vector(digest_of(text), data)
        return Comparison(hits, model=encoder.prepared.identity, vector=made), not waiting


def _groups(terms: list[str], threshold: float) -> list[list[str]]:
    """Pigeonhole filter: a similar text lacks at most k words, so one of k+1 groups is whole."""
    count = min(int(len(terms) * (1 - threshold / (2 - threshold))) + 1, len(terms))
    return [terms[start::count] for start in range(min(count, _GROUPS))]


def _by_words(own: set[str], rows: Rows) -> Hits:
    """Each memory with the Dice coefficient of its terms and these."""
    others = ((row, set(query_terms(row.text))) for row in rows)
    return [(row, 2 * len(other & own) / (len(other) + len(own))) for row, other in others]
