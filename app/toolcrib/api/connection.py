"""Uvicorn's HTTP connection, with limits on clients that stall, and with no protocol upgrades."""

import asyncio
import math
from time import monotonic

from httptools import HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from toolcrib.api.bodies import STALL_SECONDS

HEAD_BYTES = 64 * 1024


class Connection(HttpToolsProtocol):
    """A head is read before any key is checked, so both its size and its time are limited."""

    plain_head = b""
    """The head of a request that asked for an upgrade, without that wish."""
    _buffered = 0
    """Bytes since the application last got any. Trailers pile up just as headers do."""
    _head_due = math.inf
    _unsent = _unread_seconds = 0
    _patience = STALL_SECONDS

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.parser = _Parser(self)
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
        if self.parser.should_upgrade() and (method := self.parser.get_method()) != b"CONNECT":
            lines = [b"%b %b HTTP/1.1" % (method, self.url)]
            lines += [b"%b: %b" % field for field in self.headers if field[0] != b"upgrade"]
            self.plain_head = b"\r\n".join([*lines, b"", b""])
            return
        self._buffered, self._head_due = 0, math.inf
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.plain_head:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._head_due = monotonic() + STALL_SECONDS
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._unread_seconds = 0
        super().resume_writing()

    def shutdown(self) -> None:
        self._patience = 1
        super().shutdown()

    def _watch(self) -> None:
        """Each second, end a connection whose client sends no head, or reads none of its reply."""
        self._timer = self.loop.call_later(1, self._watch)
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        self._unread_seconds = self._unread_seconds + 1 if 0 < before <= self._unsent else 0
        if self._unread_seconds > self._patience:
            self.transport.abort()
        elif monotonic() > self._head_due:
            self.transport.close()


class _Parser(HttpRequestParser):
    """httptools skips the body of a request with `Upgrade`, which curl and Java send for HTTP/2.

    So such a request is parsed again, without that header.
    """

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own
        self._connection = connection

    def feed_data(self, data: bytes) -> None:  # type: ignore[override]
        connection = self._connection
        while True:
            try:
                return HttpRequestParser.feed_data(connection.parser, data)
            except HttpParserUpgrade as upgrade:
                if not connection.plain_head:
                    raise
                data = connection.plain_head + data[upgrade.args[0] :]
                connection.parser, connection.plain_head = _Parser(connection), b""
