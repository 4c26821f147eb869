"""An index of texts that are not in the database, such as directives, kept between searches."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from toolcrib.search.index import Entry, SearchIndex
from toolcrib.search.models import Models
from toolcrib.search.selection import Selection
from toolcrib.search.words import index_terms

if TYPE_CHECKING:
    from toolcrib.search.embeddings.models import Encoder

T = TypeVar("T")

PATIENCE_SECONDS = 0.5
"""Searches wait this long for new texts' vectors. The rest are made for later searches."""
_EMBEDDED_CHARS = 4000


class Corpus:
    """A text's key is its position. Each is indexed once, and again when its vector is ready."""

    def __init__(
        self,
        texts: Sequence[str],
        encoder: "Encoder | None",
        models: Models,
        vectors: dict[str, bytes],
        embed: Callable[["Encoder", str], bytes],
    ) -> None:
        """`vectors` is shared, by text, with other lists. Those that it lacks are made."""
        self._texts = texts
        self._vectors = vectors
        self._embed_one = embed
        self._encoder = encoder
        self._models = models
        self._index = SearchIndex(encoder.size if encoder else 0)
        self._lock = threading.Lock()
        self._waiting: list[int] = []
        """The places that were indexed without a vector."""
        self._making = asyncio.create_task(self._embed(encoder)) if encoder else None
        self._patient_until = time.monotonic() + PATIENCE_SECONDS

    async def read(self, reader: Callable[[Selection], T]) -> T:
        """Call `reader` on all the texts, off the event loop."""
        if self._making and (left := self._patient_until - time.monotonic()) > 0:
            await asyncio.wait([self._making], timeout=left)
        return await self._models.run(self._read, reader)

    def close(self) -> None:
        if self._making:
            self._making.cancel()

    async def _embed(self, encoder: "Encoder") -> None:
        for text in self._texts:
            if text not in self._vectors:
                start = text[:_EMBEDDED_CHARS]
                self._vectors[text] = await self._models.run(self._embed_one, encoder, start)

    def _read(self, reader: Callable[[Selection], T]) -> T:
        with self._lock:
            if len(self._index) < len(self._texts):
                due = self._waiting = list(range(len(self._texts)))
            else:
                due = [place for place in self._waiting if self._texts[place] in self._vectors]
            if due:
                texts = ((place, self._texts[place]) for place in due)
                entries = [Entry(n, index_terms(t), self._vectors.get(t)) for n, t in texts]
                self._index.put(entries)
                done = {entry.key for entry in entries if entry.vectors or not self._encoder}
                self._waiting = [place for place in self._waiting if place not in done]
            return reader(Selection([(self._index, self._index.select())]))
