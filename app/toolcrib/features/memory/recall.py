"""Search: which memories, or which directives, best answer a query.

What needs numpy is imported only once a model has loaded.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from toolcrib.core.background import every
from toolcrib.core.home import Home
from toolcrib.core.settings import SettingsFile
from toolcrib.db import Database
from toolcrib.db.rows import AnyRow
from toolcrib.features.memory import keyword as memory_search
from toolcrib.features.memory import store as memories
from toolcrib.features.memory.embedder import Embedder
from toolcrib.features.memory.similar import Similar
from toolcrib.search.models import Models
from toolcrib.search.words import bm25, query_terms, terms

if TYPE_CHECKING:
    from toolcrib.features.memory.index_sync import Mirror
    from toolcrib.search.embeddings.models import Encoder
    from toolcrib.search.passages import Passages
    from toolcrib.search.ranking import Query, Ranking

T = TypeVar("T")

POLL_SECONDS = 0.25
MAX_QUERY_TERMS = 200
RERANKED = 30
_PARTIAL = "Some are not embedded yet, and were matched by keyword only."


@dataclass(frozen=True)
class Found(Generic[T]):
    items: list[T]
    retrieval: str
    note: str = ""
    reranked: bool = False

    @property
    def method(self) -> dict[str, Any]:
        """How it was found, for the reply."""
        said = {"retrieval": self.retrieval, "reranked": self.reranked, "note": self.note}
        return {key: value for key, value in said.items() if value}


class Recall:
    def __init__(self, db: Database, settings: SettingsFile, home: Home) -> None:
        self._db = db
        self.models = Models(home, settings)
        self._embedder = Embedder(db, self.models, home)
        self.similar = Similar(db, self.models, self._embedder)
        self._passages: Passages | None = None

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        try:
            async with every(POLL_SECONDS, self._embedder.work):
                yield
        finally:
            if self._passages:
                self._passages.close()
            await self.models.close()

    async def search(self, text: str, only: memories.Filter, limit: int) -> Found[dict[str, Any]]:
        wanted = query_terms(text)[:MAX_QUERY_TERMS]
        if mirror := self._embedder.mirror():
            query, current = await asyncio.gather(
                self._query(text, wanted, mirror.encoder), mirror.catch_up()
            )
            if current:
                return await self._search_mirror(mirror, query, only, limit)
        hits = await self._db.read(memory_search.by_keyword, wanted, only.conditions(), limit)
        best = max((score for _, score in hits), default=1)
        items = [_view(row, score / best) for row, score in hits]
        if mirror:
            return Found(items, "partial", "Matched by keyword only: the index is still loading.")
        return Found(items, "keyword", self.models.why_by_keyword())

    async def rank(self, text: str, texts: Sequence[str], limit: int) -> Found[int]:
        """The places of the best of these texts."""
        wanted = query_terms(text)[:MAX_QUERY_TERMS]
        if (encoder := self.models.encoder.get()) is None:
            scores = bm25(wanted, [terms(each) for each in texts])
            places = sorted(
                (n for n, score in enumerate(scores) if score), key=lambda n: -scores[n]
            )
            return Found(places[:limit], "keyword", self.models.why_by_keyword())
        query = await self._query(text, wanted, encoder)
        ranking = await self._passages_for(encoder).ranking(query, texts)
        if verdicts := await self._verdicts(text, {n: texts[n] for n in ranking.best(RERANKED)}):
            ranking.revise(verdicts)
        return _found(list(ranking.best(limit)), ranking)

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
            if verdicts := await self._verdicts(query.text, texts):
                await mirror.run(lambda: ranking.revise(verdicts))
        return _found([_view(row, score) for row, score in await best_rows(limit)], ranking)

    async def _query(self, text: str, wanted: list[str], encoder: "Encoder") -> "Query":
        from toolcrib.search.ranking import Query

        return Query(text, wanted, await self.models.run(encoder.query, text), encoder)

    async def _verdicts(self, query: str, texts: Mapping[int, str]) -> dict[int, float]:
        if (reranker := self.models.reranker.get()) is None:
            return {}
        scores = (self.models.run(reranker.score, query, text) for text in texts.values())
        return dict(zip(texts, await asyncio.gather(*scores), strict=True))

    def _passages_for(self, encoder: "Encoder") -> "Passages":
        from toolcrib.search.passages import Passages

        if self._passages is None or self._passages.encoder is not encoder:
            self._passages = Passages(encoder, self.models)
        return self._passages


def _found(items: list[T], ranking: "Ranking") -> Found[T]:
    retrieval, note = ("hybrid", "") if ranking.complete else ("partial", _PARTIAL)
    return Found(items, retrieval, note, ranking.revised)


def _view(row: AnyRow, score: float) -> dict[str, Any]:
    return {**memories.view(row), "score": round(score, 3)}
