"""Which of some texts best answer a query: directives, skills or tools."""

import asyncio
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from toolcrib.search.index import Entry, SearchIndex, Selection
from toolcrib.search.models import Models
from toolcrib.search.ranking import Query, Ranking
from toolcrib.search.words import QUICK_CHARS, Forms, index_terms, query_words

if TYPE_CHECKING:
    from toolcrib.search.embeddings.models import Encoder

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


class _Corpus:
    """The index of one list of texts. A text's key is its position."""

    def __init__(self, texts: Sequence[str], dimensions: int) -> None:
        self.embedding: asyncio.Task[None] | None = None
        self.patient_until = time.monotonic() + PATIENCE_SECONDS
        self._texts = texts
        self._index = SearchIndex(dimensions)
        self._lock = threading.Lock()
        self._without_vector = set(range(len(texts)))

    def rank(self, query: Query, vectors: Mapping[str, bytes]) -> Ranking:
        """Each text is indexed at the first search, and again once its vector is ready."""
        with self._lock:
            is_new = not len(self._index)
            waiting = ((place, self._texts[place]) for place in sorted(self._without_vector))
            due = [(place, text) for place, text in waiting if is_new or text in vectors]
            if entries := [Entry(n, index_terms(text), vectors.get(text)) for n, text in due]:
                self._index.put(entries)
                self._without_vector -= {entry.key for entry in entries if entry.vectors}
            return Ranking(Selection([(self._index, self._index.select())]), query)

    def close(self) -> None:
        if self.embedding:
            self.embedding.cancel()


class TextSearch:
    def __init__(self, models: Models) -> None:
        self.models = models
        self._encoder: Encoder | None = None
        self._corpora: dict[tuple[str, ...], _Corpus] = {}  # least recently used first
        self._vectors: dict[str, bytes] = {}

    async def rank(self, text: str, texts: Sequence[str], limit: int) -> Found[int]:
        """The positions of the best of these texts. An equal list is not indexed a second time."""
        encoder = self.models.encoder.get()
        corpus, vectors = self._corpus(tuple(texts), encoder), self._vectors
        query = await self.parse(text, encoder)
        if corpus.embedding and (left := corpus.patient_until - time.monotonic()) > 0:
            await asyncio.wait([corpus.embedding], timeout=left)
        ranking = await self.models.run(corpus.rank, query, vectors)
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

    def found(self, items: list[T], query: Query, ranking: Ranking) -> Found[T]:
        """The results, with how they were found."""
        if query.encoder is None:
            return Found(items, "keyword", self.models.why_by_keyword())
        if ranking.complete:
            return Found(items, "hybrid", "", ranking.revised)
        note = "Some are not embedded yet, and were matched by keyword only."
        return Found(items, "partial", note, ranking.revised)

    def _corpus(self, texts: tuple[str, ...], encoder: "Encoder | None") -> _Corpus:
        kept = self._corpora
        if encoder is not self._encoder:
            self._encoder, self._vectors = encoder, {}
            while kept:
                kept.popitem()[1].close()
        corpus = kept.pop(texts, None) or _Corpus(texts, encoder.size if encoder else 0)
        if encoder and not corpus.embedding:
            corpus.embedding = asyncio.create_task(self._embed(texts, encoder))
        dropped: set[str] = set()
        while len(kept) >= KEPT_LISTS or sum(map(len, kept)) > KEPT_TEXTS:
            kept.pop(oldest := next(iter(kept))).close()
            dropped.update(oldest)
        kept[texts] = corpus
        for text in dropped and dropped.difference(*kept):
            self._vectors.pop(text, None)
        return corpus

    async def _embed(self, texts: Sequence[str], encoder: "Encoder") -> None:
        for text in texts:
            if text not in self._vectors:
                start = text[:_EMBEDDED_CHARS]
                self._vectors[text] = await self.models.run(self.stored, encoder, start)
