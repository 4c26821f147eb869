"""Every wait in the service has a deadline, and stopping brings them all forward."""

import asyncio
import math
from collections.abc import Awaitable
from contextlib import suppress
from weakref import WeakKeyDictionary

from toolcrib.toolkit.context import Gone, comes_first

GRACE_SECONDS = 10


class Deadlines:
    def __init__(self) -> None:
        self._stopped_at = math.inf
        self._graces: WeakKeyDictionary[asyncio.Timeout, float] = WeakKeyDictionary()

    @property
    def stopping(self) -> bool:
        return self._stopped_at != math.inf

    def stop(self) -> None:
        """Call this on the event loop."""
        self._stopped_at = min(self._stopped_at, asyncio.get_running_loop().time())
        for timeout, grace in list(self._graces.items()):
            with suppress(RuntimeError):  # it has ended
                if (when := timeout.when()) is not None:
                    timeout.reschedule(min(when, self._stopped_at + grace))

    def after(self, seconds: float, grace: float = 0) -> asyncio.Timeout:
        """As `asyncio.timeout`, but it also ends `grace` seconds after `stop`."""
        when = min(asyncio.get_running_loop().time() + seconds, self._stopped_at + grace)
        timeout = asyncio.timeout_at(when)
        self._graces[timeout] = grace
        return timeout

    async def wait(self, event: Awaitable[object], gone: Gone, seconds: float) -> bool:
        """A long poll's wait: whether `event` came in time, with the caller still there."""
        with suppress(TimeoutError):
            async with self.after(seconds):
                return await comes_first(event, gone, seconds)
        return False
