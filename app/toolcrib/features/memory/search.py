"""Which memories best answer a query, and which say nearly what a new one says. Loads numpy."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection, bindparam, case, func, select

from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core import times
from toolcrib.core.errors import Unavailable
from toolcrib.core.limiter import Limiter
from toolcrib.db import Database, tables
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.db.tables import memories, memory_scopes
from toolcrib.features.memory import queries, recency, vectors
from toolcrib.features.memory.queries import Filter, Hits
from toolcrib.features.memory.store import digest_of
from toolcrib.search.index import Entry, SearchIndex, Selection
from toolcrib.search.models import Models
from toolcrib.search.ranking import Ranking, nearest, sharing_terms
from toolcrib.search.texts import RERANKED, Found, TextSearch
from toolcrib.search.words import QUICK_CHARS, query_terms

if TYPE_CHECKING:
    from toolcrib.search.embeddings.models import Encoder

T = TypeVar("T")

SEARCH_SECONDS, ADD_SECONDS = 20, 1
"""How long a search, and an add, wait for their scopes to load."""
CANDIDATES = 20
"""An add compares its text with this many memories."""
QUICK_TEXT = 1000
"""Up to this many characters, a loaded model takes a few hundredths of a second at most."""
PAGE = 500
LARGE_SCOPE, LARGE_STAY_SECONDS = 5000, 300
"""A scope of this many memories is slow to load, so it stays this long after its last use."""


class MemorySearch:
    """Search with one embedding model, or by words alone."""

    def __init__(self, db: Database, models: Models, encoder: "Encoder | None") -> None:
        self.indexes = ScopeIndexes(db, encoder, lambda: models.settings().index_mb * 2**20)
        self._db = db
        self._models = models
        self._texts = TextSearch(models)
        self._embedding_adds = Limiter()

    async def search(self, text: str, only: Filter, limit: int) -> Found[tuple[AnyRow, float]]:
        indexes = self.indexes
        query, (texts, is_whole) = await asyncio.gather(
            self._texts.parse(text, indexes.encoder), indexes.select(only, SEARCH_SECONDS)
        )
        ranking = await indexes.run(lambda: Ranking(texts, query))
        if indexes.encoder and self._models.reranker.get():
            best = {row.seq: row.text for row, _ in await self._rows(ranking.best(RERANKED), only)}
            if scores := await self._texts.rerank_scores(text, best):
                await indexes.run(lambda: ranking.revise(scores))
        hits = await self._rows(ranking.best(max(limit, recency.CANDIDATES)), only)
        hits = (await indexes.run(lambda: recency.reorder(text, hits, ranking)))[:limit]
        if not is_whole:
            return Found(hits, "partial", "Not all memories are loaded yet. Search again soon.")
        return self._texts.found(hits, query, ranking)

    async def similar(
        self, text: str, only: Filter, threshold: float
    ) -> tuple[list[dict[str, Any]], vectors.Vector | None]:
        """The memories that resemble a new text or that it outdates, and its vector if made.

        They are compared by meaning where that is quick, and otherwise by shared words.
        """
        indexes = self.indexes
        texts, _ = await indexes.select(only, ADD_SECONDS)
        least = min(threshold, recency.RELATED) if recency.may_outdate(text) else threshold
        by_meaning, vector = await self._nearest(text, only, texts)
        candidates = {seq: score for seq, score in by_meaning.items() if score >= least}
        if vector is None or not texts.embedded.all():
            terms = await off_loop_if_large(text, lambda: query_terms(text), QUICK_CHARS)
            shared = len(terms) * least / (2 - least)  # with fewer, no text is similar enough
            seqs = await indexes.run(lambda: sharing_terms(texts, terms, shared, CANDIDATES))
            candidates |= dict.fromkeys(seqs, 0)
        rows = [row for row, _ in await self._rows(candidates, only)]

        def compare() -> list[dict[str, Any]]:
            found = []
            for row in rows:
                score = by_meaning.get(row.seq) or recency.word_overlap(text, row.text)
                shown = {"id": row.id, "text": row.text[:300], "similarity": round(score, 2)}
                if score >= least and recency.tells_of_change(text, row.text):
                    found.append(shown | {"may_be_outdated": True})
                elif score >= threshold:
                    found.append(shown)
            return sorted(found, key=lambda each: -each["similarity"])

        return await off_loop_if_large([row.text for row in rows], compare, QUICK_CHARS), vector

    async def _nearest(
        self, text: str, only: Filter, texts: Selection
    ) -> tuple[dict[int, float], vectors.Vector | None]:
        """The nearest memories' scores and the text's vector, unless the add would have to wait."""
        encoder, slot = self.indexes.encoder, self._embedding_adds.slot(tuple(only.scope_keys))
        is_behind = len(texts) - texts.embedded.sum() >= vectors.BATCH
        if encoder is None or is_behind or slot.is_full or len(text) > QUICK_TEXT:
            return {}, None
        async with slot:
            data = await self._models.run(encoder.stored, text)
        scores = await self.indexes.run(lambda: nearest(texts, data, encoder, CANDIDATES))
        return scores, vectors.Vector(encoder.prepared.identity, digest_of(text), data)

    async def _rows(self, scores: dict[int, float], only: Filter) -> Hits:
        # Rows come from the database, under the same filter: the index only names them.
        return await self._db.read(queries.by_seq, scores, only) if scores else []


_STATES = select(
    *memory_scopes.c["scope_key", "epoch"],
    select(func.coalesce(func.max(memories.c.revision), 0))
    .where(memories.c.scope_key == memory_scopes.c.scope_key)
    .label("revision"),
).where(memory_scopes.c.scope_key.in_(bindparam("keys", expanding=True)))
_CHANGES = (
    select(
        *memories.c["seq", "revision", "category", "tags", "terms", "thread"],
        *memories.c["deleted_at", "expires_at"],
        queries.WRITTEN_AT.label("written_at"),
        case((vectors.IS_CURRENT, tables.vectors.c.data)).label("vectors"),
    )
    .outerjoin(tables.vectors, vectors.OWN_VECTOR)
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
    """A worker's indexes of the scopes that it searched lately, of about `room` bytes in all."""

    def __init__(self, db: Database, encoder: "Encoder | None", room: Callable[[], float]) -> None:
        self.encoder = encoder
        self.nbytes = 0
        self._db = db
        self._room = room
        self._dimensions = encoder.size if encoder else 0
        self._loaded: OrderedDict[str, _Loaded] = OrderedDict()  # least recently used first
        self._thread = ThreadPoolExecutor(1, "toolcrib-index")

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """All use of the indexes goes through here: off the event loop, and one at a time."""
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def select(self, only: Filter, seconds: float) -> tuple[Selection, bool]:
        """The memories that pass the filter, and whether every change was loaded in this time."""
        keys = list(only.scope_keys)
        rows = await self._db.read(lambda db: db.execute(_STATES, {"keys": keys}).all())
        rows = sorted(rows, key=lambda row: keys.index(row.scope_key))
        wanted = [(self._use(row.scope_key, row.epoch), row.revision) for row in rows]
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
        room = self._room()
        while self.nbytes > room:
            if not (oldest := next((s for s in self._loaded.values() if not s.must_stay), None)):
                return
            self._drop(oldest.key)

    def _drop(self, key: str) -> None:
        self.nbytes -= self._loaded.pop(key).nbytes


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
    return Entry(seq, terms.split(), data, _labels(category, tags), written_at, expires_at, thread)


def _labels(category: str | None, tags: Sequence[str]) -> list[str]:
    return [*([f"@{category.lower()}"] if category else []), *(f"#{tag.lower()}" for tag in tags)]
