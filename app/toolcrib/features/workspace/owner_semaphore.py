"""A semaphore for each owner."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from toolcrib.core.caller import Owner


class OwnerSemaphore:
    """An owner's many calls wait behind each other, and not ahead of another owner's."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._waiting: WeakValueDictionary[Owner, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def acquire(self, owner: Owner) -> AsyncIterator[Callable[[], object]]:
        """Yields a function that releases it early."""
        semaphore = self._waiting.setdefault(owner, asyncio.Semaphore(self._at_once))
        await semaphore.acquire()
        with ExitStack() as stack:
            stack.callback(semaphore.release)
            yield stack.close
