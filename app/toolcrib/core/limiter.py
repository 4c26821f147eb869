"""Limiting how many things run at once for each owner, or for any other key."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from typing import Self
from weakref import WeakValueDictionary


class _Semaphore(asyncio.Semaphore):
    waiting = 0


class Slot:
    """One holder's place under a limit. Use it with `async with`, or acquire and release it."""

    def __init__(self, semaphore: _Semaphore) -> None:
        self._semaphore = semaphore
        self._is_held = False

    @property
    def is_full(self) -> bool:
        return self._semaphore.locked()

    @property
    def waiting(self) -> int:
        """How many others queue under the same key."""
        return self._semaphore.waiting

    async def acquire(self) -> Self:
        self._semaphore.waiting += 1
        try:
            self._is_held = self._is_held or await self._semaphore.acquire()
        finally:
            self._semaphore.waiting -= 1
        return self

    def release(self) -> None:
        if self._is_held:
            self._is_held = False
            self._semaphore.release()

    @asynccontextmanager
    async def lent(self) -> AsyncIterator[None]:
        """Let another have the place while this holder only waits."""
        self.release()
        yield
        await self.acquire()

    async def __aenter__(self) -> Self:
        return await self.acquire()

    async def __aexit__(self, *_: object) -> None:
        self.release()


class Limiter:
    """A semaphore for each key, which is forgotten once it is out of use."""

    def __init__(self) -> None:
        self._semaphores: WeakValueDictionary[Hashable, _Semaphore] = WeakValueDictionary()
        self._newest: deque[_Semaphore] = deque(maxlen=100)
        """Keeps these alive between uses, as making one costs more than using it."""

    def slot(self, key: Hashable, limit: int = 1) -> Slot:
        semaphore = self._semaphores.get((key, limit))
        if semaphore is None:
            semaphore = self._semaphores[key, limit] = _Semaphore(limit)
            self._newest.append(semaphore)
        return Slot(semaphore)
