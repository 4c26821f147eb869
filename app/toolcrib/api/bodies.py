"""The limits on request bodies: their size, their pauses, and how much one sender has in memory."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from fastapi import Request
from starlette.types import Message, Receive, Scope

from toolcrib.api.access import SENDER, header
from toolcrib.calls.deadlines import Deadlines
from toolcrib.calls.limits import QUEUE_SECONDS
from toolcrib.calls.sizes import off_loop
from toolcrib.core.errors import RequestError, Unavailable
from toolcrib.core.files import decode
from toolcrib.core.jsontext import TooManyValues, check_values
from toolcrib.core.limits import REQUEST_BYTES
from toolcrib.core.profile import Profile

STALL_SECONDS = 30
SENDER_BYTES = 3 * REQUEST_BYTES
SMALL_BYTES = 64 * 1024
"""A body up to this size never waits: the server has buffered as much in any case."""
_STREAMS = "toolcrib.streams"


def allow_any_size(request: Request) -> None:
    """Lift the limit on this request's body. Call it before reading, in a route that streams."""
    request.scope[_STREAMS] = True


async def json_body(request: Request, profile: Profile) -> bytes:
    """The body of a request that may call any of the profile's tools, if it is safe to parse."""
    body = await request.body()
    if len(body) > (limit := profile.max_json_values):
        try:
            await off_loop(lambda: check_values(decode(body, "replace"), limit))
        except TooManyValues as error:
            message = f"The request is too large: {error}. Send it in parts."
            raise RequestError(413, "TOO_LARGE", message) from None
    return body


class Bodies:
    """A large body is read only once its sender has room, which it keeps until it is answered."""

    def __init__(self, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._held: Counter[Hashable] = Counter()
        self._freed: dict[Hashable, asyncio.Event] = {}

    @contextmanager
    def limited(self, scope: Scope, receive: Receive) -> Iterator[Receive]:
        declared = int(header(scope, b"content-length") or 0)
        size, more, reserved = 0, True, 0
        sender: Hashable = None

        async def limited() -> Message:
            nonlocal size, more, reserved, sender
            if not more:
                return await receive()  # a long poll, listening for its client to hang up
            buffered = _STREAMS not in scope
            if buffered and declared > REQUEST_BYTES:
                raise _too_large()
            if buffered and not reserved and max(declared, size) > SMALL_BYTES:
                sender = scope.get(SENDER)
                reserved = await self._reserve(sender, declared or REQUEST_BYTES)
            message = await self._next_part(receive)
            size, more = size + len(message.get("body", b"")), message.get("more_body", False)
            if buffered and size > REQUEST_BYTES:
                raise _too_large()
            if reserved > size and not more:  # a chunked body, whose size was not known
                self._release(sender, reserved - size)
                reserved = size
            return message

        try:
            yield limited
        finally:
            if reserved:
                self._release(sender, reserved)

    async def _next_part(self, receive: Receive) -> Message:
        try:
            async with self._deadlines.after(STALL_SECONDS):
                return await receive()
        except TimeoutError:
            raise self._given_up(RequestError(408, "TIMEOUT", "The body stopped coming.")) from None

    async def _reserve(self, sender: Hashable, size: int) -> int:
        try:
            async with self._deadlines.after(QUEUE_SECONDS):
                while self._held[sender] + size > SENDER_BYTES:
                    await self._freed.setdefault(sender, asyncio.Event()).wait()
        except TimeoutError:
            message = f"Your requests under way hold {SENDER_BYTES >> 20} MB. Wait for some to end."
            raise self._given_up(RequestError(429, "RATE_LIMITED", message, 60)) from None
        self._held[sender] += size
        return size

    def _release(self, sender: Hashable, size: int) -> None:
        self._held[sender] -= size
        if not self._held[sender]:
            del self._held[sender]
        if freed := self._freed.pop(sender, None):
            freed.set()

    def _given_up(self, error: RequestError) -> RequestError:
        return Unavailable("The service is stopping.") if self._deadlines.stopping else error


def _too_large() -> RequestError:
    return RequestError(413, "TOO_LARGE", "A request may hold 10 MB. Send it in parts.")
