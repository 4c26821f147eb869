"""Which of some texts best answer a query: directives, skills or tools.

What needs numpy is imported only once a model has loaded.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from toolcrib.search.models import Models
from toolcrib.search.words import bm25, query_terms, terms

if TYPE_CHECKING:
    from toolcrib.search.embeddings.models import Encoder
    from toolcrib.search.passages import Passages
    from toolcrib.search.ranking import Query, Ranking

T = TypeVar("T")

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


class TextSearch:
    def __init__(self, models: Models) -> None:
        self.models = models
        self._passages: Passages | None = None

    async def rank(self, text: str, texts: Sequence[str], limit: int) -> Found[int]:
        """The places of the best of these texts."""
        wanted = query_terms(text)[:MAX_QUERY_TERMS]
        if (encoder := self.models.encoder.get()) is None:
            scores = bm25(wanted, [terms(each) for each in texts])
            places = sorted(
                (n for n, score in enumerate(scores) if score), key=lambda n: -scores[n]
            )
            return Found(places[:limit], "keyword", self.models.why_by_keyword())
        query = await self.query(text, wanted, encoder)
        ranking = await self._passages_for(encoder).ranking(query, texts)
        if verdicts := await self.verdicts(text, {n: texts[n] for n in ranking.best(RERANKED)}):
            ranking.revise(verdicts)
        return found(list(ranking.best(limit)), ranking)

    async def query(self, text: str, wanted: list[str], encoder: "Encoder") -> "Query":
        from toolcrib.search.ranking import Query

        return Query(text, wanted, await self.models.run(encoder.query, text), encoder)

    async def verdicts(self, query: str, texts: Mapping[int, str]) -> dict[int, float]:
        if (reranker := self.models.reranker.get()) is None:
            return {}
        scores = (self.models.run(reranker.score, query, text) for text in texts.values())
        return dict(zip(texts, await asyncio.gather(*scores), strict=True))

    def _passages_for(self, encoder: "Encoder") -> "Passages":
        from toolcrib.search.passages import Passages

        if self._passages is None or self._passages.encoder is not encoder:
            self._passages = Passages(encoder, self.models)
        return self._passages


def found(items: list[T], ranking: "Ranking") -> Found[T]:
    retrieval, note = ("hybrid", "") if ranking.complete else ("partial", _PARTIAL)
    return Found(items, retrieval, note, ranking.revised)
