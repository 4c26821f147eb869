"""Keeping work on a large value off the event loop, and a thread's cost off a small one."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from toolcrib.core.limits import is_surely_longer

T = TypeVar("T")


async def off_loop_if_large(value: Any, work: Callable[[], T], chars: int = 20_000) -> T:
    return await asyncio.to_thread(work) if is_surely_longer(value, chars) else work()
