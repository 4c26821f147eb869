"""One home's kernel: its files, database, keys and tools, and their background work."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from toolcrib.auth.keyring import Keyring
from toolcrib.auth.settings import Auth, PublicUrl
from toolcrib.auth.vault import Vault
from toolcrib.calls.conversations import store as conversations
from toolcrib.calls.events import store as events
from toolcrib.calls.events.notifier import Notifier
from toolcrib.calls.events.store import Feed
from toolcrib.calls.events.webhook import Notify
from toolcrib.calls.files import prune_orphans
from toolcrib.calls.registry import ToolRegistry
from toolcrib.calls.retention import Pruner
from toolcrib.calls.tracing import exporting_spans
from toolcrib.core.background import every
from toolcrib.core.errors import ToolcribError, Unavailable
from toolcrib.core.home import Home
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import Cors, Retention, SettingsFile
from toolcrib.db import Database
from toolcrib.db.leases import WriteProbe
from toolcrib.db.migrate import migrate
from toolcrib.sources.mount import MountedTool
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.tool import Tool

log = logging.getLogger(__name__)
T = TypeVar("T")

SECTIONS: dict[str, Any] = {
    "retention": Retention,
    "cors": Cors,
    "notify": Notify,
    "auth": Auth,
    "public_url": PublicUrl,
}


class Service:
    def __init__(self, home: Home, *, no_auth: bool = False) -> None:
        self.home = home
        self.no_auth = no_auth
        self.settings = SettingsFile(home.settings, self.sections)
        self.profiles = Profiles(home.profiles)
        self.db = Database(home.database_url)
        self.keyring = Keyring(home, self.db, self.settings, no_auth)
        self.vault = Vault(home, self.db)
        self.registry = ToolRegistry(self.profiles, self.settings, self.db)
        self.pipeline = self.registry.pipeline
        self.write_probe = WriteProbe(self.db)
        self.feed = Feed(self.db)
        self.is_running = False

    def parts(self, kind: type[T]) -> list[T]:
        """The sources and tools of this class, also where an own tool has taken one's name."""
        sources = self.registry.sources
        every_part = [*sources, *(tool for source in sources for tool in source.tools.values())]
        return [part for part in every_part if isinstance(part, kind)]

    def part(self, kind: type[T]) -> T:
        return self.parts(kind)[0]

    def sections(self) -> dict[tuple[str, ...], Any]:
        """The model of each part of the settings, by the keys that lead to it."""
        sources = self.registry.sources
        return {
            **{(name,): model for name, model in SECTIONS.items()},
            **{where: model for source in sources for where, model in source.sections.items()},
            ("tool_config",): dict[str, Any],
            **{("tool_config", tool.name): tool.settings_model for tool in self._with_settings()},
        }

    def _with_settings(self) -> list[Tool[Any]]:
        """Mounted tools, of which there may be thousands, have none."""
        return [tool for tool in self.registry.tools.values() if not isinstance(tool, MountedTool)]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self.pipeline.deadlines.stopping:
            raise ToolcribError("This application has stopped. Make a new one with create_app().")
        calls = self.pipeline.log
        with_calls = [events.prune, prune_orphans, conversations.prune]
        ended = [tool.prune_ended for tool in self.parts(BuiltinTool)]
        pruner = Pruner(self.db, self.settings, with_calls, ended)
        async with AsyncExitStack() as stack:
            stack.enter_context(self.home.occupied())
            stack.push_async_callback(self.db.close)
            migrate(self.db)
            await self.db.follow_clock()
            await self.vault.update()
            await stack.enter_async_context(exporting_spans())
            await stack.enter_async_context(self.keyring.running())
            for source in self.registry.sources:
                await stack.enter_async_context(source.running())
            for seconds, work in [
                (0.05, calls.flush),
                (1, calls.sweep),
                (1, self.db.follow_clock),
                (5, pruner.prune),
                (600, self.vault.prune),
                (1, self._read_files),
                (0.5, Notifier(self.db, self.settings).deliver),
            ]:
                await stack.enter_async_context(every(seconds, work))
            stack.push_async_callback(self._finish_calls)
            self.is_running = True
            yield

    async def _read_files(self) -> None:
        """Log a fault when its file is saved, and not only when an agent trips on it."""
        await asyncio.to_thread(self.profiles.scan)
        for tool in self._with_settings():
            _ = tool.settings

    async def _finish_calls(self) -> None:
        self.is_running = False
        self.pipeline.log.count_refusals(early=True)
        try:
            await self.pipeline.close()
        except Unavailable as error:
            log.error("The last calls are missing from the log. %s", error)
