"""The limits on request bodies: their size, their pauses, and how much one sender has in memory."""

import asyncio
from collections import Counter
from collections.abc import Hashable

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
_STOPPING = "The service is stopping."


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


class Body:
    """One request's body. A large one is read only once its sender has room for it."""

    def __init__(self, scope: Scope, receive: Receive, room: "Room") -> None:
        self._scope = scope
        self._receive = receive
        self._room = room
        self._declared = int(header(scope, b"content-length") or 0)
        self._size = self._reserved = 0
        self._is_whole = False
        self._sender: Hashable = None

    async def receive(self) -> Message:
        if self._is_whole:
            return await self._receive()  # a long poll, listening for its client to hang up
        is_buffered, deadlines = _STREAMS not in self._scope, self._room.deadlines
        if is_buffered and not self._reserved and max(self._declared, self._size) > SMALL_BYTES:
            _check_size(self._declared)
            self._sender = self._scope.get(SENDER)
            self._reserved = await self._room.reserve(self._sender, self._declared or REQUEST_BYTES)
        try:
            async with deadlines.after(STALL_SECONDS):
                message = await self._receive()
        except TimeoutError:
            stalled = RequestError(408, "TIMEOUT", "The body stopped coming.")
            raise Unavailable(_STOPPING) if deadlines.stopping else stalled from None
        self._size += len(message.get("body", b""))
        self._is_whole = not message.get("more_body")
        if is_buffered:
            _check_size(self._size)
        if self._is_whole:  # a chunked body's size was not known
            self.release(keep=self._size)
        return message

    def release(self, keep: int = 0) -> None:
        """Give back its room. Call this once the request is answered."""
        if self._reserved > keep:
            self._room.release(self._sender, self._reserved - keep)
            self._reserved = keep


class Room:
    """The bytes that each sender's large bodies take."""

    def __init__(self, deadlines: Deadlines) -> None:
        self.deadlines = deadlines
        self._held: Counter[Hashable] = Counter()
        self._freed: dict[Hashable, asyncio.Event] = {}

    async def reserve(self, sender: Hashable, size: int) -> int:
        try:
            async with self.deadlines.after(QUEUE_SECONDS):
                while self._held[sender] + size > SENDER_BYTES:
                    await self._freed.setdefault(sender, asyncio.Event()).wait()
        except TimeoutError:
            message = f"Your requests under way hold {SENDER_BYTES >> 20} MB. Wait for some to end."
            busy = RequestError(429, "RATE_LIMITED", message, 60)
            raise Unavailable(_STOPPING) if self.deadlines.stopping else busy from None
        self._held[sender] += size
        return size

    def release(self, sender: Hashable, size: int) -> None:
        self._held[sender] -= size
        if not self._held[sender]:
            del self._held[sender]
        if freed := self._freed.pop(sender, None):
            freed.set()


def _check_size(size: int) -> None:
    if size > REQUEST_BYTES:
        raise RequestError(413, "TOO_LARGE", "A request may hold 10 MB. Send it in parts.")
