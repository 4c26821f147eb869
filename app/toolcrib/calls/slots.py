"""How many calls of one owner run at once in a worker. Further ones queue."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from toolcrib.calls.call import Call
from toolcrib.calls.deadlines import Deadlines
from toolcrib.calls.policy import Refused
from toolcrib.core.limiter import Limiter, Slot

QUEUED = 256
"""How many may queue beyond those that run, or four times those if that is more."""
QUEUE_SECONDS = 600


class Slots:
    def __init__(self, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._limiter = Limiter()

    @asynccontextmanager
    async def taken(self, call: Call) -> AsyncIterator[Slot]:
        """Raises Refused if the queue is too long, or too slow."""
        limit = call.profile.calls_at_once
        slot = self._limiter.slot(call.owner, limit)
        try:
            if slot.waiting >= max(QUEUED, 4 * limit):
                raise TimeoutError
            async with self._deadlines.after(QUEUE_SECONDS) if slot.is_full else nullcontext():
                await slot.acquire()
        except TimeoutError:
            message = f"Not run: {limit} of your calls may run at once (policy.calls_at_once)."
            raise Refused("RATE_LIMITED", f"{message} Wait for some to end.") from None
        try:
            yield slot
        finally:
            slot.release()
