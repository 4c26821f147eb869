"""One mounted server: its tools, its shared instance, and an instance for each user."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.limiter import Limiter
from toolcrib.core.placeholders import fill_for_mount
from toolcrib.core.profile import Profile
from toolcrib.db.rows import digest
from toolcrib.sources.credentials import Access, Credentials
from toolcrib.sources.mcp.exchange import Message
from toolcrib.sources.mcp.instance import (
    START_SECONDS,
    WAIT_SECONDS,
    Instance,
    TokenRefused,
    attempts,
)
from toolcrib.sources.mcp.programs import Programs
from toolcrib.sources.mcp.sdk import import_with_sdk
from toolcrib.sources.mount import LIST_WAIT_SECONDS, Mount, wait_for
from toolcrib.sources.settings import ServerSettings

if TYPE_CHECKING:
    from toolcrib.sources.mcp.connection import Connection

log = logging.getLogger(__name__)


class Server(Mount):
    """The instance with no owner lists the tools, and serves the profiles that share the server."""

    settings: ServerSettings

    def __init__(
        self,
        name: str,
        prefix: str,
        changed: Callable[[], None],
        settings: ServerSettings,
        programs: Programs,
        credentials: Credentials,
    ) -> None:
        super().__init__(name, prefix, changed)
        self.settings = settings
        self.programs = programs
        self.credentials = credentials
        self.instructions = ""
        self.capabilities: Any = None
        self.changes: Counter[str] = Counter()
        """How often its "prompts" and its "resources" may have changed."""
        self.attempts = attempts(settings)
        self.is_legacy = False
        self.limiter = Limiter()
        self.recalled = asyncio.Event()
        """Set once a server that is never shared has been shown its earlier listing."""
        self._listed: list[Message] = []
        self._instances: dict[Owner | None, Instance] = {}
        """Those that take calls, with the least recently used first."""
        self._alive: set[Instance] = set()
        self._created_at = time.monotonic()
        self._is_stopped = self._a_user_listed = False
        self._shared()

    @property
    def is_up(self) -> bool:
        return self.settings.is_personal or (self.capabilities is not None and not self.fault)

    @property
    def confines_only_users(self) -> bool:
        given = self.settings
        return bool(given.command) and given.sandbox is None and not given.is_personal

    def is_per_user(self, profile: Profile) -> bool:
        return self.settings.is_personal or (profile.per_user and not self.settings.shared)

    async def stop(self) -> None:
        self._is_stopped = True
        await asyncio.gather(*(each.stop() for each in self._alive))

    async def wait_for_check(self, seconds: float = WAIT_SECONDS) -> None:
        if self.settings.is_personal:
            await wait_for(self.recalled, seconds)
        if shared := self._instances.get(None):
            await shared.wait_for_check(seconds)

    async def before_call(self, profile: Profile, caller: Caller, *, is_known: bool) -> None:
        if self.settings.is_personal and not is_known and (self.prefix or not self.tools):
            await self._list_as(profile, caller)  # only that can say whether there is such a tool
        elif not self.is_per_user(profile):
            await self._shared(serves=True).wait_for_check()
        elif not self.is_up:
            await self.wait_for_check()

    async def before_listing(self, profile: Profile, caller: Caller | None) -> None:
        is_new = time.monotonic() - self._created_at < LIST_WAIT_SECONDS
        shared = self._instances.get(None)
        is_starting = is_new and not (self.fault or self.capabilities)
        if is_starting or (shared and shared.needs_login):
            await self.wait_for_check(LIST_WAIT_SECONDS)
        if self.settings.is_personal and caller and not self._a_user_listed:
            with suppress(ToolError, RequestError, TimeoutError):
                await asyncio.wait_for(self._list_as(profile, caller), LIST_WAIT_SECONDS)

    async def _list_as(self, profile: Profile, caller: Caller) -> None:
        """Start the user's own instance, which lists its tools. A refused token is renewed."""
        access = None
        while True:
            access = await self.credentials.of(self.name, self.settings, caller, access)
            with suppress(TokenRefused):
                async with self.instance_for(profile, caller, access):
                    return

    @asynccontextmanager
    async def instance_for(
        self, profile: Profile, caller: Caller, access: Access | None = None
    ) -> AsyncIterator[Instance]:
        """The instance that serves this caller, which stays while the block runs."""
        if not self.is_per_user(profile):
            await (shared := self._shared(serves=True)).wait_for_check()
            yield shared
            return
        access = access or await self.credentials.of(self.name, self.settings, caller)
        owner = Owner(profile.id, Owner.of_data(profile, caller).user or caller.user)
        if owner.user is None and caller.group:  # else two groups would take turns in one HOME
            owner = Owner(f"{profile.id}.{digest(caller.group)}")
        while True:
            instance = self._claim(owner, caller, access)
            try:
                if was_up := instance.has_been_up:
                    await instance.wait_for_check()
                else:
                    await wait_for(instance.checked, self.settings.timeout_seconds + START_SECONDS)
                if instance.connection or not (was_up and instance.task.done()):
                    instance.require_up()
                    yield instance
                    return
            finally:
                instance.release()
                self._make_room()

    async def sweep(self) -> None:
        """End the users' instances that are idle or erased, or whose secrets have changed."""
        for instance in [each for each in self._alive if each.caller]:
            access: Access | None = instance.access
            if self.settings.secret_names:
                try:
                    access = await self.credentials.of(self.name, self.settings, instance.caller)
                except ToolError:
                    access = None
            is_idle = time.monotonic() - instance.used_at > self.settings.idle_seconds
            if not (access and instance.is_current(access)) or (is_idle and not instance.calls):
                instance.retire()
        self._make_room()
        if len(self._alive) < self.settings.max_instances and not self.settings.is_personal:
            self._shared()

    async def note_up(self, instance: Instance, connection: "Connection") -> None:
        """Take an instance's list of tools. A user's counts only where listing takes a login."""
        if instance.owner and not self.settings.is_personal:
            return
        self.left_out = [f"'{name}', which is not a valid tool." for name in connection.left_out]
        await self.show(instance.listed)
        self._a_user_listed |= instance.owner is not None
        if instance.owner is None and instance.connection is None:
            self.instructions = instance.blank(connection.client.instructions or "")
            self.changes.update(["prompts", "resources"])
        self.capabilities, self.fault = connection.client.server_capabilities, None
        self.is_legacy = not connection.is_modern
        if self.settings.is_personal and instance.owner is None:
            instance.retire()

    async def show(self, tools: list[Message], *, is_old: bool = False) -> None:
        """Publish a listing. Where each user has one, they add up: some may see fewer tools."""
        relay = await import_with_sdk("toolcrib.sources.mcp.relay")
        async with self.limiter.slot("tools"):
            if self.settings.is_personal:
                both = [*tools, *self._listed] if is_old else [*self._listed, *tools]
                tools = sorted({t["name"]: t for t in both}.values(), key=lambda t: t["name"])
            if tools != self._listed:
                self.tools = await asyncio.to_thread(relay.tools_of, self, tools)
                self._listed = tools
                self.changed()

    async def fault_for_users(self) -> str | None:
        """Why a user's instance would not start, where only theirs are in the sandbox."""
        trial = self._start(Owner(".trial"), self._access_for_nobody())
        await wait_for(trial.checked, WAIT_SECONDS)
        await trial.stop()
        return trial.fault

    def note_down(self, instance: Instance) -> None:
        if instance.caller:
            log.error(
                "A user's instance of the MCP server '%s' ended. %s", self.name, instance.fault
            )
        elif instance.owner:
            return
        elif self.settings.is_personal:
            self.left_out = [f"what only a user can list. With no user: {instance.fault}"]
        else:
            if self.fault is None:
                message = "The MCP server '%s' is down, and is tried again. %s"
                log.error(message, self.name, instance.fault)
            self.fault = instance.fault

    def _shared(self, *, serves: bool = False) -> Instance:
        """The instance with no owner. Once it serves calls, it no longer gives way to users'."""
        instance = self._instances.get(None)
        if instance is None:
            instance = self._instances[None] = self._start(None, self._access_for_nobody())
        if serves:
            instance.keep()
        return instance

    def _access_for_nobody(self) -> Access:
        given = self.settings.headers, self.settings.env
        headers, env = (fill_for_mount(each, None, {}) for each in given)
        return Access(self.settings, headers, env)

    def _claim(self, owner: Owner, caller: Caller, access: Access) -> Instance:
        """The owner's instance, which may have yet to start, with one more call."""
        instance = self._instances.pop(owner, None)
        if instance and not instance.is_current(access):
            instance.retire()
        if not instance or instance.is_retired:
            instance = self._start(owner, access)
        self._instances[owner] = instance
        instance.caller, instance.access = caller, access
        instance.calls += 1
        self._make_room()
        return instance

    def _start(self, owner: Owner | None, access: Access) -> Instance:
        if self._is_stopped:
            raise ToolError("UNAVAILABLE", f"The mount '{self.name}' has just changed. Try again.")
        self._alive.add(instance := Instance(self, owner, access))
        instance.task.add_done_callback(lambda _: self._alive.discard(instance))
        return instance

    def _make_room(self) -> None:
        """End as many idle instances as there are new ones that wait for a place."""
        counted = [
            each for each in self._instances.values() if not (each.is_kept or each.is_retired)
        ]
        idle = [each for each in counted if not each.calls and (each.owner or self.is_up)]
        idle.sort(key=lambda each: each.owner is not None)
        for instance in idle[: max(len(counted) - self.settings.max_instances, 0)]:
            instance.retire()
        self._instances = {k: each for k, each in self._instances.items() if not each.is_retired}
