"""Waiting for a change that any process may make."""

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
