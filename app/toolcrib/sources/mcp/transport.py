"""The SDK's transports to a mounted server: a program's pipes, or HTTP. Slow to import."""

import os
import shutil
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, TextIO

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from toolcrib.core.errors import ToolcribError
from toolcrib.sources.settings import MOUNTED_BY, ServerSettings

STDERR_BYTES = 64_000
EVENT_BYTES = 32 * 2**20


@asynccontextmanager
async def over_stdio(settings: ServerSettings, home: Path, stderr: bytearray) -> AsyncIterator[Any]:
    command = _command(settings, home)
    with _tail(stderr) as pipe:
        async with stdio_client(command, pipe) as streams:
            yield streams


@asynccontextmanager
async def over_http(url: str, http: httpx2.AsyncClient) -> AsyncIterator[Any]:
    transport = streamable_http_client(url, http_client=http, max_sse_event_size=EVENT_BYTES)
    async with http, transport as streams:
        yield streams


def over_sse(url: str, http: httpx2.AsyncClient) -> Any:
    def given(*_: object, **__: object) -> httpx2.AsyncClient:
        return http

    return sse_client(url, httpx_client_factory=given, max_sse_event_size=EVENT_BYTES)


@asynccontextmanager
async def watched(transport: Any, ended: Callable[[], None]) -> AsyncIterator[Any]:
    """Call `ended` when the server's stream ends. The SDK would fail only the next request."""
    async with transport as (reader, writer):
        yield _Reader(reader, ended), writer


class _Reader:
    """Wraps the read stream, whose `async with` block the SDK leaves when the stream ends."""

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


def _command(settings: ServerSettings, home: Path) -> StdioServerParameters:
    cwd = home / Path(settings.cwd).expanduser()
    if not cwd.is_dir():
        raise ToolcribError(f'Its "cwd", {cwd}, is not a folder')
    name = settings.command
    name = str(cwd / Path(name).expanduser()) if "/" in name else name
    if not shutil.which(name, path=settings.env.get("PATH")):
        # The first word alone: a whole command line, pasted here, may hold a secret.
        word, more, _ = settings.command.partition(" ")
        fix = 'Put its arguments in "args"' if more else "Install it, or give its full path"
        raise ToolcribError(f"There is no program '{word}{' ...' if more else ''}'. {fix}")
    env = {**settings.env, MOUNTED_BY: str(home)}
    return StdioServerParameters(command=name, args=settings.args, env=env, cwd=cwd)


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
