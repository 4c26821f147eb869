"""Importing the MCP SDK at first need, since it would double the time to start."""

import asyncio
import threading
from importlib import import_module
from types import ModuleType

# Its packages import each other, so two threads that start at different ones both fail.
_one_at_a_time = threading.Lock()
_loaded: dict[str, ModuleType] = {}


async def import_with_sdk(name: str) -> ModuleType:
    """A module that imports the SDK, loaded off the event loop."""

    def load() -> ModuleType:
        with _one_at_a_time:
            return import_module(name)

    if name not in _loaded:
        _loaded[name] = await asyncio.to_thread(load)
    return _loaded[name]
