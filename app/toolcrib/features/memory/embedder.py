"""The background work of search by meaning: making the vectors that are missing."""

from contextlib import suppress
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from toolcrib.core.home import Home
from toolcrib.db import Database
from toolcrib.features.memory import vectors
from toolcrib.search.models import Models

if TYPE_CHECKING:
    from toolcrib.search.embeddings.models import Encoder

BATCH = 32
BATCH_CHARS = 16_000


class Embedder:
    """What is left to do is read from the database, so a crash or an import loses nothing."""

    def __init__(self, db: Database, models: Models, home: Home) -> None:
        self._db = db
        self._models = models
        self._lock_file = home.data / "vectors.lock"

    async def work(self) -> None:
        while self._models.encoder.wanted() and await self._advance():
            pass

    async def _advance(self) -> bool:
        """Embed one batch. Returns whether there may be more."""
        in_use = await self._db.read(vectors.models_in_use)
        # An empty vault needs no model.
        if not in_use or not (encoder := self._models.encoder.get()):
            return False
        self._models.reranker.get()
        if outdated := [model for model in in_use if model != encoder.prepared.identity]:
            # Workers and replicas share the home. The system frees the lock of one that dies.
            with suppress(Timeout), FileLock(self._lock_file, blocking=False):
                await self._embed(encoder, outdated[0])
                return True
        return False

    async def _embed(self, encoder: "Encoder", embedded_by: str) -> None:
        model, made, chars = encoder.prepared.identity, {}, 0
        for row in await self._db.read(vectors.waiting, embedded_by, model, BATCH):
            data = None if row.current else await self._models.run(encoder.stored, row.text)
            made[row.id] = vectors.Vector(row.digest, data)
            if (chars := chars + len(row.text)) > BATCH_CHARS:
                break
        await self._db.write(vectors.save, model, made)
