"""Uvicorn's connection, with the limits that it lacks, and less work for each small request."""

import asyncio
import math
from time import monotonic

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from toolcrib.api.gate import ARRIVED, REPLY_AT_ONCE, STALL_SECONDS
from toolcrib.core.limits import REQUEST_BYTES

HEAD_BYTES = 64 * 1024
_JSON_REPLY = b"HTTP/1.1 200 OK\r\n%bcontent-length: %d\r\ncontent-type: application/json\r\n\r\n%b"


class Connection(HttpToolsProtocol):
    """A head is read before any key is checked, so both its size and its time are limited."""

    _buffered = 0
    """Bytes since the application last got any. Trailers pile up just as headers do."""
    _idle = False
    _close_at = math.inf

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_at = monotonic() + STALL_SECONDS
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        if self.cycle:  # a ring of references would keep an unread body until a collection
            self.cycle.scope.pop(REPLY_AT_ONCE, None)  # type: ignore[misc]
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._idle:
            self._idle, self._close_at = False, monotonic() + STALL_SECONDS
        self._buffered += len(data)
        super().data_received(data)
        if self._buffered > HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("A request's URL and headers may hold 64 KB.")
        elif (cycle := self.cycle) and not cycle.more_body and len(cycle.body) <= REQUEST_BYTES:
            cycle.scope[ARRIVED] = True  # type: ignore[literal-required]

    def on_headers_complete(self) -> None:
        self._buffered, self._close_at = 0, math.inf
        self.scope[REPLY_AT_ONCE] = self._reply  # type: ignore[literal-required]
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        if self.pipeline or self.transport.is_closing():
            super().on_response_complete()
        else:
            self.flow.resume_reading()
            self._idle, self._close_at = True, monotonic() + self.timeout_keep_alive

    def _watch(self) -> None:
        """One slow timer, where uvicorn would set and cancel one for each request."""
        self._timer = self.loop.call_later(1, self._watch)
        if monotonic() > self._close_at:
            self.transport.close()

    def _reply(self, scope: Scope, json: bytes) -> bool:
        """Send a 200 in one write, not ASGI's two. False, with nothing sent, in any odd case."""
        cycle = self.cycle
        usual = cycle.keep_alive and not (self.flow.write_paused or cycle.disconnected)
        if not usual or scope is not cycle.scope:
            return False
        fields = b"".join([b"%b: %b\r\n" % field for field in cycle.default_headers])
        self.transport.write(_JSON_REPLY % (fields, len(json), json))
        cycle.response_started = cycle.response_complete = True
        cycle.message_event.set()
        self.on_response_complete()
        return True
