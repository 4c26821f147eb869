"""A worker's in-memory indexes for one model: one for each scope that was recently searched."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from toolcrib.core import times
from toolcrib.core.errors import Unavailable
from toolcrib.db import Database
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.features.memory import keyword, vectors
from toolcrib.features.memory.queries import Filter
from toolcrib.search.embeddings.models import Encoder
from toolcrib.search.index import Entry, SearchIndex
from toolcrib.search.selection import Selection

T = TypeVar("T")

PAGE = 500
SEARCH_PAGES = 10
"""A search reads up to this many pages of a scope itself. The rest is read in the background."""
LARGE_STAY_SECONDS = 300
"""A scope too large for one search to load stays this long after its last use, in any case."""


@dataclass
class Loaded:
    key: str
    epoch: str
    index: SearchIndex
    revision: int = 0
    nbytes: int = 0
    used_at: float = 0
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)
    background: asyncio.Task[None] | None = None

    @property
    def is_loading(self) -> bool:
        return self.background is not None and not self.background.done()

    @property
    def must_stay(self) -> bool:
        is_large = len(self.index) >= PAGE * SEARCH_PAGES
        return is_large and time.monotonic() - self.used_at < LARGE_STAY_SECONDS


class ScopeIndexes:
    def __init__(self, db: Database, encoder: Encoder, most_bytes: Callable[[], float]) -> None:
        self.encoder = encoder
        self.nbytes = 0
        self._db = db
        self._most_bytes = most_bytes
        self._loaded: OrderedDict[str, Loaded] = OrderedDict()  # least recently used first
        self._thread = ThreadPoolExecutor(1, "toolcrib-index")

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """All use of the indexes goes through here: off the event loop, and one at a time."""
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def current(self, only: Filter, pages: int = SEARCH_PAGES) -> list[SearchIndex] | None:
        """The scopes' indexes with every change so far, or None if that would take too long."""
        keys = only.keys
        states = await self._db.read(vectors.states, keys)
        wanted = [self._use(key, states[key].epoch) for key in keys if key in states]
        ready = [await self._catch_up(each, states[each.key].revision, pages) for each in wanted]
        self._evict()
        return [each.index for each in wanted] if all(ready) else None

    def select(self, indexes: Sequence[SearchIndex], only: Filter) -> Selection:
        """The indexed memories that pass the filter. Call this inside `run`."""
        labels = [each for each in (_labels(only.category, []), _labels(None, only.tags)) if each]
        span = only.since, only.until, times.now()
        parts = indexes or [SearchIndex(self.encoder.size)]
        return Selection([(index, index.select(labels, *span)) for index in parts])

    def close(self) -> None:
        for key in list(self._loaded):
            self._drop(key)

    def _use(self, key: str, epoch: str) -> Loaded:
        if key in self._loaded and self._loaded[key].epoch != epoch:
            self._drop(key)
        if key not in self._loaded:
            self._loaded[key] = Loaded(key, epoch, SearchIndex(self.encoder.size))
        self._loaded.move_to_end(key)
        self._loaded[key].used_at = time.monotonic()
        return self._loaded[key]

    async def _catch_up(self, scope: Loaded, revision: int, pages: int) -> bool:
        if scope.is_loading:
            return False
        for _ in range(pages):
            if scope.revision >= revision or not await self._read_page(scope):
                return True
        if not scope.is_loading:
            scope.background = asyncio.create_task(self._read_rest(scope))
        return False

    async def _read_rest(self, scope: Loaded) -> None:
        began = time.monotonic()
        with suppress(Unavailable):  # the next search goes on
            while self._loaded.get(scope.key) is scope and await self._read_page(scope):
                self._evict()
                # Reading rows holds the GIL, so leave half of the time to calls.
                await asyncio.sleep(time.monotonic() - began)
                began = time.monotonic()

    async def _read_page(self, scope: Loaded) -> bool:
        """Apply the next page of changes. Returns whether there may be more."""
        async with scope.reading:
            model = self.encoder.prepared.identity
            rows = await self._db.read(vectors.changes, scope.key, model, scope.revision, PAGE)
            if rows:
                nbytes = await self.run(lambda: _put(scope.index, rows))
                if self._loaded.get(scope.key) is scope:
                    self.nbytes += nbytes - scope.nbytes
                scope.revision, scope.nbytes = rows[-1].revision, nbytes
        return len(rows) == PAGE

    def _evict(self) -> None:
        excess, dropped = self.nbytes - self._most_bytes(), []
        for scope in self._loaded.values():
            if excess <= 0:
                break
            if not scope.must_stay:
                excess -= scope.nbytes
                dropped.append(scope.key)
        for key in dropped:
            self._drop(key)

    def _drop(self, key: str) -> None:
        scope = self._loaded.pop(key)
        self.nbytes -= scope.nbytes
        if scope.background:
            scope.background.cancel()


def _put(index: SearchIndex, rows: Rows) -> int:
    index.put([_entry(row) for row in rows])
    return index.nbytes


def _entry(row: AnyRow) -> Entry:
    seq, _, category, tags, terms, thread, deleted_at, expires_at, written_at, data = row
    if deleted_at is not None:
        return Entry(seq, None)
    labels = _labels(category, tags)
    return Entry(seq, keyword.stored_terms(terms), data, labels, written_at, expires_at, thread)


def _labels(category: str | None, tags: Sequence[str]) -> list[str]:
    return [*([f"@{category.lower()}"] if category else []), *(f"#{tag.lower()}" for tag in tags)]
