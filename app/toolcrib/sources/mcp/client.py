"""The SDK's client, on either transport, and its results as text. Slow to import."""

import logging
import os
import shutil
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO

import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import dumps
from toolcrib.sources.mcp.settings import MOUNTED_BY, ServerSettings

STDERR_BYTES = 64_000

# These log URLs, and what a server prints. The mount reports each failure, less its secrets.
for name in ("mcp.client", "client", "httpx2"):
    logging.getLogger(name).setLevel(logging.CRITICAL)


@asynccontextmanager
async def connect(
    settings: ServerSettings, home: Path, mode: str, stderr: bytearray, changed: Callable[[], None]
) -> AsyncIterator[Client]:
    """`changed` is called when the server may have ended, or have other tools."""

    async def notice(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            changed()

    async with AsyncExitStack() as stack:
        transport: Any
        if settings.command:
            transport = stdio_client(_command(settings, home), stack.enter_context(_tail(stderr)))
        elif settings.type == "sse":
            transport = sse_client(settings.url, settings.headers)
        else:
            hooks = {"response": [_explain_refusal]}
            http = httpx2.AsyncClient(headers=settings.headers, timeout=None, event_hooks=hooks)
            await stack.enter_async_context(http)
            transport = streamable_http_client(
                settings.url, http_client=http, max_sse_event_size=32 * 2**20
            )
        client = Client(
            _watched(transport, changed),
            mode=mode,
            cache=None,
            validate_tool_results=False,
            message_handler=notice,
            client_info=types.Implementation(name="toolcrib", version=version("toolcrib")),
        )
        yield await stack.enter_async_context(client)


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


@asynccontextmanager
async def _watched(transport: Any, ended: Callable[[], None]) -> AsyncIterator[Any]:
    """The SDK tells of a server's end only to the next request."""
    async with transport as (reader, writer):
        yield _Reader(reader, ended), writer


class _Reader:
    """The SDK leaves this stream's block when the stream ends."""

    def __init__(self, stream: Any, ended: Callable[[], None]) -> None:
        self._stream = stream
        self._ended = ended

    def __aiter__(self) -> Any:
        return aiter(self._stream)

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        self._ended()
        await self._stream.aclose()


async def _explain_refusal(response: httpx2.Response) -> None:
    """The SDK would say only that there was an error."""
    if response.status_code == 401 and response.request.method == "POST":
        raise ToolcribError('It answered 401. Give its key in "headers"')


@contextmanager
def _tail(kept: bytearray) -> Iterator[TextIO]:
    """A pipe, of which only the end is kept."""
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
        thread.join(0.05)  # for its last words


async def list_tools(client: Client) -> list[types.Tool]:
    page = await client.list_tools()
    tools = page.tools
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def text_of(result: types.CallToolResult) -> str:
    texts = [_text_of(block) for block in result.content]
    has_text = any(isinstance(block, types.TextContent) and block.text for block in result.content)
    if result.structured_content is not None and not has_text:
        texts.append(dumps(result.structured_content))
    return "\n".join(filter(None, texts))


def _text_of(block: types.ContentBlock) -> str:
    part = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(part, types.TextContent | types.TextResourceContents):
        return part.text
    if isinstance(part, types.ResourceLink):
        return f"[{part.name}]({part.uri})"
    return f"[{part.mime_type or 'binary'} content, left out: only text is passed on]"
