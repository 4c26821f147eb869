"""Work beside the event loop: on a thread, or repeated for as long as the service runs."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from contextvars import copy_context
from importlib import import_module
from types import ModuleType
from typing import TypeVar

from toolcrib.core.errors import ToolcribError

log = logging.getLogger(__name__)
T = TypeVar("T")

# The MCP SDK's packages import each other, so two threads that start at different ones both fail.
_importing = threading.Lock()
_imported: dict[str, ModuleType] = {}


async def import_late(name: str) -> ModuleType:
    """A module whose libraries would slow the service's start, loaded off the event loop."""

    def load() -> ModuleType:
        with _importing:
            return import_module(name)

    if name not in _imported:
        _imported[name] = await asyncio.to_thread(load)
    return _imported[name]


def in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Start it on a daemon thread: a pool's would hold up the exit for as long as `work` hangs."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except StopIteration:  # which no asyncio future can hold
            outcome.set_exception(RuntimeError("The function raised StopIteration."))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return asyncio.wrap_future(outcome)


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
