"""How many calls of one owner run at once in a worker. Further ones queue."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from toolcrib.calls.deadlines import Deadlines
from toolcrib.calls.policy import Refused
from toolcrib.core.caller import Owner

QUEUED = 256
QUEUE_SECONDS = 600


@dataclass
class _Queue:
    slots: asyncio.Semaphore
    calls: int = 0


class Slots:
    def __init__(self, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._queues: dict[tuple[Owner, int], _Queue] = {}

    @asynccontextmanager
    async def taken(self, owner: Owner, limit: int) -> AsyncIterator[None]:
        """Raises Refused if the queue is too long, or too slow."""
        queue = self._queues.setdefault((owner, limit), _Queue(asyncio.Semaphore(limit)))
        queue.calls += 1
        try:
            await self._wait(queue, limit)
            try:
                yield
            finally:
                queue.slots.release()
        finally:
            queue.calls -= 1
            if not queue.calls:
                del self._queues[owner, limit]

    async def _wait(self, queue: _Queue, limit: int) -> None:
        try:
            if queue.calls > limit + QUEUED:
                raise TimeoutError
            with self._deadlines.after(QUEUE_SECONDS):
                await queue.slots.acquire()
        except TimeoutError:
            message = f"Not run: {limit} of your calls may run at once (policy.calls_at_once)."
            raise Refused("RATE_LIMITED", f"{message} Wait for some to end.") from None
