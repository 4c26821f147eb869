"""Keeping one caller's large values from delaying the others."""

import asyncio
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from toolcrib.core.caller import Owner
from toolcrib.core.jsontext import MAX_VALUES
from toolcrib.core.limits import is_surely_longer
from toolcrib.core.profile import Profile
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.tool import Tool

T = TypeVar("T")


current_owner: ContextVar[Owner | None] = ContextVar("current_owner", default=None)
_turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


async def off_loop(work: Callable[[], T]) -> T:
    """Compute on a thread, one at a time for each owner: each busy thread slows the loop more."""
    key = asyncio.get_running_loop(), current_owner.get() or object()
    async with _turns.setdefault(key, asyncio.Lock()):
        return await asyncio.to_thread(work)


async def off_loop_if_large(value: Any, work: Callable[[], T], chars: int = 20_000) -> T:
    """`off_loop`, unless the value is so small that the thread would cost more than the work."""
    return await off_loop(work) if is_surely_longer(value, chars) else work()


def max_values_for(profile: Profile, tools: Iterable[Tool[Any]]) -> int | None:
    """How many JSON values a request for these tools may hold. No built-in one has use for more."""
    if profile.policy.max_json_values:
        return profile.policy.max_json_values
    is_limited = profile.per_user or all(isinstance(tool, BuiltinTool) for tool in tools)
    return MAX_VALUES if is_limited else None
