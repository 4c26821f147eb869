"""Which of some texts best answer a query: directives, skills or tools.

The modules that need numpy are imported only at the first search.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from toolcrib.search.models import Models
from toolcrib.search.words import QUICK_CHARS, Forms, query_words

if TYPE_CHECKING:
    from toolcrib.search.corpus import Corpus
    from toolcrib.search.embeddings.models import Encoder
    from toolcrib.search.ranking import Query, Ranking

T = TypeVar("T")

RERANKED = 30
KEPT_LISTS, KEPT_TEXTS = 100, 25_000
"""Beyond either, the indexes of the lists that were searched longest ago are dropped."""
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
        self._encoder: Encoder | None = None
        self._corpora: dict[tuple[str, ...], Corpus] = {}
        self._vectors: dict[str, bytes] = {}

    async def rank(self, text: str, texts: Sequence[str], limit: int) -> Found[int]:
        """The positions of the best of these texts. An equal list is not indexed a second time."""
        from toolcrib.search.ranking import Ranking, by_keyword

        is_long = len(text) > QUICK_CHARS
        words = await asyncio.to_thread(query_words, text) if is_long else query_words(text)
        encoder = self.models.encoder.get()
        corpus = self._corpus(tuple(texts), encoder)
        if encoder is None:
            places = await corpus.read(lambda selection: by_keyword(selection, words, limit))
            return Found(places, "keyword", self.models.why_by_keyword())
        query = await self.query(text, words, encoder)
        ranking = await corpus.read(lambda selection: Ranking(selection, query))
        if scores := await self.rerank_scores(text, {n: texts[n] for n in ranking.best(RERANKED)}):
            ranking.revise(scores)
        return found(list(ranking.best(limit)), ranking)

    def stored(self, encoder: "Encoder", text: str) -> bytes:
        """A text's vectors. This runs on one of the models' threads."""
        return encoder.stored(text)

    async def query(self, text: str, words: Sequence[Forms], encoder: "Encoder") -> "Query":
        from toolcrib.search.ranking import Query

        return Query(text, words, await self.models.run(encoder.query, text), encoder)

    async def rerank_scores(self, query: str, texts: Mapping[int, str]) -> dict[int, float]:
        """The reranker's score for each text, if there is a reranker."""
        if (reranker := self.models.reranker.get()) is None:
            return {}
        scores = (self.models.run(reranker.score, query, text) for text in texts.values())
        return dict(zip(texts, await asyncio.gather(*scores), strict=True))

    def _corpus(self, texts: tuple[str, ...], encoder: "Encoder | None") -> "Corpus":
        from toolcrib.search.corpus import Corpus

        kept = self._corpora
        if encoder is not self._encoder:
            self._encoder, self._vectors = encoder, {}
            while kept:
                kept.popitem()[1].close()
        corpus = kept.pop(texts, None) or Corpus(
            texts, encoder, self.models, self._vectors, self.stored
        )
        dropped: set[str] = set()
        while len(kept) >= KEPT_LISTS or sum(map(len, kept)) > KEPT_TEXTS:
            kept.pop(oldest := next(iter(kept))).close()
            dropped.update(oldest)
        kept[texts] = corpus
        for text in dropped and dropped.difference(*kept):
            self._vectors.pop(text, None)
        return corpus


def found(items: list[T], ranking: "Ranking") -> Found[T]:
    retrieval, note = ("hybrid", "") if ranking.complete else ("partial", _PARTIAL)
    return Found(items, retrieval, note, ranking.revised)
