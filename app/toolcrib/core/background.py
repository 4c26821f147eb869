"""Work that repeats for as long as the service runs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from toolcrib.core.errors import ToolcribError

log = logging.getLogger(__name__)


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
