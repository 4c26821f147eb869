"""One query for many callers: those who look a key up, and those who wait for a change."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

from sqlalchemy import Connection

from toolcrib.core.errors import Unavailable
from toolcrib.db.database import Database

K = TypeVar("K")
POLL_SECONDS = 0.05


class Watcher(Generic[K]):
    """However many wait, one query asks which of their keys are ready.

    `ready` is told how many wait for each key, and says how many of them to wake, oldest first.
    """

    def __init__(
        self, db: Database, ready: Callable[[Connection, Mapping[K, int]], Mapping[K, int]]
    ) -> None:
        self._db = db
        self._ready = ready
        self._waiters: dict[asyncio.Event, K] = {}
        self._poller: asyncio.Task[None] | None = None

    async def until(self, key: K) -> None:
        event = asyncio.Event()
        self._waiters[event] = key
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            await event.wait()
        finally:
            del self._waiters[event]

    async def _poll(self) -> None:
        while asked := dict(self._waiters):
            with suppress(Unavailable):
                ready = Counter(await self._db.read(self._ready, Counter(asked.values())))
                for event, key in asked.items():
                    if ready[key]:
                        ready[key] -= 1
                        event.set()
            await asyncio.sleep(POLL_SECONDS)


V = TypeVar("V")
_KEYS_A_QUERY = 256


class Lookup(Generic[K, V]):
    """A query of its own for each look-up would cost three times a small call."""

    def __init__(self, db: Database, query: Callable[[Connection, list[K]], Mapping[K, V]]) -> None:
        self._db = db
        self._query = query
        self._open: tuple[list[K], asyncio.Task[Mapping[K, V]]] | None = None

    async def get(self, key: K) -> V | None:
        """Those who ask in one turn of the event loop share a query, begun after the last asked."""
        if self._open is None or len(self._open[0]) == _KEYS_A_QUERY:
            keys: list[K] = []
            self._open = keys, asyncio.create_task(self._read(keys))
        keys, found = self._open
        keys.append(key)
        return (await asyncio.shield(found)).get(key)

    async def _read(self, keys: list[K]) -> Mapping[K, V]:
        self._open = None
        return await self._db.read(self._query, keys)
