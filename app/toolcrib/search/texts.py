"""Which of some texts best answer a query: directives, skills or tools."""

import asyncio
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cachetools import LRUCache

from toolcrib.search.models import Models
from toolcrib.search.words import QUICK_CHARS, Forms, Query, query_words

if TYPE_CHECKING:
    from toolcrib.search.embeddings.models import Encoder
    from toolcrib.search.ranking import Corpus, Ranking

T = TypeVar("T")

RERANKED = 30
KEPT_LISTS, KEPT_TEXTS = 100, 25_000
"""Beyond either, the indexes of the lists that were searched longest ago are dropped."""
PATIENCE_SECONDS = 0.5
"""Searches wait this long for new texts' vectors. The rest are made for later searches."""
_EMBEDDED_CHARS = 4000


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
        self._corpora: LRUCache[Hashable, tuple[Corpus, asyncio.Task[None], float]]
        self._corpora = LRUCache(KEPT_TEXTS, lambda kept: _size(kept[0].texts))
        self._vectors: LRUCache[Hashable, bytes] = LRUCache(KEPT_TEXTS)

    async def rank(self, text: str, texts: Sequence[str], limit: int) -> Found[int]:
        """The positions of the best of these texts. An equal list is not indexed a second time."""
        from toolcrib.search.ranking import Corpus  # numpy stays out of start-up

        encoder = self.models.encoder.get()
        if (key := (encoder and encoder.prepared.identity, tuple(texts))) not in self._corpora:
            corpus = Corpus(key[1], encoder.size if encoder else 0)
            embedding = asyncio.create_task(self._embed(key, corpus, encoder))
            self._corpora[key] = corpus, embedding, time.monotonic() + PATIENCE_SECONDS
        corpus, embedding, patient_until = self._corpora[key]
        query = await self.parse(text, encoder)
        if not embedding.done() and (left := patient_until - time.monotonic()) > 0:
            await asyncio.wait([embedding], timeout=left)
        ranking = await self.models.run(corpus.rank, query)
        best = {place: texts[place] for place in ranking.best(RERANKED)}
        if encoder and (scores := await self.rerank_scores(text, best)):
            ranking.revise(scores)
        return self.found(list(ranking.best(limit, latest_first=False)), query, ranking)

    async def parse(self, text: str, encoder: "Encoder | None") -> Query:
        """A query's words and, if there is a model, its vector."""
        is_long = len(text) > QUICK_CHARS
        words = await self.models.run(query_words, text) if is_long else query_words(text)
        return await self.query(text, words, encoder) if encoder else Query(words)

    async def query(self, text: str, words: Sequence[Forms], encoder: "Encoder") -> Query:
        return Query(words, await self.models.run(encoder.query, text), encoder)

    def stored(self, encoder: "Encoder", text: str) -> bytes:
        """A text's vectors. This runs on one of the models' threads."""
        return encoder.stored(text)

    async def rerank_scores(self, query: str, texts: Mapping[int, str]) -> dict[int, float]:
        """The reranker's score for each text, if there is a reranker."""
        if (reranker := self.models.reranker.get()) is None:
            return {}
        scores = (self.models.run(reranker.score, query, text) for text in texts.values())
        return dict(zip(texts, await asyncio.gather(*scores), strict=True))

    def found(self, items: list[T], query: Query, ranking: "Ranking") -> Found[T]:
        """The results, with how they were found."""
        if query.encoder is None:
            return Found(items, "keyword", self.models.why_by_keyword())
        if ranking.complete:
            return Found(items, "hybrid", "", ranking.revised)
        note = "Some are not embedded yet, and were matched by keyword only."
        return Found(items, "partial", note, ranking.revised)

    async def _embed(self, key: Hashable, corpus: "Corpus", encoder: "Encoder | None") -> None:
        """Give a list its vectors, unless it is dropped meanwhile."""
        if encoder is None:
            return
        for text in corpus.texts:
            if (known := (encoder.prepared.identity, text)) not in self._vectors:
                if key not in self._corpora:
                    return
                start = text[:_EMBEDDED_CHARS]
                self._vectors[known] = await self.models.run(self.stored, encoder, start)
            corpus.vectors.append(self._vectors[known])


def _size(texts: Sequence[str]) -> int:
    """A short list counts for more, so that only so many are kept."""
    return min(max(len(texts), KEPT_TEXTS // KEPT_LISTS), KEPT_TEXTS)
