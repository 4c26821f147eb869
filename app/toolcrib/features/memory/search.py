"""Which memories best answer a query, and which say nearly what a new one says."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core.background import every
from toolcrib.core.limiter import Limiter
from toolcrib.db import Database
from toolcrib.db.rows import AnyRow
from toolcrib.features.memory import queries, recency, vectors
from toolcrib.features.memory.indexes import ScopeIndexes
from toolcrib.features.memory.queries import Filter, Hits
from toolcrib.features.memory.store import digest_of
from toolcrib.search.index import Selection
from toolcrib.search.models import Models
from toolcrib.search.ranking import Ranking, nearest, sharing_terms
from toolcrib.search.texts import RERANKED, Found, TextSearch
from toolcrib.search.words import QUICK_CHARS, query_terms

POLL_SECONDS = 0.25
SEARCH_SECONDS, ADD_SECONDS = 20, 1
"""How long a search, and an add, wait for their scopes to load."""
SIMILAR_CANDIDATES = 20
QUICK_TEXT = 1000
"""Up to this many characters, a loaded model takes a few hundredths of a second at most."""


class MemorySearch:
    def __init__(self, db: Database, models: Models) -> None:
        self.models = models
        self._db = db
        self._texts = TextSearch(models)
        self._embedder = vectors.Embedder(db, models)
        self._indexes: ScopeIndexes | None = None
        self._embedding_adds = Limiter()

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        try:
            async with every(POLL_SECONDS, self._embedder.work):
                yield
        finally:
            if self._indexes:
                self._indexes.close()
            await self.models.close()

    async def search(self, text: str, only: Filter, limit: int) -> Found[tuple[AnyRow, float]]:
        indexes = self._current_indexes()
        query, (texts, is_whole) = await asyncio.gather(
            self._texts.parse(text, indexes.encoder), indexes.select(only, SEARCH_SECONDS)
        )
        ranking = await indexes.run(lambda: Ranking(texts, query))
        if indexes.encoder and self.models.reranker.get():
            best = {row.seq: row.text for row, _ in await self._rows(ranking.best(RERANKED), only)}
            if scores := await self._texts.rerank_scores(text, best):
                await indexes.run(lambda: ranking.revise(scores))
        hits = await self._rows(ranking.best(max(limit, recency.CANDIDATES)), only)
        hits = (await indexes.run(lambda: recency.reorder(text, hits, ranking)))[:limit]
        if not is_whole:
            return Found(hits, "partial", "Not all memories are loaded yet. Search again soon.")
        return self._texts.found(hits, query, ranking)

    async def similar(
        self, text: str, only: Filter, threshold: float
    ) -> tuple[list[dict[str, Any]], vectors.Vector | None]:
        """The memories that resemble a new text or that it outdates, and its vector if made.

        They are compared by meaning where that is quick, and otherwise by shared words.
        """
        indexes = self._current_indexes()
        texts, _ = await indexes.select(only, ADD_SECONDS)
        least = min(threshold, recency.RELATED) if recency.may_outdate(text) else threshold
        by_meaning, vector = await self._nearest(text, only, texts, indexes)
        candidates = {seq: score for seq, score in by_meaning.items() if score >= least}
        if vector is None or not texts.embedded.all():
            terms = await off_loop_if_large(text, lambda: query_terms(text), QUICK_CHARS)
            shared = len(terms) * least / (2 - least)  # with fewer, no text is similar enough
            seqs = await indexes.run(
                lambda: sharing_terms(texts, terms, shared, SIMILAR_CANDIDATES)
            )
            candidates |= dict.fromkeys(seqs, 0)
        rows = [row for row, _ in await self._rows(candidates, only)]

        def compare() -> list[dict[str, Any]]:
            found = []
            for row in rows:
                score = by_meaning.get(row.seq) or recency.word_overlap(text, row.text)
                shown = {"id": row.id, "text": row.text[:300], "similarity": round(score, 2)}
                if score >= least and recency.tells_of_change(text, row.text):
                    found.append(shown | {"may_be_outdated": True})
                elif score >= threshold:
                    found.append(shown)
            return sorted(found, key=lambda each: -each["similarity"])

        return await off_loop_if_large([row.text for row in rows], compare, QUICK_CHARS), vector

    async def _nearest(
        self, text: str, only: Filter, texts: Selection, indexes: ScopeIndexes
    ) -> tuple[dict[int, float], vectors.Vector | None]:
        """The nearest memories' scores and the text's vector, unless the add would have to wait."""
        encoder, slot = indexes.encoder, self._embedding_adds.slot(tuple(only.scope_keys))
        is_behind = len(texts) - texts.embedded.sum() >= vectors.BATCH
        if encoder is None or is_behind or slot.is_full or len(text) > QUICK_TEXT:
            return {}, None
        async with slot:
            data = await self.models.run(encoder.stored, text)
        scores = await indexes.run(lambda: nearest(texts, data, encoder, SIMILAR_CANDIDATES))
        return scores, vectors.Vector(encoder.prepared.identity, digest_of(text), data)

    def _current_indexes(self) -> ScopeIndexes:
        """The indexes for the model in use. Until one has loaded, they hold words alone."""
        encoder = self.models.encoder.get()
        if self._indexes is None or self._indexes.encoder is not encoder:
            self._indexes = ScopeIndexes(
                self._db, encoder, lambda: self.models.settings().index_mb * 2**20
            )
        return self._indexes

    async def _rows(self, scores: dict[int, float], only: Filter) -> Hits:
        # Rows come from the database, under the same filter: the index only names them.
        return await self._db.read(queries.by_seq, scores, only) if scores else []
