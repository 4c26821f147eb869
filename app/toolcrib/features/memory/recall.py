"""Search: which memories best answer a query.

What needs numpy is imported only once a model has loaded.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from toolcrib.core.background import every
from toolcrib.core.home import Home
from toolcrib.db import Database
from toolcrib.db.rows import AnyRow
from toolcrib.features.memory import keyword as memory_search
from toolcrib.features.memory import store as memories
from toolcrib.features.memory.embedder import Embedder
from toolcrib.features.memory.similar import Similar
from toolcrib.search.models import Models
from toolcrib.search.texts import MAX_QUERY_TERMS, RERANKED, Found, TextSearch, found
from toolcrib.search.words import query_terms

if TYPE_CHECKING:
    from toolcrib.features.memory.index_sync import Mirror
    from toolcrib.search.ranking import Query


POLL_SECONDS = 0.25


class Recall:
    def __init__(self, db: Database, models: Models, home: Home) -> None:
        self._db = db
        self.models = models
        self._texts = TextSearch(models)
        self._embedder = Embedder(db, self.models, home)
        self.similar = Similar(db, self.models, self._embedder)

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        try:
            async with every(POLL_SECONDS, self._embedder.work):
                yield
        finally:
            await self.models.close()

    async def search(self, text: str, only: memories.Filter, limit: int) -> Found[dict[str, Any]]:
        wanted = query_terms(text)[:MAX_QUERY_TERMS]
        if mirror := self._embedder.mirror():
            query, current = await asyncio.gather(
                self._texts.query(text, wanted, mirror.encoder), mirror.catch_up()
            )
            if current:
                return await self._search_mirror(mirror, query, only, limit)
        hits = await self._db.read(memory_search.by_keyword, wanted, only.conditions(), limit)
        best = max((score for _, score in hits), default=1)
        items = [_view(row, score / best) for row, score in hits]
        if mirror:
            return Found(items, "partial", "Matched by keyword only: the index is still loading.")
        return Found(items, "keyword", self.models.why_by_keyword())

    async def _search_mirror(
        self, mirror: "Mirror", query: "Query", only: memories.Filter, limit: int
    ) -> Found[dict[str, Any]]:
        # Rows come from the database, under the same filter: the mirror only names them.
        async def best_rows(count: int) -> memory_search.Hits:
            scores = ranking.best(count)
            return await self._db.read(memory_search.by_seq, scores, only.conditions())

        ranking = await mirror.ranking(query, only)
        if self.models.reranker.get():
            texts = {row.seq: row.text for row, _ in await best_rows(RERANKED)}
            if verdicts := await self._texts.verdicts(query.text, texts):
                await mirror.run(lambda: ranking.revise(verdicts))
        return found([_view(row, score) for row, score in await best_rows(limit)], ranking)


def _view(row: AnyRow, score: float) -> dict[str, Any]:
    return {**memories.view(row), "score": round(score, 3)}
