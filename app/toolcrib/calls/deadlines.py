"""Every wait in the service has a deadline, and stopping brings them all forward."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress

from toolcrib.toolkit.context import Gone, comes_first

GRACE_SECONDS = 10


class Deadlines:
    def __init__(self) -> None:
        self._stopped_at = math.inf
        self._graces: dict[asyncio.Timeout, float] = {}

    @property
    def stopping(self) -> bool:
        return self._stopped_at != math.inf

    def stop(self) -> None:
        """Call this on the event loop."""
        self._stopped_at = min(self._stopped_at, asyncio.get_running_loop().time())
        for timeout, grace in self._graces.items():
            if (when := timeout.when()) is not None and not timeout.expired():
                timeout.reschedule(min(when, self._stopped_at + grace))

    @asynccontextmanager
    async def after(self, seconds: float, grace: float = 0) -> AsyncIterator[asyncio.Timeout]:
        """As `asyncio.timeout`, but it also ends `grace` seconds after `stop`."""
        when = min(asyncio.get_running_loop().time() + seconds, self._stopped_at + grace)
        async with asyncio.timeout_at(when) as timeout:
            self._graces[timeout] = grace
            try:
                yield timeout
            finally:
                del self._graces[timeout]

    async def wait(self, event: Awaitable[object], gone: Gone, seconds: float) -> bool:
        """A long poll's wait: whether `event` came in time, with the caller still there."""
        with suppress(TimeoutError):
            async with self.after(seconds):
                return await comes_first(event, gone, seconds)
        return False
