"""A worker's in-memory indexes: one for each scope that was recently searched."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy import Connection, bindparam, case, func, select

from toolcrib.core import times
from toolcrib.core.errors import Unavailable
from toolcrib.db import Database, Lookup
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.db.tables import memories, memory_scopes, vectors
from toolcrib.features.memory.queries import WRITTEN_AT, Filter
from toolcrib.features.memory.vectors import IS_CURRENT, OWN_VECTOR
from toolcrib.search.index import Entry, SearchIndex, Selection

if TYPE_CHECKING:
    from toolcrib.search.embeddings.models import Encoder

T = TypeVar("T")

PAGE = 500
LARGE_SCOPE, LARGE_STAY_SECONDS = 5000, 300
"""A scope of this many memories is slow to load, so it stays this long after its last use."""

_STATES = select(
    *memory_scopes.c["scope_key", "epoch"],
    select(func.coalesce(func.max(memories.c.revision), 0))
    .where(memories.c.scope_key == memory_scopes.c.scope_key)
    .scalar_subquery(),
).where(memory_scopes.c.scope_key.in_(bindparam("keys", expanding=True)))
_CHANGES = (
    select(
        *memories.c["seq", "revision", "category", "tags", "terms", "thread"],
        *memories.c["deleted_at", "expires_at"],
        WRITTEN_AT.label("written_at"),
        case((IS_CURRENT, vectors.c.data)).label("vectors"),
    )
    .outerjoin(vectors, OWN_VECTOR)
    .where(memories.c.scope_key == bindparam("key"), memories.c.revision > bindparam("after"))
    .order_by(memories.c.revision)
    .limit(bindparam("limit"))
)


@dataclass
class _Loaded:
    key: str
    epoch: str
    """Changes when rows leave the scope, which no revision can tell."""
    index: SearchIndex
    revision: int = 0
    nbytes: int = 0
    used_at: float = 0
    reading: asyncio.Task[None] | None = None

    @property
    def must_stay(self) -> bool:
        is_recent = time.monotonic() - self.used_at < LARGE_STAY_SECONDS
        return self.reading is not None or (len(self.index) >= LARGE_SCOPE and is_recent)


class ScopeIndexes:
    """The indexes for one model, or for none."""

    def __init__(
        self, db: Database, encoder: "Encoder | None", most_bytes: Callable[[], float]
    ) -> None:
        self.encoder = encoder
        self.nbytes = 0
        self._db = db
        self._states = Lookup(db, _states)
        self._most_bytes = most_bytes
        self._dimensions = encoder.size if encoder else 0
        self._loaded: OrderedDict[str, _Loaded] = OrderedDict()  # least recently used first
        self._thread = ThreadPoolExecutor(1, "toolcrib-index")

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """All use of the indexes goes through here: off the event loop, and one at a time."""
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def select(self, only: Filter, seconds: float) -> tuple[Selection, bool]:
        """The memories that pass the filter, and whether every change was loaded in this time."""
        states = await self._states.get(tuple(only.scope_keys)) or ()
        wanted = [(self._use(key, epoch), revision) for key, epoch, revision in states]
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for scope, revision in wanted:
                    await self._catch_up(scope, revision)
        self._evict()
        is_whole = all(scope.revision >= revision for scope, revision in wanted)
        indexes = [scope.index for scope, _ in wanted] or [SearchIndex(self._dimensions)]
        labels = [each for each in (_labels(only.category, []), _labels(None, only.tags)) if each]
        chosen = labels, only.since, only.until, times.now()
        texts = await self.run(lambda: Selection([(ix, ix.select(*chosen)) for ix in indexes]))
        return texts, is_whole

    def close(self) -> None:
        for scope in self._loaded.values():
            if scope.reading:
                scope.reading.cancel()

    def _use(self, key: str, epoch: str) -> _Loaded:
        if key in self._loaded and self._loaded[key].epoch != epoch:
            self._drop(key)
        if key not in self._loaded:
            self._loaded[key] = _Loaded(key, epoch, SearchIndex(self._dimensions))
        self._loaded.move_to_end(key)
        self._loaded[key].used_at = time.monotonic()
        return self._loaded[key]

    async def _catch_up(self, scope: _Loaded, revision: int) -> None:
        """Wait for a task that goes on loading the scope, even if this caller gives up."""
        for _ in range(2):  # a read that is under way may have begun before this revision
            if scope.revision < revision:
                scope.reading = scope.reading or asyncio.create_task(self._read_changes(scope))
                await asyncio.wait([scope.reading])

    async def _read_changes(self, scope: _Loaded) -> None:
        model = self.encoder.prepared.identity if self.encoder else ""
        try:
            while rows := await self._db.read(_changes, scope.key, model, scope.revision):
                nbytes = await self.run(partial(_put, scope.index, rows))
                if self._loaded.get(scope.key) is scope:
                    self.nbytes += nbytes - scope.nbytes
                scope.revision, scope.nbytes = rows[-1].revision, nbytes
                if len(rows) < PAGE:
                    break
        except Unavailable:
            pass  # the next search goes on from here
        finally:
            scope.reading = None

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
        self.nbytes -= self._loaded.pop(key).nbytes


def _states(db: Connection, asked: list[tuple[str, ...]]) -> dict[tuple[str, ...], Rows]:
    """The key, epoch and last revision of each of these scopes that has had a memory."""
    rows = db.execute(_STATES, {"keys": list({key for keys in asked for key in keys})})
    found = {row.scope_key: row for row in rows}
    return {keys: [found[key] for key in dict.fromkeys(keys) if key in found] for keys in asked}


def _changes(db: Connection, scope_key: str, model: str, after: int) -> Rows:
    """The scope's next memories that changed or got a vector, as they are now."""
    values = {"key": scope_key, "model": model, "after": after, "limit": PAGE}
    return db.execute(_CHANGES, values).all()


def _put(index: SearchIndex, rows: Rows) -> int:
    index.put([_entry(row) for row in rows])
    return index.nbytes


def _entry(row: AnyRow) -> Entry:
    seq, _, category, tags, terms, thread, deleted_at, expires_at, written_at, data = row
    if deleted_at is not None:
        return Entry(seq, None)
    labels = _labels(category, tags)
    return Entry(seq, terms.split(), data, labels, written_at, expires_at, thread)


def _labels(category: str | None, tags: Sequence[str]) -> list[str]:
    return [*([f"@{category.lower()}"] if category else []), *(f"#{tag.lower()}" for tag in tags)]
