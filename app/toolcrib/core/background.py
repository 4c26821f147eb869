"""Work beside the event loop: on a thread, or repeated for as long as the service runs."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from typing import TypeVar

from toolcrib.core.errors import ToolcribError

log = logging.getLogger(__name__)
T = TypeVar("T")


async def in_thread(work: Callable[[], T]) -> T:
    """On a daemon thread: a pool's would hold up the exit for as long as `work` hangs."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(done.set)

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    await done.wait()
    if errors:
        raise errors[0]
    return results[0]


@asynccontextmanager
async def every(seconds: float, work: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Run `work` now, and again after each pause. A failure is logged once, until it changes."""

    async def repeat() -> None:
        last = None
        while True:
            try:
                await work()
                last = None
            except Exception as error:
                if str(error) != last:
                    log.error("%s", error, exc_info=not isinstance(error, ToolcribError))
                last = str(error)
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
