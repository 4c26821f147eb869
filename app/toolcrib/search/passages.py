"""Ranks a few texts that are not in the database, such as directives, as memories are ranked."""

import asyncio
from collections.abc import Sequence

from toolcrib.search.embeddings.models import Encoder
from toolcrib.search.index import Entry, SearchIndex
from toolcrib.search.models import Models
from toolcrib.search.ranking import Query, Ranking
from toolcrib.search.words import terms

PATIENCE_SECONDS = 0.5
"""A search waits so long for new texts' vectors. The rest are made for later searches."""
SPARE = 4096
"""How many vectors are kept of texts that the current search does not read."""


class Passages:
    def __init__(self, encoder: Encoder, models: Models) -> None:
        self.encoder = encoder
        self._models = models
        self._vectors: dict[str, bytes] = {}
        self._making: asyncio.Task[None] | None = None

    async def ranking(self, query: Query, texts: Sequence[str]) -> Ranking:
        """A text's key is its place."""
        if missing := [text for text in texts if text not in self._vectors]:
            if self._making is None or self._making.done():
                if len(self._vectors) > len(texts) + SPARE:
                    self._vectors = {t: self._vectors[t] for t in texts if t in self._vectors}
                self._making = asyncio.create_task(self._embed(missing))
            await asyncio.wait([self._making], timeout=PATIENCE_SECONDS)
        return await self._models.run(self._rank, query, texts)

    def close(self) -> None:
        if self._making:
            self._making.cancel()

    async def _embed(self, texts: Sequence[str]) -> None:
        for text in texts:
            self._vectors[text] = await self._models.run(self.encoder.stored, text)

    def _rank(self, query: Query, texts: Sequence[str]) -> Ranking:
        index, known = SearchIndex(self.encoder.size), self._vectors
        index.put([Entry(n, 0, "", terms(t), [], known.get(t)) for n, t in enumerate(texts)])
        return Ranking(index, index.reach([""]), query)
