"""Uvicorn's HTTP connection, with limits on a request's head."""

import asyncio
import math
from time import monotonic

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from toolcrib.api.gate import STALL_SECONDS

HEAD_BYTES = 64 * 1024


class Connection(HttpToolsProtocol):
    """A head is read before any key is checked, so both its size and its time are limited."""

    _buffered = 0
    """Bytes since the application last got any. Trailers pile up just as headers do."""
    _head_due = math.inf

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_due = monotonic() + STALL_SECONDS
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._buffered += len(data)
        super().data_received(data)
        if self._buffered > HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("A request's URL and headers may hold 64 KB.")

    def on_headers_complete(self) -> None:
        self._buffered, self._head_due = 0, math.inf
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._head_due = monotonic() + STALL_SECONDS
        super().on_response_complete()

    def _watch(self) -> None:
        self._timer = self.loop.call_later(1, self._watch)
        if monotonic() > self._head_due:
            self.transport.close()
