"""The background work of search by meaning: follow the database, and make missing vectors."""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from toolcrib.core.home import Home
from toolcrib.db import Database
from toolcrib.features.memory import vectors
from toolcrib.search.models import Models

if TYPE_CHECKING:
    from toolcrib.features.memory.index_sync import Mirror

BATCH = 32


class Embedder:
    """What is left to do is read from the database, so a crash or an import loses nothing."""

    def __init__(self, db: Database, models: Models, home: Home) -> None:
        self._db = db
        self._models = models
        self._lock_file = home.data / "vectors.lock"
        self._mirror: Mirror | None = None

    def mirror(self) -> "Mirror | None":
        """The index for the model in use, once that has loaded."""
        encoder = self._models.encoder.get()
        if encoder is None:
            self._mirror = None
        elif self._mirror is None or self._mirror.encoder is not encoder:
            from toolcrib.features.memory.index_sync import Mirror

            self._mirror = Mirror(self._db, encoder)
        return self._mirror

    async def work(self) -> None:
        while await self._advance():
            pass

    async def _advance(self) -> bool:
        """Do a little, and say whether there may be more."""
        if not self._models.encoder.wanted():
            self.mirror()  # lets go of the last model
            return False
        latest = await self._db.read(vectors.latest)
        # An empty vault needs no model.
        if not latest.revision or not (mirror := self.mirror()):
            return False
        self._models.reranker.get()
        began = time.monotonic()
        if not await mirror.catch_up(latest=latest):
            await mirror.step(latest)
            # Reading rows holds the interpreter, so leave half of the time to calls.
            await asyncio.sleep(time.monotonic() - began)
            return True
        if not await mirror.unembedded(1):
            return False
        # Workers and replicas share the home. The system frees the lock of one that dies.
        with suppress(Timeout), FileLock(self._lock_file, blocking=False):
            return await mirror.catch_up() and await self._embed(mirror)
        return False

    async def _embed(self, mirror: "Mirror") -> bool:
        texts = await self._db.read(vectors.texts, await mirror.unembedded(BATCH))
        encoder = mirror.encoder
        made = {key: await self._models.run(encoder.stored, text) for key, text in texts.items()}
        if made:
            await self._db.write(vectors.save, encoder.prepared.identity, made)
        return bool(made)
