"""The transport to a started server, in the sandbox or not. Slow to import."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, TextIO

import anyio
from mcp import StdioServerParameters, stdio_client, types
from mcp.shared.message import SessionMessage

from toolcrib.sandbox.launcher import Connection, Launcher
from toolcrib.sources.mcp.programs import Program

STDERR_BYTES = 64_000
MESSAGE_BYTES = 32 * 2**20
EXIT_SECONDS = 2
"""How long a server has to save its state and end, once its stdin is closed."""


@asynccontextmanager
async def pipes(program: Program, launcher: Launcher, stderr: bytearray) -> AsyncIterator[Any]:
    """Start the program, and give the SDK's two streams. `stderr` gets the end of its own."""
    if program.launch is None:
        name, *args = program.argv
        command = StdioServerParameters(command=name, args=args, env=program.env, cwd=program.cwd)
        with _tail(stderr) as errors:
            async with stdio_client(command, errors) as streams:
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
            with suppress(OSError, RuntimeError):
                process.stdin.write_eof()
            await asyncio.wait([process.ended], timeout=EXIT_SECONDS)
            await stack.aclose()
        stderr += process.ended.result().stderr.text(STDERR_BYTES).encode()


@asynccontextmanager
async def _messages(process: Connection) -> AsyncIterator[Any]:
    """One message a line. The SDK has this only for a process that it starts itself."""
    received, reader = anyio.create_memory_object_stream[SessionMessage]()
    writer, to_send = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with received, suppress(OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for line in process.stdout:
                with suppress(ValueError):  # servers print other things too
                    text = line.decode(errors="replace")
                    message = types.jsonrpc_message_adapter.validate_json(text, by_name=False)
                    await received.send(SessionMessage(message))

    async def write() -> None:
        with received, to_send, suppress(OSError, RuntimeError):
            async for each in to_send:
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                process.stdin.write(f"{line}\n".encode())
                await process.stdin.drain()

    async with reader, writer, anyio.create_task_group() as group:
        group.start_soon(read)
        group.start_soon(write)
        yield reader, writer
        group.cancel_scope.cancel()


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
