"""The two ways to reach a mounted server: a program's pipes, and HTTP."""

import asyncio
import json
import os
import re
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import cache, partial
from subprocess import PIPE
from typing import Any, TextIO

import anyio
import httpx2
from mcp import StdioServerParameters, stdio_client, types
from mcp.client.oauth import OAuthError, UserAuth
from mcp.client.sse import sse_client
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from opentelemetry import propagate

from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core.errors import ToolcribError, ToolError
from toolcrib.core.jsontext import TooManyValues, check_values
from toolcrib.sandbox.launcher import Launcher
from toolcrib.sources.mcp.exchange import current
from toolcrib.sources.mcp.programs import Program

STDERR_BYTES = 64_000
MESSAGE_BYTES = 32 * 2**20
MESSAGE_VALUES = 100_000
EXIT_SECONDS = 2
"""How long a server has to save its state and end, once its stdin is closed."""
TOO_LARGE = 413
"""The code of the error that stands for a reply with too many values."""

_FIRST_ID = re.compile(r'\s*\{[^{[]*"id"\s*:\s*(\d+)')
_LAST_ID = re.compile(r'"id"\s*:\s*(\d+)[^}\]]*\}\s*$')
_tls = cache(httpx2.create_ssl_context)
"""Each user's session has a client, and reading the certificates for each is slow."""


class Unauthorized(ToolcribError):
    """The server answered 401 to a request that the mount made for itself."""


class Http:
    """One session over HTTP. It notes the statuses, which the SDK does not pass on."""

    def __init__(self, headers: Callable[[], dict[str, str]]) -> None:
        self._headers = headers
        self._has_login = False
        self.status: int | None = None
        """Of the last request that the mount made for itself."""
        self.tokens: list[str] = []
        """The latest access tokens of the operator's login, to be blanked."""

    @asynccontextmanager
    async def streams(self, url: str, login: UserAuth | None, sse: bool) -> AsyncIterator[Any]:
        try:
            self._has_login = bool(login and await login.get_tokens())
        except OAuthError as error:  # with no database, as for `doctor`, there is no login
            if isinstance(error.__cause__, ToolError):  # there is one, but not its key
                raise error.__cause__ from None
        http = httpx2.AsyncClient(
            verify=_tls(),
            auth=login if self._has_login else None,
            timeout=None,
            event_hooks={"request": [self._before_request], "response": [self._after_response]},
        )
        most: dict[str, Any] = {"max_sse_event_size": MESSAGE_BYTES}
        if sse:
            async with sse_client(url, httpx_client_factory=lambda *_, **__: http, **most) as pair:
                yield pair
        else:
            async with http, streamable_http_client(url, http_client=http, **most) as pair:
                yield pair

    async def _before_request(self, request: httpx2.Request) -> None:
        exchange = current.get()
        request.headers.update(exchange.headers if exchange else self._headers())
        if exchange:
            propagate.inject(request.headers)
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._has_login and token not in self.tokens:
            self.tokens = [*self.tokens[-3:], token]

    async def _after_response(self, response: httpx2.Response) -> None:
        if exchange := current.get():
            # Later requests in its context are answers to the server, or follow a refresh.
            if exchange.status in (None, 401):
                exchange.status = response.status_code
        elif response.request.method == "POST" or self.status is None:
            self.status = response.status_code
            if self.status == 401 and not self._has_login:
                raise Unauthorized  # the SDK would name no cause


@asynccontextmanager
async def pipes(program: Program, launcher: Launcher, stderr: bytearray) -> AsyncIterator[Any]:
    """Start the program, and give the SDK's two streams. `stderr` gets the end of its own."""
    if program.launch is None:
        with _tail(stderr) as errors:
            async with _unconfined(program, errors) as streams:
                yield streams
        return
    stack = AsyncExitStack()
    started = launcher.connect(program.launch, program.proxy, MESSAGE_BYTES)
    process = await stack.enter_async_context(started)
    try:
        async with _messages(process) as streams:
            yield streams
    finally:
        with anyio.CancelScope(shield=True):
            await asyncio.wait([process.ended], timeout=EXIT_SECONDS)
            await stack.aclose()
        stderr += process.ended.result().stderr.text(STDERR_BYTES).encode()


@asynccontextmanager
async def _unconfined(program: Program, errors: TextIO) -> AsyncIterator[Any]:
    name, *args = program.argv
    if sys.platform == "win32":  # where only the SDK can end a tree of processes
        command = StdioServerParameters(command=name, args=args, env=program.env, cwd=program.cwd)
        async with stdio_client(command, errors) as streams:
            yield streams
        return
    given: dict[str, Any] = {"env": get_default_environment() | program.env, "cwd": program.cwd}
    given |= {"stdin": PIPE, "stdout": PIPE, "stderr": errors, "limit": MESSAGE_BYTES}
    with anyio.CancelScope(shield=True):
        process = await asyncio.create_subprocess_exec(name, *args, start_new_session=True, **given)
    try:
        async with _messages(process) as streams:
            yield streams
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with anyio.move_on_after(EXIT_SECONDS, shield=True):
                await process.wait()
                break
            with suppress(OSError):
                os.killpg(process.pid, number)


@asynccontextmanager
async def _messages(process: Any) -> AsyncIterator[Any]:
    """One message a line. The SDK's own reader parses any size on the event loop."""
    received, reader = anyio.create_memory_object_stream[SessionMessage]()
    writer, to_send = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with received, suppress(OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for line in process.stdout:
                with suppress(ValueError, RecursionError):  # servers print other things too
                    await received.send(await off_loop_if_large(line, partial(_parse, line)))

    async def write() -> None:
        with received, to_send, suppress(OSError, RuntimeError):
            async for each in to_send:
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                process.stdin.write(f"{line}\n".encode())
                await process.stdin.drain()

    async with reader, writer, anyio.create_task_group() as group:
        group.start_soon(read)
        group.start_soon(write)
        try:
            yield reader, writer
        finally:
            group.cancel_scope.cancel()
            with suppress(OSError, RuntimeError):
                process.stdin.write_eof()


def _parse(line: bytes) -> SessionMessage:
    """A reply with too many values becomes an error, since it would delay other calls."""
    text = line.decode(errors="replace")
    try:
        check_values(text, MESSAGE_VALUES)
    except TooManyValues as why:
        if not (found := _FIRST_ID.match(text[:200]) or _LAST_ID.search(text[-200:])):
            raise
        error = types.ErrorData(code=TOO_LARGE, message=f"The reply is too large: {why}.")
        return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=error))
    given = json.loads(text, object_hook=lambda each: each)  # in the hook, other threads can run
    return SessionMessage(types.jsonrpc_message_adapter.validate_python(given, by_name=False))


@contextmanager
def _tail(kept: bytearray) -> Iterator[TextIO]:
    """A pipe to write to. Its last bytes are kept in `kept`."""
    reader, writer = os.pipe()

    def read() -> None:
        with os.fdopen(reader, "rb", buffering=0) as pipe:
            while data := pipe.read(STDERR_BYTES):
                kept[:] = (kept + data)[-STDERR_BYTES:]

    # On a thread, since Windows' event loop cannot watch a pipe.
    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    try:
        with os.fdopen(writer, "w") as file:
            yield file
    finally:
        thread.join(0.05)  # so that the last output is read


class WatchedStream:
    """A read stream that calls `ended` when it ends. The SDK would fail only the next request."""

    def __init__(self, stream: Any, ended: Callable[[], None]) -> None:
        self._stream = stream
        self._ended = ended

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Any:
        return aiter(self._stream)

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        self._ended()
        await self._stream.aclose()
