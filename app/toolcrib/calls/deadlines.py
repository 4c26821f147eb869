"""Every wait in the service has a deadline, and stopping brings them all forward."""

import asyncio
import math
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, Self

from toolcrib.toolkit.context import Gone, comes_first

GRACE_SECONDS = 10
TICK_SECONDS = 0.05


class Deadline:
    """Like `asyncio.timeout`, but all share one timer: two of their own add 12% to a small call."""

    def __init__(self, entered: set[Self], at: float, grace: float) -> None:
        self.at = at
        self.grace = grace
        self._entered = entered
        self._task: Any = asyncio.current_task()
        self._passed = False

    async def __aenter__(self) -> Self:
        self._entered.add(self)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.lift()
        if self._passed and self._task.uncancel() == 0 and kind is asyncio.CancelledError:
            raise TimeoutError

    def lift(self) -> None:
        self._entered.discard(self)

    def enforce(self) -> None:
        self.lift()
        self._passed = True
        self._task.cancel()


class Deadlines:
    def __init__(self) -> None:
        self._stopped_at = math.inf
        self._entered: set[Deadline] = set()
        self._ticking = False

    @property
    def stopping(self) -> bool:
        return self._stopped_at != math.inf

    def stop(self) -> None:
        self._stopped_at = min(self._stopped_at, time.monotonic())

    def after(self, seconds: float, grace: float = 0) -> Deadline:
        """It passes after `seconds`, and at the latest `grace` seconds after `stop`."""
        if not self._ticking:
            self._ticking = True
            asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)
        return Deadline(self._entered, time.monotonic() + seconds, grace)

    async def wait(self, event: Awaitable[object], gone: Gone, seconds: float) -> bool:
        """A long poll's wait: whether `event` came in time, with the caller still there."""
        with suppress(TimeoutError):
            async with self.after(seconds):
                return await comes_first(event, gone, seconds)
        return False

    def _tick(self) -> None:
        now = time.monotonic()
        for each in list(self._entered):
            if now >= min(each.at, self._stopped_at + each.grace):
                each.enforce()
        self._ticking = bool(self._entered)
        if self._ticking:
            asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)
