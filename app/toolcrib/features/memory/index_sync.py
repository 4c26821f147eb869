"""Keeps a worker's search index in step with the database, for one model."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from toolcrib.db import Database
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.features.memory import vectors
from toolcrib.features.memory.store import Filter
from toolcrib.features.memory.vectors import Position
from toolcrib.search.embeddings.models import Encoder
from toolcrib.search.index import Entry, SearchIndex, Slots
from toolcrib.search.ranking import Query, Ranking, nearest

T = TypeVar("T")

PAGE = 500
NEAR = 5000
"""A search reads up to so many changes itself. Further behind, it goes by keyword."""


class Mirror:
    def __init__(self, db: Database, encoder: Encoder) -> None:
        self.encoder = encoder
        self._index = SearchIndex(encoder.size)
        self._db = db
        self._position = Position(0, 0)
        self._reading = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "toolcrib-index")

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """All use of the index goes through here: off the event loop, and one at a time."""
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def ranking(self, query: Query, only: Filter) -> Ranking:
        return await self.run(lambda: Ranking(self._index, self._reach(only), query))

    async def nearest(
        self, vector: bytes, only: Filter, limit: int
    ) -> tuple[dict[int, float], bool]:
        """Similarities by key, and whether every memory in reach has its vector."""

        def compare() -> tuple[dict[int, float], bool]:
            slots = self._reach(only)
            embedded = slots[self._index.facts["embedded"][slots]]
            found = nearest(self._index, embedded, vector, self.encoder, limit)
            return found, len(embedded) == len(slots)

        return await self.run(compare)

    async def unembedded(self, limit: int) -> list[int]:
        return await self.run(lambda: self._index.unembedded(limit))

    async def catch_up(self, within: int = NEAR, latest: Position | None = None) -> bool:
        """Take in every change committed so far, unless there are too many to wait for."""
        latest = latest or await self._db.read(vectors.latest)
        if sum(latest) - sum(self._after(latest)) > within:
            return False
        while await self.step(latest):
            pass
        return True

    async def step(self, latest: Position) -> bool:
        """Take in a page of changes. False if there was none."""
        if self._reached(latest):
            return False
        async with self._reading:
            after = self._after(latest)
            ends = (max(at, min(at + PAGE, end)) for at, end in zip(after, latest, strict=True))
            until = Position(*ends)
            if until != after:
                model = self.encoder.prepared.identity
                rows = await self._db.read(vectors.changed, model, after, until)
                await self.run(lambda: self._put(rows))
                self._position = until
        return True

    def _reach(self, only: Filter) -> Slots:
        filters = [_labels(only.category, []), _labels(None, only.tags)]
        return self._index.reach(only.scopes, filter(None, filters))

    def _after(self, latest: Position) -> Position:
        """At the start, the vectors made so far come along with their memories."""
        return self._position if self._position.revision else Position(0, latest.stamp)

    def _reached(self, latest: Position) -> bool:
        return all(at >= end for at, end in zip(self._position, latest, strict=True))

    def _put(self, rows: Rows) -> None:
        self._index.put([_entry(row) for row in rows])


def _entry(row: AnyRow) -> Entry:
    seq, revision, scope, category, tags, terms, deleted_at, vector = row
    if deleted_at is not None:
        return Entry(seq, revision, None, [], [], None)
    return Entry(seq, revision, scope, terms.split(), _labels(category, tags), vector)


def _labels(category: str | None, tags: Sequence[str]) -> list[str]:
    return [*([f"@{category.lower()}"] if category else []), *(f"#{tag.lower()}" for tag in tags)]
