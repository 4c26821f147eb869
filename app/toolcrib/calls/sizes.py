"""Keeping one caller's large values from delaying the others."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from toolcrib.core.jsontext import MAX_VALUES
from toolcrib.core.limits import is_surely_longer
from toolcrib.core.profile import Profile
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.tool import Tool

T = TypeVar("T")


async def off_loop_if_large(value: Any, work: Callable[[], T], chars: int = 20_000) -> T:
    """Do the work on a thread, unless the value is so small that the thread would cost more."""
    return await asyncio.to_thread(work) if is_surely_longer(value, chars) else work()


def max_values_for(profile: Profile, tools: Iterable[Tool[Any]]) -> int | None:
    """How many JSON values a request for these tools may hold. No built-in one has use for more."""
    if profile.policy.max_json_values:
        return profile.policy.max_json_values
    is_limited = profile.per_user or all(isinstance(tool, BuiltinTool) for tool in tools)
    return MAX_VALUES if is_limited else None
