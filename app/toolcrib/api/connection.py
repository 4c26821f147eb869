"""Limits on a request's head. Uvicorn has none, and a head is read before any key is checked."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from toolcrib.api.gate import ARRIVED, STALL_SECONDS
from toolcrib.core.limits import REQUEST_BYTES

HEAD_BYTES = 64 * 1024


class Connection(HttpToolsProtocol):
    _buffered = 0
    """Bytes since the application last got any. Trailers pile up just as headers do."""
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_expecting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._buffered += len(data)
        super().data_received(data)
        if self._buffered > HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("A request's URL and headers may hold 64 KB.")
        elif self.cycle is None or self.cycle.response_complete:
            self._expect_head()
        elif not self.cycle.more_body and len(self.cycle.body) <= REQUEST_BYTES:
            self.cycle.scope[ARRIVED] = True  # type: ignore[literal-required]

    def on_headers_complete(self) -> None:
        self._buffered = 0
        self._stop_expecting()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered = 0
        super().on_body(body)

    def _expect_head(self) -> None:
        if self._deadline is None:
            self._deadline = self.loop.call_later(STALL_SECONDS, self.transport.close)

    def _stop_expecting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
