"""One home's parts, wired together. HTTP, MCP over stdio and the commands all start from here."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from toolcrib.auth.keyring import Keyring
from toolcrib.calls.events.notifier import Notifier
from toolcrib.calls.registry import ToolRegistry, builtin_tools
from toolcrib.core.background import every
from toolcrib.core.errors import Unavailable
from toolcrib.core.home import Home
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import Retention, SettingsFile
from toolcrib.db import Database
from toolcrib.db.migrate import migrate
from toolcrib.features.memory.recall import Recall

log = logging.getLogger(__name__)


class Service:
    def __init__(self, home: Home, *, no_auth: bool = False) -> None:
        self.home = home
        self.no_auth = no_auth
        self.settings = SettingsFile(home.settings)
        self.profiles = Profiles(home.profiles)
        self.db = Database(home.database_url)
        self.keyring = Keyring(home, self.db, no_auth)
        self.recall = Recall(self.db, self.settings, home)
        self.registry = ToolRegistry(home, self.profiles, self.settings, self.db)
        self.registry.register(builtin_tools(home, self.db, self.profiles, self.recall, no_auth))
        self.registry.register(self.registry.own.tools.values())
        self.pipeline = self.registry.pipeline

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        calls = self.pipeline.log
        async with AsyncExitStack() as stack:
            stack.enter_context(self.home.occupied())
            stack.push_async_callback(self.db.close)
            migrate(self.db)
            await self.keyring.refresh()
            for tool in list(self.registry.tools.values()):
                await stack.enter_async_context(tool.lifespan())
            await stack.enter_async_context(self.registry.mounts.running())
            for seconds, work in [
                (0.05, calls.flush),
                (1, calls.sweep),
                (5, self._prune),
                (1, self.keyring.refresh),
                (1, self._read_files),
                (0.5, Notifier(self.db, self.settings).deliver),
            ]:
                await stack.enter_async_context(every(seconds, work))
            stack.push_async_callback(self._finish_calls)
            yield

    async def _prune(self) -> None:
        # With broken settings this raises, and the log is kept rather than cut by a default.
        await self.pipeline.log.prune(
            lambda: self.settings.section(Retention, "retention").calls_days
        )

    async def _read_files(self) -> None:
        """So that a fault is logged when it is saved, and not when an agent trips on it."""
        self.profiles.entries()
        for tool in self.registry.tools.values():
            _ = tool.settings

    async def _finish_calls(self) -> None:
        try:
            await self.pipeline.close()
        except Unavailable as error:
            log.error("The last calls are missing from the log. %s", error)
