"""Many callers' look-ups in one query. A query of its own would cost three times a small call."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from sqlalchemy import Connection

from toolcrib.db.database import Database

K = TypeVar("K")
V = TypeVar("V")
_KEYS_A_QUERY = 256


class Lookup(Generic[K, V]):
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
