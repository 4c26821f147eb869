"""How many calls of one owner run at once in a worker. Further ones queue."""

from contextlib import suppress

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

    async def take(self, call: Call) -> Slot:
        """Raises Refused if the queue is too long, or too slow. `async with` frees the slot."""
        limit = call.profile.calls_at_once
        slot = self._limiter.slot(call.owner, limit)
        if not slot.is_full:
            return await slot.acquire()
        if slot.waiting < max(QUEUED, 4 * limit):
            with suppress(TimeoutError):
                async with self._deadlines.after(QUEUE_SECONDS):
                    return await slot.acquire()
        message = f"Not run: {limit} of your calls may run at once (policy.calls_at_once)."
        raise Refused("RATE_LIMITED", f"{message} Wait for some to end.")
