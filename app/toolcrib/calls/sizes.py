"""Keeping one caller's large values from delaying the others."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from toolcrib.core.caller import Owner
from toolcrib.core.limiter import Limiter
from toolcrib.core.limits import is_surely_longer

T = TypeVar("T")


current_owner: ContextVar[Owner | None] = ContextVar("current_owner", default=None)
_threads = Limiter()


async def off_loop(work: Callable[[], T]) -> T:
    """Compute on a thread, one at a time for each owner: each busy thread slows the loop more."""
    key = asyncio.get_running_loop(), current_owner.get() or object()
    async with _threads.slot(key):
        return await asyncio.to_thread(work)


async def off_loop_if_large(value: Any, work: Callable[[], T], chars: int = 20_000) -> T:
    """`off_loop`, unless the value is so small that the thread would cost more than the work."""
    return await off_loop(work) if is_surely_longer(value, chars) else work()
