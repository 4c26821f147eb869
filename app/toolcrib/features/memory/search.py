"""Search: which memories best answer a query.

The modules that need numpy are imported only once a model has loaded.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core.background import every
from toolcrib.core.home import Home
from toolcrib.db import Database
from toolcrib.db.rows import AnyRow
from toolcrib.features.memory import keyword, queries, recency
from toolcrib.features.memory.embedder import Embedder
from toolcrib.features.memory.indexer import Indexer
from toolcrib.features.memory.queries import Conditions, Filter, Hits
from toolcrib.features.memory.statements import with_changes
from toolcrib.search.models import Models
from toolcrib.search.texts import RERANKED, Found, TextSearch, found
from toolcrib.search.words import QUICK_CHARS, query_words

if TYPE_CHECKING:
    from toolcrib.features.memory.indexes import ScopeIndexes
    from toolcrib.search.ranking import Ranking

POLL_SECONDS = 0.25
Scored = tuple[AnyRow, float]


class MemorySearch:
    def __init__(self, db: Database, models: Models, home: Home) -> None:
        self.models = models
        self.indexer = Indexer(db)
        self._db = db
        self._texts = TextSearch(models)
        self._embedder = Embedder(db, models, home)
        self._indexes: ScopeIndexes | None = None

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        try:
            async with every(POLL_SECONDS, self._embedder.work):
                yield
        finally:
            if self._indexes:
                self._indexes.close()
            await self.models.close()

    def indexes(self) -> "ScopeIndexes | None":
        """The in-memory indexes for the model in use, or None until it has loaded."""
        encoder = self.models.encoder.get()
        if self._indexes and self._indexes.encoder is not encoder:
            self._indexes.close()
            self._indexes = None
        if encoder and not self._indexes:
            from toolcrib.features.memory.indexes import ScopeIndexes

            self._indexes = ScopeIndexes(
                self._db, encoder, lambda: self.models.settings().index_mb * 2**20
            )
        return self._indexes

    async def search(self, text: str, only: Filter, limit: int) -> Found[Scored]:
        if (indexes := self.indexes()) is None:
            hits = await self.by_keyword(text, only.keys, only.conditions(), limit)
            return Found(hits, "keyword", self.models.why_by_keyword())
        from toolcrib.search.ranking import Ranking

        words = await off_loop_if_large(text, lambda: with_changes(query_words(text)), QUICK_CHARS)
        await self.indexer.catch_up(only.keys)
        query, current = await asyncio.gather(
            self._texts.query(text, words, indexes.encoder), indexes.current(only)
        )
        if current is None:
            hits = await self.by_keyword(text, only.keys, only.conditions(), limit)
            return Found(hits, "partial", "Matched by keyword only: the index is still loading.")
        ranking = await indexes.run(lambda: Ranking(indexes.select(current, only), query))
        if self.models.reranker.get():
            texts = {row.seq: row.text for row, _ in await self._best(ranking, only, RERANKED)}
            if scores := await self._texts.rerank_scores(text, texts):
                await indexes.run(lambda: ranking.revise(scores))
        hits = await self._best(ranking, only, max(limit, recency.CANDIDATES))
        hits = await indexes.run(lambda: recency.reorder(text, hits, ranking.compare))
        return found(hits[:limit], ranking)

    async def by_keyword(
        self, text: str, scopes: keyword.ScopeKeys, conditions: Conditions, limit: int
    ) -> Hits:
        """Search the database's keyword index. Scores run from 0 to 1."""

        def search() -> Hits:
            words, count = with_changes(query_words(text)), max(limit, recency.CANDIDATES)
            with self._db.snapshot() as db:
                hits = keyword.search(db, words, scopes, conditions, count)
            return [(row, score / hits[0][1]) for row, score in recency.reorder(text, hits)[:limit]]

        await self.indexer.catch_up(scopes)
        return await self.models.run(search)

    async def _best(self, ranking: "Ranking", only: Filter, limit: int) -> Hits:
        # Rows come from the database, under the same filter: the index only names them.
        return await self._db.read(queries.by_seq, ranking.best(limit), only.conditions())
